"""Records a script's calls, and writes the `inputs.py` that makes them again."""

import base64
import enum
import functools
import inspect
import json
import re
import sys
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from hone_host.channel import Json
from hone_host.shared.calls import parameters_of, positional_names
from hone_host.shared.modules import as_plain_function
from hone_host.shared.tensors import state_of, tensors_in
from hone_host.storage import as_bytes, storage_of
from torch._subclasses.fake_tensor import is_fake

from ..read_modules import stands_for_a_module
from ..tracing import Named, OnReturn
from . import replay, resizing
from .activations import Activations
from .backward import BackwardWatch
from .capture import MAX_TOTAL_BYTES, Capture, indented, literal, too_large
from .instances import RecordedInstance
from .masks import mask_counts
from .ranges import CallSizes, Size, can_resize, varied_sizes
from .structure import computable, value_stats
from .workloads import CallSource, Observation, Sample, Samples

# What `formats/task_toml.py` asks of `inputs.py`.
FUNCTIONS = ("inputs", "init", "call_settings", "loaded_weights")


class Recorder:
    def __init__(self, file: Path) -> None:
        self.module_name = module_name(file)
        self.words = set(re.findall(r"\w+", file.read_text(encoding="utf-8", errors="replace")))
        self.instances: dict[int, RecordedInstance] = {}
        self.samples = Samples()
        self.changed: dict[str, None] = {}
        self.gradients = False
        self.backward = BackwardWatch()
        self.activations = Activations()
        self.on_gpu = False
        self.is_torch_layer = False
        self.captured_calls = 0

    def remember(self, owner: Any, instance: RecordedInstance) -> RecordedInstance:
        self.instances[id(owner)] = instance
        weakref.finalize(owner, self.instances.pop, id(owner), None)
        return instance

    def note_init(self, args: Named, kwargs: dict[str, Any], owner: Any) -> OnReturn:
        instance = self.remember(owner, RecordedInstance(Capture(self.module_name)))
        instance.note_arguments(args, kwargs)
        return lambda _: instance.note_built(owner)

    def note_copy(self, original: Any, copy: Any) -> None:
        if copy is not None and id(original) in self.instances:
            self.remember(copy, self.instances[id(original)].copied())

    def note_apply(self, kind: Any, args: Named, kwargs: dict[str, Any]) -> OnReturn | None:
        names = positional_names(parameters_of(as_plain_function(kind)))[: len(args)]
        names += [f"arg{index}" for index in range(len(names), len(args))]
        return self.note_call(
            [(name, value) for name, (_, value) in zip(names, args, strict=True)], kwargs
        )

    def note_call(self, args: Named, kwargs: dict[str, Any], owner: Any = None) -> OnReturn | None:
        tensors = list(tensors_in((args, kwargs)))
        # A compiler's trace has no values, and none can be read while a CUDA graph is captured. The
        # warm-up call before a capture is recorded in its place.
        if any(tensor.is_meta or is_fake(tensor) for tensor in tensors):
            return None
        is_on_gpu = any(tensor.is_cuda for tensor in tensors)
        self.on_gpu |= is_on_gpu
        if is_on_gpu and torch.cuda.is_current_stream_capturing():
            self.captured_calls += 1
            return None
        by_path = tensors_by_path({**dict(args), **kwargs})
        self.activations.note_call(by_path)
        inputs = [*tensors, *state_of(owner).values()]
        self.gradients |= torch.is_grad_enabled() and any(tensor.requires_grad for tensor in inputs)
        settings = context_settings(inputs)
        instance = None
        if owner is not None:
            instance = self.instances.get(id(owner)) or self.remember(
                owner, RecordedInstance(Capture(self.module_name))
            )
            instance.note_entry(owner, self.words)
            settings |= instance.settings(owner)
        captured: list[OnReturn] = [self.backward.note_call(args, kwargs, owner)]

        def capture() -> CallSource:
            own = Capture(self.module_name)
            arguments = own.arguments(args, kwargs)
            shapes = [
                f"{name}={'x'.join(map(str, tensor.shape))}"
                for name, tensor in arguments.tensors.items()
            ]
            paths = [paths_to(tensor, by_path) for tensor in arguments.tensors.values()]
            sizes = CallSizes(
                {name: tuple(tensor.shape) for name, tensor in arguments.tensors.items()},
                signature_of([args, kwargs], settings, instance.init if instance else None),
                # Views of one storage are one flat tensor of the task, which is none of the call's.
                all(
                    any(tensor is given for given in tensors) and can_resize(tensor)
                    for tensor in arguments.tensors.values()
                ),
            )
            functions = {"inputs": arguments.body}
            name = " ".join([*shapes[:2], *mask_counts(arguments.tensors)[:1]])
            source = CallSource(name, functions, [own], paths, sizes, arguments.remasked_body)
            if settings:
                source.functions["call_settings"] = indented([f"return {literal(settings)}"])
            if instance is not None:
                source.functions["init"] = instance.init
                source.captures.append(instance.capture)
                if weights := instance.loaded_weights(owner):
                    source.functions["loaded_weights"] = own.weights(weights)
            captured.append(self.watch_changes(arguments.tensors))
            if arguments.varied_body is not None:
                captured.append(
                    functools.partial(
                        vary, source, arguments.varied_body, stable_extents(args, kwargs)
                    )
                )
            return source

        self.samples.add(observed({**dict(args), **kwargs}, owner, instance, settings), capture)

        def on_return(result: Any) -> None:
            # Gradients may also flow through a weight that a plain function holds itself.
            results = tensors_in(result) if torch.is_grad_enabled() else ()
            self.gradients |= any(tensor.requires_grad for tensor in results)
            for step in captured:
                step(result)
            if instance is not None:
                instance.note_return(owner)

        return on_return

    def watch_changes(self, tensors: dict[str, torch.Tensor]) -> OnReturn:
        before = {
            name: (version_of(tensor), as_bytes(tensor.detach()).clone())
            for name, tensor in tensors.items()
        }

        def compare(_: Any) -> None:
            for name, (version, values) in before.items():
                if version_of(tensors[name]) != version or not torch.equal(
                    as_bytes(tensors[name].detach()), values
                ):
                    self.changed[name] = None

        return compare

    def summary(self) -> Json:
        if not self.samples.calls:
            return None
        sizes = varied_sizes([sample.source.sizes for sample in self.samples.kept()])
        workloads = self.samples.workloads(sizes)
        remasked = remasked_calls(workloads)
        sources = [sample.source for sample in workloads] + remasked
        weights = [*workloads.values()] + [1] * len(remasked)
        code = inputs_file(sources, sizes)
        captures = [capture for source in sources for capture in source.captures]
        blobs = {
            key: blob for capture in captures for key, blob in capture.blobs.items() if key in code
        }
        if sum(map(len, blobs.values())) > MAX_TOTAL_BYTES:
            raise too_large("the values that must be kept take")
        domains = [sample.source.captures[0].has_domain for sample in self.samples.kept()]
        floats = dict.fromkeys(name for domain in domains for name in domain)
        names = [source.name or "default" for source in sources]
        activations = self.activations.paths()
        return {
            "calls": self.samples.calls.total(),
            "on_gpu": self.on_gpu,
            "is_torch_layer": self.is_torch_layer,
            "captured_calls": self.captured_calls,
            "distinct_shapes": len(self.samples.geometries),
            "workloads": [
                {
                    "name": name if names.count(name) == 1 else f"{name} ({number})",
                    "weight": weight,
                    "sizes": [source.sizes.extent(size) for size in sizes],
                    "activations": source.places_of(activations),
                    "is_remasked": number > len(workloads),
                }
                for number, (name, source, weight) in enumerate(
                    zip(names, sources, weights, strict=True), start=1
                )
            ],
            "ranges": [{"name": size.name, "min": 1, "max": size.max} for size in sizes],
            "changed": list(self.changed),
            "gradients": self.gradients,
            # The gradient of an argument that is updated in place cannot be judged.
            "backward": None if self.changed else self.backward.summary(),
            "fixed": [name for name in floats if all(domain.get(name, True) for domain in domains)],
            "inputs": code,
            "values": json.dumps(
                {key: base64.b64encode(blob).decode() for key, blob in blobs.items()}, indent=0
            ),
            "python": sys.executable,
        }


