from liger_kernel.functional import fused_add_rms_norm
from torch import Tensor


def add_rmsnorm(x: Tensor, residual: Tensor, gain: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    # This mode applies the gain in fp32, as the reference does.
    return fused_add_rms_norm(x, residual, gain, eps, casting_mode="gemma")
