"""Gives the time of each operator or kernel in a profile to the call that started it."""

import bisect
import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from torch._C._autograd import DeviceType

from .calls import Node, Switch

# The name of the empty span that marks each `Switch` in the profile, on the profiler's own clock.
MARKER = "hone::switch"
BACKWARD = "autograd::engine::evaluate_function"


class Timeline:
    """Says whose work the host was doing at any moment."""

    def __init__(self, host_events: list[Any], switches: list[Switch], root: Node) -> None:
        self.root = root
        self.switches = switches
        self.marks = [event.start_ns() for event in host_events if event.name() == MARKER]
        if len(self.marks) != len(switches):
            raise RuntimeError("torch's profiler was stopped; the script must not use it itself")
        self.sequences = [switch.sequence for switch in switches]
        self.steps = [event for event in host_events if event.name().startswith(BACKWARD)]
        self.step_starts = [step.start_ns() for step in self.steps]

    def node_before(self, places: list[int], place: int) -> Node:
        index = bisect.bisect_right(places, place) - 1
        return self.switches[index].node if index >= 0 else self.root

    def owner(self, moment: int) -> tuple[Node, bool]:
        """The node, and whether this is its backward pass, whose steps have their operators' numbers."""
        index = bisect.bisect_right(self.step_starts, moment) - 1
        if index >= 0 and moment <= end_of(self.steps[index]):
            return self.node_before(self.sequences, self.steps[index].sequence_nr()), True
        return self.node_before(self.marks, moment), False

    def add_time(self, moment: int, nanoseconds: int) -> None:
        node, is_backward = self.owner(moment)
        if is_backward:
            node.backward_seconds += nanoseconds / 1e9
        else:
            node.forward_seconds += nanoseconds / 1e9


def attribute(events: Iterable[Any], switches: list[Switch], root: Node, on_gpu: bool) -> bool:
    """Returns whether a CUDA graph was replayed. Its kernels belong to no call, and are left out."""
    events = sorted(events, key=lambda event: (event.start_ns(), -event.duration_ns()))
    host = [event for event in events if event.device_type() == DeviceType.CPU]
    timeline = Timeline(host, switches, root)
    operators = [event for event in host if is_operator(event.name())]
    for operator in outermost(operators):
        node, is_backward = timeline.owner(operator.start_ns())
        node.operators += not is_backward
    if not on_gpu:
        add_typical_times(outermost(operators), timeline)
    for operator in outermost(filter(flops_of, operators)):
        node, is_backward = timeline.owner(operator.start_ns())
        node.flops += 0 if is_backward else flops_of(operator)
    # A kernel has the id of the call to CUDA's runtime or driver that launched it.
    launches = {event.correlation_id(): event for event in host if is_cuda_call(event.name())}
    for event in events:
        if event.device_type() == DeviceType.CPU or event.is_user_annotation():
            continue
        launch = launches.get(event.correlation_id())
        if launch is not None and "GraphLaunch" not in launch.name():
            timeline.add_time(launch.start_ns(), event.duration_ns())
    return any("GraphLaunch" in launch.name() for launch in launches.values())


def add_typical_times(operators: Iterable[Any], timeline: Timeline) -> None:
    """Each counts as the median of its like, since one stall of a busy CPU can outlast a short script."""
    alike = defaultdict(list)
    for operator in operators:
        owner = timeline.owner(operator.start_ns())
        alike[owner, operator.name(), str(operator.shapes())].append(operator)
    for group in alike.values():
        typical = statistics.median_low(operator.duration_ns() for operator in group)
        timeline.add_time(group[0].start_ns(), typical * len(group))


def is_operator(name: str) -> bool:
    return "::" in name and not name.startswith((MARKER, "autograd::", "torch::", "profiler::"))


def is_cuda_call(name: str) -> bool:
    return name.startswith("cu") and "::" not in name


def end_of(event: Any) -> int:
    return int(event.start_ns() + event.duration_ns())


def outermost(events: Iterable[Any]) -> Iterator[Any]:
    end = 0
    for event in events:
        if event.start_ns() >= end:
            end = end_of(event)
            yield event


def flops_of(operator: Any) -> int:
    """The profiler counts those of GEMMs and 2D convolutions. Attention is taken to be causal."""
    if operator.name() != "aten::scaled_dot_product_attention":
        return int(operator.flops())
    query, key, *_ = operator.shapes()
    return int(2 * math.prod(query) * key[-2]) if len(key) > 1 else 0
