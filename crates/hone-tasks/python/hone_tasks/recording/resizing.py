"""Makes a recorded call in other sizes. This text follows `replay.py` in `inputs.py`."""

from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from .replay import JITTER, widened


def resized(tensor: torch.Tensor, shape: list[int]) -> torch.Tensor:
    """Cut short, or with its slices repeated, and with its dimensions in the same order in memory."""
    if shape == list(tensor.shape):
        return tensor
    values = widened(tensor)
    is_drawn = not tensor.is_meta and len(values.unique()) > 1
    for axis, extent in enumerate(shape):
        values = values.index_select(axis, torch.arange(extent) % tensor.shape[axis])
    if is_drawn:
        # If the repeats were equal, a kernel could read the wrong one unseen.
        finite = values[values.isfinite()]
        moved = values * (1 - JITTER * torch.rand_like(values))
        if finite.numel():
            values = torch.where(moved.clamp(finite.min(), finite.max()) == moved, moved, values)
    order = sorted(range(tensor.ndim), key=lambda axis: -tensor.stride()[axis])
    return torch.empty_permuted(shape, order, dtype=tensor.dtype).copy_(values)


def at_sizes(arguments: Any, axes: list[dict[int, str]], sizes: dict[str, int]) -> Any:
    """`axes` has, for each distinct tensor in turn, the size that each of its dimensions follows."""
    made: dict[int, torch.Tensor] = {}

    def remake(tensor: torch.Tensor) -> torch.Tensor:
        if id(tensor) not in made:
            names = axes[len(made)]
            extents = enumerate(tensor.shape)
            shape = [sizes.get(names.get(axis, ""), extent) for axis, extent in extents]
            made[id(tensor)] = resized(tensor, shape)
        return made[id(tensor)]

    return tree_map_only(torch.Tensor, remake, arguments)
