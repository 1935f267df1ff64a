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
    # All else that a kernel may depend on: dtypes, ranks, plain values, and how its module was built.
    signature: str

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
    # Beyond the largest that was seen, the user's own code may fail, as on a table that is too short.
    max: int

    @property
    def name(self) -> str:
        return "{}_dim{}".format(*self.axes[0])


def can_resize(tensor: torch.Tensor) -> bool:
    """Whether cutting or repeating its slices leaves it valid.

    Integers may be indices or offsets, and a causal mask that is repeated is causal no longer.
    """
    if not tensor.numel() or not is_dense(tensor) or not tensor.is_floating_point():
        return False
    values = computable(tensor.detach())
    if values.min() == values.max():
        return True
    kinds = (structure.is_mask, structure.is_sorted, structure.is_symmetric, structure.sums_to_one)
    return not any(is_of_kind(values) for is_of_kind in kinds)


def is_dense(tensor: torch.Tensor) -> bool:
    order = sorted(range(tensor.ndim), key=lambda axis: -tensor.stride()[axis])
    return tensor.permute(order).is_contiguous()


def varied_sizes(calls: list[CallSizes]) -> list[Size]:
    """It is empty unless every size in the ranges would be a valid call, and could be checked."""
    # The judge tries a range's ends on one workload, which must stand for all.
    if len({(call.signature, *call.shapes) for call in calls}) != 1:
        return []
    extents = [call.extents() for call in calls]
    columns: dict[tuple[int, ...], list[Axis]] = defaultdict(list)
    for axis in extents[0]:
        column = tuple(own[axis] for own in extents)
        if len(set(column)) > 1:
            columns[column].append(axis)
    if any(are_tied(*pair) for pair in itertools.combinations(columns, 2)):
        return []
    if any(is_width(axes, calls[0]) for axes in columns.values()):
        return []
    return [Size(axes, max(column)) for column, axes in columns.items()]


def is_width(axes: list[Axis], call: CallSizes) -> bool:
    """A vector's length that is also a matrix's last dimension, as with a norm's gain."""
    ranks = {len(call.shapes[name]) for name, axis in axes if axis == len(call.shapes[name]) - 1}
    return 1 in ranks and len(ranks) > 1


def are_tied(one: tuple[int, ...], other: tuple[int, ...]) -> bool:
    """As `n` is to `n + 1` or to `2 * n`, or a number of queries to that of the keys."""
    pairs = list(zip(one, other, strict=True))
    gaps = {a - b for a, b in pairs}
    is_bounded = 0 in (min(gaps), max(gaps))
    return len(gaps) == 1 or is_bounded or len({a / b for a, b in pairs}) == 1
