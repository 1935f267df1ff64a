from flashinfer.activation import silu_and_mul
from torch import Tensor


def silu_mul(x: Tensor, y: Tensor) -> None:
    # It uses PDL wherever the GPU has it.
    silu_and_mul(x, out=y)
