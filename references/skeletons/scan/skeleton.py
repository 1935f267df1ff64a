# An inclusive scan along each row: y[r, c] = x[r, 0] + ... + x[r, c].
#
# A program walks along one row in tiles, and carries the total so far. Each byte moves once, and
# the order of the operations is fixed, so the result is deterministic.
#
# Requires a contiguous x. Rows may have any length, but get 16-byte accesses only if it is a
# multiple of 16. It takes several hundred rows to fill the GPU.
#
# To adapt it, change IDENTITY and combine():
# - A product: IDENTITY is 1.0, and combine() is earlier * later.
# - A reverse scan: use cols - 1 - col in both addresses, which gives up 16-byte accesses.
# - An exclusive scan: load from col - 1, and add col > 0 to the load's mask.
# - A linear recurrence, h[c] = a[c] * h[c - 1] + x[c]: scan the tuple (a, x), with a
#   combine(a1, h1, a2, h2) that returns (a1 * a2, h1 * a2 + h2). If the scan returns (a, h), the
#   tile's result is carry * a + h.
#
# hone: entry = scan
# hone: knob TILE = 8192 in 1024, 2048, 4096, 8192, 16384
# hone: knob WARPS = 16 in 4, 8, 16, 32
# hone: knob STAGES = 1 in 1, 2, 3
import torch
import triton
import triton.language as tl
from torch import Tensor

TILE = 8192
WARPS = 16
STAGES = 1

IDENTITY = tl.constexpr(0.0)


@triton.jit
def combine(earlier: tl.tensor, later: tl.tensor) -> tl.tensor:
    """It must be associative. It need not be commutative."""
    return earlier + later


@triton.jit
def scan_row(
    x: tl.tensor, y: tl.tensor, cols: int, tile: tl.constexpr, stages: tl.constexpr
) -> None:
    start = tl.program_id(0).to(tl.int64) * cols
    within = tl.arange(0, tile)
    carry = tl.full((), IDENTITY, tl.float32)
    for first in tl.range(0, cols, tile, num_stages=stages):
        col = first + within
        values = tl.load(x + start + col, col < cols, other=IDENTITY).to(tl.float32)
        scanned = combine(carry, tl.associative_scan(values, 0, combine))
        tl.store(y + start + col, scanned, col < cols)
        # This sum only picks out the last element, so it suits any combine().
        carry = tl.sum(tl.where(within == tile - 1, scanned, 0.0))


def scan(x: Tensor) -> Tensor:
    rows, cols = x.shape
    y = torch.empty_like(x)
    tile = min(TILE, max(128, triton.next_power_of_2(cols)))
    warps = max(1, WARPS * tile // TILE)
    scan_row[(rows,)](x, y, cols, tile, STAGES, num_warps=warps)
    return y
