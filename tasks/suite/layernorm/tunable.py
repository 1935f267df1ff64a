# hone: entry = layernorm
# hone: knob ROWS = 4 in 1, 2, 4, 8
# hone: knob WARPS = 4 in 1, 2, 4, 8
# hone: knob EVICT_FIRST = 0 in 0, 1
# hone: knob DEPENDENT = 1 in 0, 1
# hone: knob PREFETCHED = 256 in 256, 512, 1024, 2048
import functools

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

ROWS = 4
WARPS = 4
EVICT_FIRST = 0
DEPENDENT = 1
PREFETCHED = 256


@triton.jit
def normalize(
    x: tl.tensor,
    gain: tl.tensor,
    bias: tl.tensor,
    y: tl.tensor,
    rows: int,
    eps: float,
    cols: tl.constexpr,
    width: tl.constexpr,
    height: tl.constexpr,
    eviction: tl.constexpr,
    dependent: tl.constexpr,
    prefetched: tl.constexpr,
) -> None:
    row = (tl.program_id(0) * height + tl.arange(0, height))[:, None]
    col = tl.arange(0, width)[None, :]
    inside = (row < rows) & (col < cols)
    if dependent:
        if tl.program_id(0) < prefetched:
            # One address in each line of 128 bytes. All multiprocessors see the same L2, so this need not wait.
            lines = tl.program_id(0) * height * cols + 32 * tl.arange(0, height * width // 32)
            last = tl.minimum((tl.program_id(0) + 1) * height, rows) * cols - 1
            fetch: tl.constexpr = "prefetch.global.L2 [$1]; mov.u32 $0, 0;"
            tl.inline_asm_elementwise(fetch, "=r,l", [x + tl.minimum(lines, last)], tl.int32, is_pure=False, pack=1)
        gdc_wait()
        gdc_launch_dependents()
    values = tl.load(x + row * cols + col, inside, other=0.0, eviction_policy=eviction)
    gains, biases = tl.load(gain + col, col < cols), tl.load(bias + col, col < cols)
    centred = tl.where(inside, values - tl.sum(values, 1, keep_dims=True) / cols, 0.0)
    scale = tl.rsqrt(tl.sum(centred * centred, 1, keep_dims=True) / cols + eps)
    tl.store(y + row * cols + col, centred * scale * gains + biases, inside)


@functools.cache
def has_dependent_launch(device: torch.device) -> bool:
    return torch.cuda.get_device_capability(device) >= (9, 0)


def layernorm(x: Tensor, gain: Tensor, bias: Tensor, eps: float) -> Tensor:
    (rows, cols), y = x.shape, torch.empty_like(x)
    dependent = bool(DEPENDENT) and has_dependent_launch(x.device)
    constants = cols, triton.next_power_of_2(cols), ROWS, "evict_first" if EVICT_FIRST else "", dependent
    launch = normalize[(triton.cdiv(rows, ROWS),)]
    launch(x, gain, bias, y, rows, eps, *constants, PREFETCHED, num_warps=WARPS, launch_pdl=dependent)
    return y
