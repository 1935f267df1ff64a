"""y[m, n] = epilogue(x[m, k] @ w[n, k].T), as in nn.Linear, summed in fp32.

Here the epilogue is bias + ReLU. Tensors are bf16, fp16, or fp32 that is multiplied as tf32.
Triton truncates fp32 to tf32, so its error there is over twice that of cuBLAS, which rounds.

It needs Hopper, and row-major tensors whose starts and rows are aligned to 16 bytes: n and k are
multiples of 8, or of 4 in fp32. Sizes need not be multiples of the tiles, because TMA loads zeros
outside a tensor and drops stores there.

To adapt it, change `epilogue`, and pass the tensors that it reads from `linear_relu`.
"""

# hone: arch = sm_90
# hone: entry = linear_relu
# hone: knob BLOCK_M = 128 in 64, 128, 256
# hone: knob BLOCK_N = 256 in 64, 128, 256
# hone: knob STAGES = 3 in 3, 4, 5, 6
# hone: knob WARPS = 8 in 4, 8
# hone: knob GROUP_M = 16 in 1, 4, 8, 16
# hone: require 128 * STAGES * (BLOCK_M + BLOCK_N) + 2 * BLOCK_M * BLOCK_N <= 226 * 1024
# hone: require BLOCK_M * BLOCK_N <= 4096 * WARPS
import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.tools.tensor_descriptor import TensorDescriptor

BLOCK_M = 128
BLOCK_N = 256
STAGES = 3
WARPS = 8
GROUP_M = 16


@triton.jit
def epilogue(
    total: tl.tensor, rows: tl.tensor, columns: tl.tensor, m: int, n: int, bias: tl.tensor
) -> tl.tensor:
    """Gives a tile of y from its sums. Mask each load by `rows < m` or `columns < n`."""
    value = total + tl.load(bias + columns, columns < n).to(tl.float32)
    return tl.maximum(value, 0.0, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def gemm(
    x: tl.tensor_descriptor,
    w: tl.tensor_descriptor,
    y: tl.tensor_descriptor,
    bias: tl.tensor,
    m: int,
    n: int,
    k: int,
    block_m: tl.constexpr,
    block_n: tl.constexpr,
    block_k: tl.constexpr,
    group_m: tl.constexpr,
) -> None:
    tiles_m = tl.cdiv(m, block_m)
    tiles_n = tl.cdiv(n, block_n)
    # Programs are persistent. `flatten` fuses the two loops, so the next tile's loads overlap this
    # one's epilogue.
    for tile in tl.range(tl.program_id(0), tiles_m * tiles_n, tl.num_programs(0), flatten=True):
        # Go down a group of tiles before going right, so that programs share operands in L2.
        group_top = tile // (group_m * tiles_n) * group_m
        group_height = tl.minimum(group_m, tiles_m - group_top)
        in_group = tile - group_top * tiles_n
        row = (group_top + in_group % group_height) * block_m
        column = in_group // group_height * block_n

        total = tl.zeros((block_m, block_n), tl.float32)
        for step in range(tl.cdiv(k, block_k)):
            x_tile = x.load([row, step * block_k])
            w_tile = w.load([column, step * block_k])
            total = tl.dot(x_tile, w_tile.T, total, input_precision="tf32")

        rows = row + tl.arange(0, block_m)[:, None]
        columns = column + tl.arange(0, block_n)[None, :]
        result = epilogue(total, rows, columns, m, n, bias).to(y.dtype)
        # A store goes through shared memory, where only half a tile of fp32 fits beside the stages.
        left, right = result.reshape(block_m, 2, block_n // 2).permute(0, 2, 1).split()
        y.store([row, column], left)
        y.store([row, column + block_n // 2], right)


def linear_relu(x: Tensor, w: Tensor, bias: Tensor) -> Tensor:
    m, k = x.shape
    n = w.shape[0]
    y = x.new_empty(m, n)
    block_k = 128 // x.element_size()  # The width of TMA's widest swizzle.
    tiles = triton.cdiv(m, BLOCK_M) * triton.cdiv(n, BLOCK_N)
    sms = torch.cuda.get_device_properties(x.device).multi_processor_count if x.is_cuda else 1
    waves = triton.cdiv(tiles, sms)
    programs = triton.cdiv(tiles, waves)  # The fewest that need no more waves.
    gemm[(programs,)](
        TensorDescriptor.from_tensor(x, [BLOCK_M, block_k]),
        TensorDescriptor.from_tensor(w, [BLOCK_N, block_k]),
        TensorDescriptor.from_tensor(y, [BLOCK_M, BLOCK_N // 2]),
        bias,
        m,
        n,
        k,
        BLOCK_M,
        BLOCK_N,
        block_k,
        GROUP_M,
        num_warps=WARPS,
        num_stages=STAGES,
    )
    return y