def remasked_calls(workloads: dict[Sample, int]) -> list[CallSource]:
    """Of each kind of call that has a mask, the largest, with another mask."""
    by_kind = {}
    for sample in sorted(workloads, key=lambda sample: sample.bytes):
        if source := sample.source.remasked():
            by_kind[sample.kind] = source
    return list(by_kind.values())


def signature_of(arguments: Any, settings: Any, init: str | None) -> str:
    """What a call has, apart from its tensors' extents and values."""
    leaves = [
        (path, value.dtype, value.ndim) if isinstance(value, torch.Tensor) else (path, value)
        for path, value in leaves_of(arguments, "")
    ]
    return repr((leaves, settings, init))


def stable_extents(args: Named, kwargs: dict[str, Any]) -> set[int]:
    """The extents that a result can keep when `replay.varied` changes the inputs.

    Any other extent, such as a count of nonzeros, may depend on their values.
    """
    extents = {1}
    for _, value in leaves_of([args, kwargs], ""):
        if type(value) is int:
            extents.add(value)
        elif isinstance(value, torch.Tensor):
            extents |= {*value.shape, value.numel()}
            if value.numel() and not value.is_floating_point():
                extents.add(int(computable(value).max()) + 1)
    # An array of offsets has one more element than there are segments.
    return extents | {extent + 1 for extent in extents}


