"""Looks at the memory behind a tensor."""

import torch

StorageKey = tuple[int, torch.dtype]


def storage_of(tensor: torch.Tensor) -> StorageKey:
    """Identifies the storage. An address would not do, since all meta and empty tensors have 0."""
    return tensor.untyped_storage()._cdata, tensor.dtype


def as_bytes(tensor: torch.Tensor) -> torch.Tensor:
    # A tensor of one element is contiguous whatever its strides, and `view(-1)` would keep them.
    return tensor.contiguous().as_strided((tensor.numel(),), (1,)).view(torch.uint8)


def have_same_bits(one: torch.Tensor, other: torch.Tensor) -> bool:
    """Unlike `torch.equal`, this takes a NaN to equal itself."""
    return torch.equal(as_bytes(one), as_bytes(other))


def distinct_index(tensor: torch.Tensor) -> tuple[slice, ...]:
    """The index that leaves out the repeats of an expanded tensor."""
    return tuple(slice(1 if stride == 0 else None) for stride in tensor.stride())


def copied(tensor: torch.Tensor) -> torch.Tensor:
    """A copy with the same strides and offset, even where they leave gaps or repeat elements."""
    storage = tensor.untyped_storage().clone()
    return tensor.new_empty(0).set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())
