from liger_kernel.ops import LigerRMSNormFunction
from torch import Tensor


def rmsnorm(x: Tensor, gain: Tensor) -> Tensor:
    return LigerRMSNormFunction.apply(x, gain, 1e-6)
