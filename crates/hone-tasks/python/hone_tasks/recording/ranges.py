"""Finds the extents that varied from call to call, so that a task can give them ranges."""

import itertools
from collections import defaultdict
from dataclasses import dataclass

import torch

from . import structure
from .structure import computable

# A tensor's name, and one of its dimensions.
Axis = tuple[str, int]


@dataclass
class CallSizes:
    """Those of a call whose tensors could be made in other sizes."""

    shapes: dict[str, tuple[int, ...]]
    integers: list[int]
    # How its module was built, which may fix some extents, such as a width.
    init: str | None

    def extents(self) -> dict[Axis, int]:
        return {
            (name, axis): extent
            for name, shape in self.shapes.items()
            for axis, extent in enumerate(shape)
        }


@dataclass
class Size:
    """Extents that were equal in every call."""

    axes: list[Axis]
    largest: int

    @property
    def name(self) -> str:
        return "{}_dim{}".format(*self.axes[0])

    @property
    def max(self) -> int:
        """The next power of two. The judge has room for twice the largest workload."""
        return 1 << self.largest.bit_length()


def can_resize(tensor: torch.Tensor) -> bool:
    """Whether cutting or repeating its slices leaves it valid. Integers may be indices or offsets."""
    if not tensor.numel() or not is_dense(tensor):
        return False
    if not tensor.is_floating_point() or not tensor.ndim:
        return tensor.is_floating_point() or tensor.dtype == torch.bool
    values = computable(tensor.detach())
    has_structure = (structure.is_sorted, structure.is_symmetric, structure.sums_to_one)
    return structure.is_mask(values) or not any(has(values) for has in has_structure)


def is_dense(tensor: torch.Tensor) -> bool:
    order = sorted(range(tensor.ndim), key=lambda axis: -tensor.stride()[axis])
    return tensor.permute(order).is_contiguous()


def varied_sizes(calls: list[CallSizes]) -> list[Size]:
    """It is empty if the calls show a tie between sizes that is not equality."""
    groups: dict[str | None, list[CallSizes]] = defaultdict(list)
    for call in calls:
        groups[call.init].append(call)
    if any(call.integers != group[0].integers for group in groups.values() for call in group):
        return []
    varied = [axes for group in groups.values() if (axes := varied_axes(group))]
    extents = [call.extents() for call in calls]
    columns: dict[tuple[int, ...], list[Axis]] = defaultdict(list)
    for axis in extents[0] if varied else ():
        if all(axis in axes for axes in varied):
            if not all(axis in own for own in extents):
                return []
            columns[tuple(own[axis] for own in extents)].append(axis)
    if any(are_tied(*pair) for pair in itertools.combinations(columns, 2)):
        return []
    return [Size(axes, max(column)) for column, axes in columns.items()]


def varied_axes(calls: list[CallSizes]) -> set[Axis]:
    seen = defaultdict(set)
    for call in calls:
        for axis, extent in call.extents().items():
            seen[axis].add(extent)
    return {axis for axis, extents in seen.items() if len(extents) > 1}


def are_tied(one: tuple[int, ...], other: tuple[int, ...]) -> bool:
    """As `n` is to `n + 1`, or to `2 * n`."""
    pairs = list(zip(one, other, strict=True))
    return len({a - b for a, b in pairs}) == 1 or len({a / b for a, b in pairs}) == 1
