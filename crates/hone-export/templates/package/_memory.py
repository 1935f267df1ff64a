"""Strides, alignment and overlap.

A layout is `(dtype, shape, strides)`, where the strides are None for a row-major tensor.
"""

from collections.abc import Sequence
from typing import Any

import torch

# What torch's allocators give, and so what the kernels may rely on.
ALIGNMENTS = {"cuda": 256, "cpu": 64}


def made(layout: Any, device: torch.device) -> torch.Tensor:
    dtype, shape, strides = layout
    if strides is None:
        return torch.empty(shape, dtype=dtype, device=device)
    return torch.empty_strided(shape, strides, dtype=dtype, device=device)


def with_strides(layout: Any) -> Any:
    """The same layout. torch makes a tensor sooner if it is told the strides."""
    return (layout[0], layout[1], made(layout, torch.device("meta")).stride())


def has_strides(tensor: torch.Tensor, strides: Sequence[int] | None) -> bool:
    if strides is None:
        return tensor.is_contiguous()
    return tensor.stride() == strides or all(
        extent == 1 or tensor.stride(axis) == strides[axis]
        for axis, extent in enumerate(tensor.shape)
    )


def is_aligned(tensor: torch.Tensor) -> bool:
    return tensor.data_ptr() % ALIGNMENTS["cuda" if tensor.is_cuda else "cpu"] == 0


def span(tensor: torch.Tensor) -> int:
    """The elements from its first to its last in memory, gaps included."""
    reaches = (
        (extent - 1) * stride for extent, stride in zip(tensor.shape, tensor.stride(), strict=True)
    )
    return 1 + sum(reaches) if tensor.numel() else 0


def cloned(tensor: torch.Tensor) -> torch.Tensor:
    """With the same strides, even where they leave gaps or repeat elements."""
    return (
        tensor.as_strided((span(tensor),), (1,)).clone().as_strided(tensor.shape, tensor.stride())
    )


def conformed(tensor: torch.Tensor, layout: Any) -> torch.Tensor:
    """Itself, or a copy, with the strides and the alignment that were verified."""
    if not has_strides(tensor, layout[2]):
        return made(layout, tensor.device).copy_(tensor)
    return tensor if is_aligned(tensor) else cloned(tensor)


def are_apart(written: Sequence[torch.Tensor], others: Sequence[torch.Tensor]) -> bool:
    """Whether no tensor that is written shares memory with any other."""
    if not written:
        return True
    tensors = (*written, *others)
    lengths = [span(one) * one.element_size() for one in tensors]
    return do_not_overlap([one.data_ptr() for one in tensors], lengths, len(written))


def do_not_overlap(starts: Sequence[int], lengths: Sequence[int], written: int) -> bool:
    """Whether each of the first `written` ranges of bytes is apart from all the others."""
    for one in range(written):
        start = starts[one]
        end = start + lengths[one]
        for other in range(one + 1, len(starts)):
            if starts[other] < end and start < starts[other] + lengths[other]:
                return False
    return True
