from flashinfer.norm import fused_add_rmsnorm
from torch import Tensor


def add_rmsnorm(x: Tensor, residual: Tensor, gain: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    # It has only an in-place form, and uses PDL wherever the GPU has it.
    fused_add_rmsnorm(x, residual, gain, eps)
    return x, residual