def vary(source: CallSource, body: str, extents: set[int], result: Any) -> None:
    if all(extents.issuperset(tensor.shape) for tensor in tensors_in(result)):
        source.functions["inputs"] = body


def module_name(file: Path) -> str:
    parts = [] if file.stem == "__init__" else [file.stem]
    for folder in file.parents:
        if not (folder / "__init__.py").is_file():
            break
        parts.insert(0, folder.name)
    return ".".join(parts)


def version_of(tensor: torch.Tensor) -> int:
    return 0 if tensor.is_inference() else tensor._version


def context_settings(tensors: list[torch.Tensor]) -> dict[str, Any]:
    """What is in force around the call, as `modules.instantiate` takes it."""
    settings: dict[str, Any] = {}
    device = "cuda" if any(tensor.is_cuda for tensor in tensors) else "cpu"
    if torch.is_autocast_enabled(device):
        settings["autocast"] = torch.get_autocast_dtype(device)
    if torch.get_default_dtype() != torch.float32:
        settings["default_dtype"] = torch.get_default_dtype()
    return settings


def leaves_of(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    if not isinstance(value, list | tuple | dict):
        yield path, value
        return
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield from leaves_of(item, f"{path}.{key}")


def tensors_by_path(arguments: dict[str, Any]) -> dict[str, torch.Tensor]:
    leaves = leaves_of(arguments, "call")
    return {path: value for path, value in leaves if isinstance(value, torch.Tensor)}


def paths_to(tensor: torch.Tensor, by_path: dict[str, torch.Tensor]) -> set[str]:
    """Views of one storage are one tensor of the task."""
    return {path for path, other in by_path.items() if storage_of(other) == storage_of(tensor)}


def kind_of(value: Any) -> Any:
    """What is left of an argument without its sizes and numbers."""
    if isinstance(value, torch.Tensor):
        return value.dtype, value.ndim, value.is_contiguous()
    if stands_for_a_module(value):
        return repr(value)
    return (
        value
        if value is None or isinstance(value, str | bool | torch.dtype | enum.Enum)
        else type(value)
    )


def observed(
    arguments: dict[str, Any],
    owner: Any,
    instance: RecordedInstance | None,
    settings: dict[str, Any],
) -> Observation:
    leaves = dict(leaves_of(arguments, "call"))
    tensors = tensors_by_path(arguments)
    values = {path: value for path, value in leaves.items() if type(value) in (int, float)}
    values |= {f"attribute.{path}": value for path, value in settings.get("attributes", {}).items()}
    weights = {}
    if instance is not None:
        values |= {f"init.{name}": value for name, value in instance.arguments.items()}
        weights = instance.own_weights(owner)
    storages = [storage_of(tensor) for tensor in tensors.values()]
    kind = (
        tuple((path, kind_of(value)) for path, value in leaves.items()),
        tuple(map(storages.index, storages)),
        tuple((name, weight.shape, weight.dtype) for name, weight in weights.items()),
        repr({**settings, "attributes": sorted(settings.get("attributes", ()))}),
    )
    layouts = tuple((tensor.shape, tensor.stride()) for tensor in tensors.values())
    return Observation(
        kind=kind,
        # A guard serves a module only at the sizes that were verified for how it was built.
        geometry=(layouts, instance and instance.init),
        bytes=sum(tensor.numel() * tensor.element_size() for tensor in tensors.values()),
        stats={path: value_stats(tensor) for path, tensor in tensors.items()},
        settings=values,
    )


def inputs_file(sources: list[CallSource], sizes: list[Size]) -> str:
    parts = [inspect.getsource(replay)]
    if sizes:
        parts.append(
            inspect.getsource(resizing).replace("from .replay import JITTER, widened\n", "")
        )
    for function in FUNCTIONS:
        bodies = [source.functions.get(function) for source in sources]
        if not any(bodies):
            continue
        # Calls with the same body share one function.
        names = {body: f"{function}_{bodies.index(body)}" for body in bodies if body}
        parts += [f"def {name}():\n{body}" for body, name in names.items()]
        makers = ", ".join(names[body] if body else "dict" for body in bodies)
        made = f"[{makers}][call]()"
        if function == "inputs" and sizes:
            axes = [source.sizes.axes(sizes) for source in sources]
            body = indented([f"axes = {axes}", f"return at_sizes({made}, axes[call], sizes)"])
            parts.append(f"def inputs(call, **sizes):\n{body}")
        else:
            parts.append(f"def {function}(call):\n    return {made}\n")
    return "\n\n".join(parts)
