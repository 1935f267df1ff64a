"""Follows a script's calls under torch's profiler, and sums them up."""

import contextlib
import dataclasses
import enum
import os
import statistics
import sys
import time
from collections import Counter
from types import FrameType
from typing import Any

import torch
from hone_host.channel import Json
from hone_host.shared.tensors import tensors_in
from torch._C._autograd import _get_sequence_nr
from torch.autograd.profiler import profile, record_function

from ..read_modules import stands_for_a_module
from ..tracing import OnReturn, arguments, function_arguments, is_torch_layer
from .attribution import MARKER, attribute
from .calls import Node, Site, Switch
from .floors import Peaks
from .variety import Variety

# The profiler keeps every event in memory, and a call has tens of them.
MAX_CALLS = 20_000
PLAIN = (type(None), int, float, str, enum.Enum, torch.dtype, torch.device, torch.Tensor)


class Watch:
    def __init__(self) -> None:
        self.sites: dict[Any, Site] = {}
        self.root = Node(None)
        # The calls under way, each with the id of its module.
        self.stack: list[tuple[Node, int | None]] = []
        self.switches: list[Switch] = []
        self.has_modules = False
        # Whether a model has been built since the profiler started, and before any was called.
        self.is_stale = False
        self.is_cut_short = False
        self.own_seconds = 0.0
        self.variety = Variety()
        self.weight_bytes: dict[int, int] = {}
        # The bytes of floats that calls were given, by their device and the dtype of their GEMMs.
        self.traffic: Counter[tuple[torch.device, torch.dtype]] = Counter()
        self.profiler: Any = None
        self.events: list[Any] = []
        self.start()

    def start(self) -> None:
        device = "cuda" if torch.cuda.is_available() else None
        self.profiler = profile(use_device=device, use_kineto=True, with_flops=True)
        self.profiler.__enter__()

    def stop(self) -> None:
        if self.profiler is not None:
            self.profiler.__exit__(None, None, None)
            self.events = self.profiler.kineto_results.events()
            self.profiler = None

    def forget(self) -> None:
        """Building a model is no part of its time."""
        self.stop()
        self.is_stale = False
        self.root = Node(None)
        self.stack = []
        self.switches = []
        self.traffic.clear()
        self.is_cut_short = False
        self.start()

    def enter(self, frame: FrameType, owner: Any) -> OnReturn | None:
        began = time.perf_counter()
        # As when `forward` calls its base class's.
        if owner is not None and self.stack and self.stack[-1][1] == id(owner):
            return None
        self.has_modules |= isinstance(owner, torch.nn.Module)
        if self.is_stale and not is_capturing():
            self.forget()
        if len(self.switches) >= 2 * MAX_CALLS and not self.is_in_module() and not is_capturing():
            self.stop()
            self.is_cut_short = True
            if self.has_modules:
                sys.settrace(None)
        if self.profiler is None:
            return None
        args, kwargs = function_arguments(frame) if owner is None else arguments(frame)
        given = [*(value for _, value in args[owner is not None :]), *kwargs.values()]
        site = self.site_of(frame, owner, given)
        parent = self.stack[-1][0] if self.stack else self.root
        node = parent.children.setdefault(site, Node(site))
        node.calls += 1
        node.bytes += self.note_tensors(given) + self.bytes_of_weights(owner)
        stack = self.stack
        stack.append((node, None if owner is None else id(owner)))
        self.switch(node)
        self.own_seconds += time.perf_counter() - began
        started = time.perf_counter() - self.own_seconds

        def on_return(result: Any) -> None:
            ended = time.perf_counter()
            if stack is not self.stack:
                return
            stack.pop()
            self.switch(parent)
            node.host_seconds.append(ended - self.own_seconds - started)
            node.bytes += self.note_tensors(result)
            if kind := foreign_type(result):
                site.obstacle = site.obstacle or f"it returns a {kind}"
            self.own_seconds += time.perf_counter() - ended

        return on_return

    def is_in_module(self) -> bool:
        return any(owner is not None for _, owner in self.stack)

    def switch(self, node: Node) -> None:
        if self.profiler is not None:
            with record_function(MARKER):
                self.switches.append(Switch(node, _get_sequence_nr()))

    def site_of(self, frame: FrameType, owner: Any, given: list[Any]) -> Site:
        key = frame.f_code if owner is None else type(owner)
        if key not in self.sites:
            self.sites[key] = function_site(frame) if owner is None else class_site(type(owner))
        site = self.sites[key]
        if kind := foreign_type(given):
            site.obstacle = site.obstacle or f"it takes a {kind}"
        if isinstance(owner, torch.nn.Module):
            site.obstacle = site.obstacle or self.variety.obstacle(owner)
        if owner is not None:
            for node, caller in self.stack:
                if caller is None and node.site is not None:
                    node.site.obstacle = "it is a function that calls a module or an optimizer"
        return site

    def note_tensors(self, values: Any) -> int:
        """Returns their bytes."""
        total = 0
        for tensor in tensors_in(values):
            size = bytes_of(tensor)
            total += size
            kind = tensor.device.type
            if kind in ("cpu", "cuda") and tensor.dtype.is_floating_point and tensor.itemsize > 1:
                is_cast = torch.is_autocast_enabled(kind)
                dtype = torch.get_autocast_dtype(kind) if is_cast else tensor.dtype
                self.traffic[tensor.device, dtype] += size
        return total

    def bytes_of_weights(self, owner: Any) -> int:
        if not isinstance(owner, torch.nn.Module):
            return 0
        if id(owner) not in self.weight_bytes:
            # Only a few rows of an embedding are read.
            parts = [part for part in owner.modules() if not isinstance(part, torch.nn.Embedding)]
            weights = [weight for part in parts for weight in part.parameters(recurse=False)]
            self.weight_bytes[id(owner)] = sum(map(bytes_of, weights))
        return self.weight_bytes[id(owner)]

    def summary(self) -> Json:
        """It is `Profile` in `scan/profile.rs`."""
        self.stop()
        device, dtype = max(
            self.traffic,
            key=lambda key: (key[0].type == "cuda", self.traffic[key]),
            default=(torch.device("cpu"), torch.float32),
        )
        on_gpu = device.type == "cuda"
        has_graphs = attribute(self.events, self.switches, self.root, on_gpu)
        peaks = None
        with contextlib.suppress(torch.cuda.OutOfMemoryError):
            peaks = Peaks.measured(device, dtype)
        places = {site: place for place, site in enumerate(self.sites.values())}

        def as_json(node: Node) -> Json:
            return {
                "site": node.site and places[node.site],
                "calls": node.calls,
                "seconds": seconds_of(node),
                "operators": sum(part.operators for part in node.subtree()),
                "floor_seconds": peaks.floor(node) if peaks and node.bytes else None,
                "children": [as_json(child) for child in node.children.values()],
            }

        return {
            "seconds": seconds_of(self.root),
            "busy": busy_share(self.root),
            "on_gpu": on_gpu,
            "graphs": has_graphs,
            "cut_short": self.is_cut_short,
            "sites": [dataclasses.asdict(site) for site in places],
            "roots": [as_json(node) for node in self.root.children.values()],
        }


