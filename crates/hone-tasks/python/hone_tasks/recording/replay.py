"""The inputs of recorded calls, made from the values in `recorded.json`.

Integers and masks are those that were seen. Other floats are drawn afresh near those that were seen, with their
zeros, infinities and padding in place.
"""

import base64
import functools
import importlib
import io
import json
import pickle
import types
import zlib
from pathlib import Path
from typing import Any

import torch

# How far a float may move: this share of its size, or of its row's deviation if that is less.
JITTER = 0.25


@functools.cache
def recorded() -> Any:
    return json.loads(Path(__file__).with_name("recorded.json").read_bytes())


def unpacked(key: str) -> bytes:
    return zlib.decompress(base64.b64decode(recorded()[key]))


def stored(key: str, dtype: torch.dtype, shape: list[int]) -> torch.Tensor:
    return (
        torch.frombuffer(bytearray(unpacked(key)), dtype=dtype)
        .reshape(shape)
        .to(torch.empty(0).device)
    )


def unpickled(key: str, kernel_module: str) -> Any:
    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            if module != "__main__":
                return super().find_class(module, name)
            # The script is not run again. Unless it is the kernel's file, its objects keep only their fields.
            return getattr(importlib.import_module(kernel_module), name, types.SimpleNamespace)

    return Unpickler(io.BytesIO(unpacked(key))).load()


def laid_out(
    values: torch.Tensor, dtype: torch.dtype, shape: list[int], strides: list[int]
) -> torch.Tensor:
    tensor = torch.empty_strided(shape, strides, dtype=dtype)
    distinct = tuple(slice(1 if stride == 0 else None) for stride in strides)
    tensor[distinct] = values.to(dtype)
    return tensor


def widened(values: torch.Tensor) -> torch.Tensor:
    return values if values.dtype == torch.float64 else values.float()


def drawn(rows: torch.Tensor, shape: list[int]) -> torch.Tensor:
    """Floats near `rows`, with their signs and within their range. Of a large tensor, `rows` are a sample."""
    rows = widened(rows)
    count = torch.Size(shape).numel()
    finite = rows.nan_to_num(0.0, 0.0, 0.0)
    reach = JITTER * torch.minimum(finite.abs(), finite.std(-1, keepdim=True).nan_to_num())
    if rows.numel() == count:
        # Equal values move alike, so that ties stay ties.
        move = (
            reach
            * torch.sin(
                rows.abs().log() * (1000 + 1000 * torch.rand(())) + 7 * torch.rand(())
            ).nan_to_num()
        )
    else:
        if rows.shape[1] != shape[-1]:
            rows, reach = rows.reshape(-1, 1), reach.reshape(-1, 1)
        chosen = torch.randint(len(rows), (count // rows.shape[1],))
        rows = rows[chosen]
        move = reach[chosen] * (2 * torch.rand_like(rows) - 1)
    low, high = finite.min(), finite.max()
    # Turned back rather than clamped, which would make ties.
    moved = torch.where((rows + move).clamp(low, high) == rows + move, rows + move, rows - move)
    return torch.where(rows.isfinite(), moved.clamp(low, high), rows).reshape(shape)


def resampled(rows: torch.Tensor, shape: list[int]) -> torch.Tensor:
    """Integers that were too many to store. Each is one of the same column in `rows`, which are a sample."""
    rows = rows if rows.shape[1] == shape[-1] else rows.reshape(-1, 1)
    chosen = torch.randint(len(rows), (torch.Size(shape).numel() // rows.shape[1], rows.shape[1]))
    return rows.gather(0, chosen).reshape(shape)


def overlaid(values: torch.Tensor, places: torch.Tensor, kept: torch.Tensor) -> torch.Tensor:
    return values.masked_scatter(places, kept.to(values.dtype))


def normalised(values: torch.Tensor) -> torch.Tensor:
    return (values / values.sum(-1, keepdim=True)).nan_to_num()


def rescaled(matrices: torch.Tensor) -> torch.Tensor:
    """Symmetric matrices with other values. They stay symmetric, and definite if they were."""
    scales = 1 - JITTER * torch.rand(matrices.shape[:-1])
    return widened(matrices) * (scales[..., :, None] * scales[..., None, :])


def varied(values: torch.Tensor) -> torch.Tensor:
    """For a call with no floats to draw, whose answer could be remembered. Order, padding and the maximum stay."""
    changes = (
        (torch.rand(values.shape) < JITTER)
        & (values >= 0)
        & (values.roll(1, -1) >= 0)
        & (values < values.max())
    )
    changes[..., 0] = False
    changes[..., -1] = False
    return torch.where(changes, values.roll(1, -1), values)


def shuffled(values: torch.Tensor) -> torch.Tensor:
    """Likewise where the values of a row are distinct, and so must stay."""
    places = torch.arange(values.shape[-1]).expand(values.shape)
    live = torch.where(values >= 0, places, values.shape[-1]).argsort(stable=True)
    mixed = torch.where(values >= 0, torch.rand(values.shape), 1).argsort(stable=True)
    return values.scatter(-1, live, values.gather(-1, mixed))


def remasked(mask: torch.Tensor) -> torch.Tensor:
    """Each row masks as many elements as it did, and other ones."""
    rows = mask.squeeze()
    return rows.gather(-1, torch.rand(rows.shape).argsort()).reshape(mask.shape)


def partly_flipped(mask: torch.Tensor) -> torch.Tensor:
    """For booleans that were all alike. The first of each row stays, so that no row is lost."""
    flips = torch.rand(mask.squeeze().shape) < JITTER
    flips[..., 0] = False
    return mask.bool() ^ flips.reshape(mask.shape)


def refilled(values: torch.Tensor) -> torch.Tensor:
    """With values like the others' in its rows of zeros, such as the unused part of a KV cache."""
    rows = widened(values).reshape(-1, values.shape[-1])
    is_used = rows.any(-1)
    used_first = (~is_used).byte().argsort(stable=True)
    others = rows[used_first[(torch.rand(len(rows)) * is_used.sum()).long()]]
    others = others * (1 - JITTER * torch.rand(rows.shape))
    return torch.where(is_used[:, None], rows, others).reshape(values.shape)
