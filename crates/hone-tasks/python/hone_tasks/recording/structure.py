"""Finds the structure in a tensor's values that random ones would lack, such as masks and order."""

import math
from dataclasses import dataclass, field

import torch
from hone_host.storage import distinct_index

# Of a larger tensor, such as a KV cache, each call looks at only some slices.
MAX_INSPECTED_ELEMENTS = 1 << 26
# Attention masks often use a large negative number for minus infinity. This is -1e4 in bf16.
MAX_MASK_VALUE = -9984.0
# Fewer zeros than this are an accident of rounding.
MIN_SHARE_OF_ZEROS = 1 / 1024
# In bf16 that many of a residual's sums cancel, so a narrow float needs more.
MIN_SHARE_OF_NARROW_ZEROS = 1 / 256
MAX_MASK_LEVELS = 4
# With fewer pairs of neighbours, random values are often in order.
MIN_SORTED_PAIRS = 3


@dataclass
class ValueStats:
    """What tells one call's tensor from another's of the same shape."""

    # Each trait, such as "nan" or "zero row", is one more case for a kernel to get right. So a call
    # can represent another that has only some of its traits.
    traits: set[str] = field(default_factory=set)
    # The binary logarithm of the largest finite value.
    magnitude: float | None = None
    # The number of elements that are masked out or are padding.
    masked: int = 0


def distinct_part(tensor: torch.Tensor) -> torch.Tensor:
    """Without the repeats of an expanded tensor."""
    return tensor.detach()[distinct_index(tensor)]


def computable(tensor: torch.Tensor) -> torch.Tensor:
    """The same values in a dtype that torch has all its operators for."""
    if tensor.is_floating_point():
        return tensor.half() if tensor.element_size() == 1 else tensor
    if tensor.dtype == torch.bool:
        return tensor.to(torch.uint8)
    return tensor if tensor.dtype.is_signed or tensor.element_size() == 1 else tensor.long()


def rows_of(values: torch.Tensor) -> torch.Tensor:
    return (
        values.reshape(-1, values.shape[-1])
        if values.ndim and values.shape[-1] > 1
        else values.reshape(1, -1)
    )


def constant_rows(rows: torch.Tensor) -> torch.Tensor:
    return rows.amin(-1) == rows.amax(-1)


def order_of(values: torch.Tensor) -> str | None:
    """`ascending` or `descending`, if every row is."""
    rows = rows_of(values)
    if (rows[:, 1:] >= rows[:, :-1]).all():
        return "ascending"
    return "descending" if (rows[:, 1:] <= rows[:, :-1]).all() else None


def has_repeats(values: torch.Tensor) -> bool:
    """Whether some row holds a value twice. Negative values are padding, and do not count."""
    ordered = rows_of(values).sort().values
    return bool(((ordered[:, 1:] == ordered[:, :-1]) & (ordered[:, 1:] >= 0)).any())


def is_mask(values: torch.Tensor) -> bool:
    """Whether floats take only a few values, such as 0 and -inf, or 0 and 1 / 0.9."""
    rest = values[~values.isnan()]
    for levels in range(1, MAX_MASK_LEVELS + 1):
        rest = rest[rest != rest[:1]]
        if not rest.numel():
            return values.numel() >= 2 * levels or bool((values == values.round()).all())
    return False


def is_sorted(values: torch.Tensor) -> bool:
    pairs = values.numel() - values.numel() // values.shape[-1]
    return pairs >= MIN_SORTED_PAIRS and order_of(values) is not None


def is_symmetric(values: torch.Tensor) -> bool:
    is_square = values.ndim >= 2 and values.shape[-1] == values.shape[-2] > 1
    return is_square and torch.allclose(
        values, values.mT, rtol=1e-4, atol=1e-6 * float(values.nan_to_num(0, 0, 0).max())
    )


def sums_to_one(values: torch.Tensor) -> bool:
    """Rows of padding may sum to zero."""
    sums = values.sum(-1, dtype=torch.float32)
    slack = 16 * torch.finfo(values.dtype).eps
    return values.shape[-1] > 1 and bool(
        (values >= 0).all() and (((sums - 1).abs() < slack) | (sums == 0)).all()
    )


def value_stats(tensor: torch.Tensor) -> ValueStats:
    values = distinct_part(tensor)
    if not values.numel():
        return ValueStats()
    if values.numel() > MAX_INSPECTED_ELEMENTS:
        longest = values.shape.index(max(values.shape))
        values = values.transpose(0, longest)[
            :: values.numel() // MAX_INSPECTED_ELEMENTS + 1
        ].transpose(0, longest)
    values = computable(values)
    rows = rows_of(values)
    low = rows.min()
    high = rows.max()
    zero = rows == 0
    if rows.is_floating_point():
        masked = rows <= MAX_MASK_VALUE
        found = {"-inf": rows.isneginf().any(), "inf": rows.isposinf().any(), "nan": high.isnan()}
        share = MIN_SHARE_OF_ZEROS if rows.element_size() > 2 else MIN_SHARE_OF_NARROW_ZEROS
        found["zeros"] = zero.sum() >= share * rows.numel()
    else:
        # Signed data is negative here and there. Padding has one value.
        masked = (rows == low) & (low < 0) & ((rows == low) | (rows >= 0)).all()
        found = {"zeros": zero.any()}
    if not masked.any() and ((rows == high) | zero).all():
        masked = zero
    found |= {"negative": (rows < 0).any(), "varied": low != high, "masked": masked.any()}
    if len(rows) > 1:
        found |= {"zero row": zero.all(1).any(), "masked row": masked.all(1).any()}
        found |= {
            "masked column": masked.all(0).any(),
            "constant row": (constant_rows(rows) & (low != high)).any(),
        }
    traits = {
        trait
        for trait, holds in zip(found, torch.stack(list(found.values())).tolist(), strict=True)
        if holds
    }
    if order_of(rows) is None:
        traits.add("unsorted")
    if rows.is_floating_point():
        largest = float(rows.nan_to_num(0, 0, 0).abs().max())
        return ValueStats(traits, math.log2(largest) if largest else None, int(masked.sum()))
    # A byte has few values, and so repeats whatever it holds.
    if rows.element_size() > 1 and has_repeats(rows):
        traits.add("repeats")
    return ValueStats(traits, math.log2(1 + max(int(high), -int(low))), int(masked.sum()))