def seconds_of(node: Node) -> float:
    return sum(part.forward_seconds + part.backward_seconds for part in node.subtree())


def busy_share(root: Node) -> float | None:
    """The device's time over the host's, in the module or else the function that takes longest."""
    nodes = [node for node in root.subtree() if node.host_seconds]
    modules = [node for node in nodes if node.site and node.site.is_module]
    if not nodes:
        return None
    model = max(modules or nodes, key=seconds_of)
    device = sum(part.forward_seconds for part in model.subtree()) / model.calls
    # The median leaves out the first call, in which libraries are loaded.
    return min(1.0, device / statistics.median_low(model.host_seconds))


def is_capturing() -> bool:
    """Stopping the profiler waits for the GPU, which would break a CUDA graph's capture."""
    return bool(torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())


def bytes_of(tensor: torch.Tensor) -> int:
    return 0 if torch.nn.parameter.is_lazy(tensor) else tensor.numel() * tensor.element_size()


def foreign_type(value: Any) -> str | None:
    """The name of a type in `value` whose changes no task would see, such as a cache's."""
    if isinstance(value, list | tuple | dict):
        items = value.values() if isinstance(value, dict) else value
        return next(filter(None, map(foreign_type, items)), None)
    return None if isinstance(value, PLAIN) or stands_for_a_module(value) else type(value).__name__


def function_site(frame: FrameType) -> Site:
    return site_in(frame.f_code.co_filename, frame.f_code.co_name, is_module=False)


def class_site(kind: type) -> Site:
    module = sys.modules.get(kind.__module__)
    is_module = issubclass(kind, torch.nn.Module)
    site = site_in(getattr(module, "__file__", None), kind.__name__, is_module)
    if not is_module:
        site.obstacle = "it is an optimizer"
    elif kind is torch.nn.Sequential:
        site.obstacle = "it only holds other modules"
    elif is_torch_layer(kind):
        site.is_torch_layer = True
    elif kind.__module__.partition(".")[0] == "torch":
        site.obstacle = "it is torch's own"
    elif getattr(module, kind.__name__, None) is not kind:
        site.obstacle = "it is not defined at the top of a file"
    return site


def site_in(file: str | None, name: str, is_module: bool) -> Site:
    if file is None or not file.endswith(".py") or not os.path.isfile(file):
        return Site(name, "", is_module, "it has no source file")
    return Site(name, os.path.realpath(file), is_module)
