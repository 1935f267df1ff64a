"""Finds the extents that varied from call to call, so that a task can give them ranges."""

import itertools
from collections import Counter, defaultdict
from dataclasses import dataclass

import torch

from . import structure
from .structure import computable

# A tensor's name, and one of its dimensions.
Axis = tuple[str, int]
# Each has its own hidden sizes, in every check of every candidate.
MAX_CONFIGURATIONS = 8


@dataclass
class Size:
    """Extents that were equal in every call of one configuration."""

    name: str
    configuration: tuple[str, ...]
    axes: list[Axis]
    # Beyond the largest that was seen, the user's own code may fail, as on a table that is too short.
    max: int


@dataclass
class CallSizes:
    shapes: dict[str, tuple[int, ...]]
    # All else that a kernel may depend on: dtypes, ranks, plain values, and how its module was built.
    signature: str
    # Whether its tensors could be made in other sizes.
    can_resize: bool

    @property
    def configuration(self) -> tuple[str, ...]:
        """Calls of one configuration differ only in their tensors' extents and values."""
        return self.signature, *self.shapes

    def extents(self) -> dict[Axis, int]:
        return {
            (name, axis): extent
            for name, shape in self.shapes.items()
            for axis, extent in enumerate(shape)
        }

    def extent(self, size: Size) -> int | None:
        """None for a size of another configuration."""
        return self.extents()[size.axes[0]] if size.configuration == self.configuration else None

    def axes(self, sizes: list[Size]) -> list[dict[int, str]]:
        """As `resizing.at_sizes` takes them."""
        own = [size for size in sizes if size.configuration == self.configuration]
        return [
            {axis: size.name for size in own for owner, axis in size.axes if owner == name}
            for name in self.shapes
        ]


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
    """Each configuration, such as each width of a norm, has its own, and the judge tries them all."""
    by_configuration = defaultdict(list)
    for call in calls:
        by_configuration[call.configuration].append(call)
    varied = [(key, found) for key, own in by_configuration.items() if (found := varied_axes(own))]
    sizes = []
    uses: Counter[str] = Counter()
    for configuration, found in varied[:MAX_CONFIGURATIONS]:
        for axes, largest in found:
            name = "{}_dim{}".format(*axes[0])
            uses[name] += 1
            suffix = f"_{uses[name]}" if uses[name] > 1 else ""
            sizes.append(Size(name + suffix, configuration, axes, largest))
    return sizes


def varied_axes(calls: list[CallSizes]) -> list[tuple[list[Axis], int]]:
    """Each with its largest extent. It is empty unless every size up to that would be a valid call."""
    if not all(call.can_resize for call in calls):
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
    return [(axes, max(column)) for column, axes in columns.items()]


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
