# The backward of RMSNorm, which reduces along both rows and columns. With n = x * rstd:
#     dx = rstd * (dy * weight - n * mean(dy * weight * n)), where the mean is over the row;
#     dweight = the sum of dy * n over all rows.
#
# A persistent program takes tiles of whole rows, reads each once, and keeps its own column sums in
# registers. A second kernel adds the programs' sums in a fixed order. There are no atomics, so the
# result is deterministic on GPUs with the same number of SMs. The arithmetic is in fp32.
#
# Requires contiguous tensors. A row may have any length up to 16,384. It gets 16-byte accesses
# only if that length is a multiple of 16.
#
# To adapt it, change input_gradient() and column_term(). For LayerNorm, load the mean as rstd is
# loaded, let n = (x - mean) * rstd, and also subtract mean(dy * weight) inside dx's bracket. dbias
# is a second column sum, of dy.
#
# hone: entry = rmsnorm_backward
# hone: knob TILE = 8192 in 2048, 4096, 8192
# hone: knob PER_THREAD = 16 in 8, 16, 32
# hone: knob PROGRAMS_PER_SM = 1 in 1, 2, 4
# hone: knob DEPENDENT = 1 in 0, 1
# hone: require cols <= 16384
import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

TILE = 8192  # a program takes several rows at once if they fit in this many elements
PER_THREAD = 16
PROGRAMS_PER_SM = 1
DEPENDENT = 1  # PDL, from sm_90 on: a kernel may begin while the previous one ends


@triton.jit
def input_gradient(
    dy: tl.tensor, x: tl.tensor, weight: tl.tensor, rstd: tl.tensor, cols: int
) -> tl.tensor:
    """Past a row's end, dy, x and weight are 0."""
    normed = x * rstd
    row_mean = tl.sum(dy * weight * normed, 1, keep_dims=True) / cols
    return rstd * (dy * weight - normed * row_mean)


@triton.jit
def column_term(dy: tl.tensor, x: tl.tensor, rstd: tl.tensor) -> tl.tensor:
    """What each element adds to its column's sum. Past the last row, dy, x and rstd are 0."""
    return dy * (x * rstd)


@triton.jit
def load_tile(
    dy: tl.tensor,
    x: tl.tensor,
    rstd: tl.tensor,
    row: tl.tensor,
    col: tl.tensor,
    rows: int,
    cols: int,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    inside = (row < rows) & (col < cols)
    at = row.to(tl.int64) * cols + col
    grads = tl.load(dy + at, inside, other=0.0)
    values = tl.load(x + at, inside, other=0.0)
    scale = tl.load(rstd + row, row < rows, other=0.0)
    return grads, values, scale


@triton.jit
def backward_rows(
    dy: tl.tensor,
    x: tl.tensor,
    weight: tl.tensor,
    rstd: tl.tensor,
    dx: tl.tensor,
    program_sums: tl.tensor,
    rows: int,
    cols: int,
    height: tl.constexpr,
    width: tl.constexpr,
    dependent: tl.constexpr,
) -> None:
    """The first stage writes dx, and one row of `program_sums` for each program."""
    if dependent:
        gdc_wait()
        gdc_launch_dependents()
    program = tl.program_id(0)
    step = tl.num_programs(0) * height
    within = tl.arange(0, height)[:, None]
    col = tl.arange(0, width)[None, :]
    weights = tl.load(weight + col, col < cols, other=0.0).to(tl.float32)
    sums = tl.zeros((height, width), tl.float32)
    row = program * height + within
    next_dy, next_x, next_rstd = load_tile(dy, x, rstd, row, col, rows, cols)
    for first in range(program * height, rows, step):
        row = first + within
        grads = next_dy.to(tl.float32)
        values = next_x.to(tl.float32)
        scale = next_rstd
        # The next tile's loads keep memory busy during this tile's reduction.
        next_dy, next_x, next_rstd = load_tile(dy, x, rstd, row + step, col, rows, cols)
        result = input_gradient(grads, values, weights, scale, cols)
        tl.store(dx + row.to(tl.int64) * cols + col, result, (row < rows) & (col < cols))
        sums += column_term(grads, values, scale)
    tl.store(program_sums + program * cols + col, tl.sum(sums, 0, keep_dims=True), col < cols)


@triton.jit
def sum_columns(
    program_sums: tl.tensor,
    dweight: tl.tensor,
    programs: int,
    cols: int,
    height: tl.constexpr,
    width: tl.constexpr,
    dependent: tl.constexpr,
) -> None:
    """The second stage. A program takes `width` columns."""
    if dependent:
        gdc_wait()
        gdc_launch_dependents()
    col = tl.program_id(0) * width + tl.arange(0, width)
    sums = tl.zeros((height, width), tl.float32)
    for first in range(0, programs, height):
        row = first + tl.arange(0, height)[:, None]
        inside = (row < programs) & (col < cols)[None, :]
        sums += tl.load(program_sums + row * cols + col[None, :], inside, other=0.0)
    tl.store(dweight + col, tl.sum(sums, 0), col < cols)


def rmsnorm_backward(dy: Tensor, x: Tensor, weight: Tensor, rstd: Tensor) -> tuple[Tensor, Tensor]:
    rows, cols = x.shape
    width = triton.next_power_of_2(cols)
    height = max(1, TILE // width)
    warps = min(32, height * width // (32 * PER_THREAD))
    sms = torch.cuda.get_device_properties(x.device).multi_processor_count if x.is_cuda else 1
    programs = min(triton.cdiv(rows, height), sms * PROGRAMS_PER_SM)
    dependent = bool(DEPENDENT) and x.is_cuda and torch.cuda.get_device_capability(x.device)[0] >= 9

    dx = torch.empty_like(x)
    dweight = torch.empty_like(weight)
    sums = x.new_empty((programs, cols), dtype=torch.float32)
    tensors = dy, x, weight, rstd, dx, sums
    first = backward_rows[(programs,)]
    first(*tensors, rows, cols, height, width, dependent, num_warps=warps, launch_pdl=dependent)
    second = sum_columns[(triton.cdiv(cols, 32),)]
    second(sums, dweight, programs, cols, 256, 32, dependent, num_warps=8, launch_pdl=dependent)
    return dx, dweight
