from liger_kernel.ops import LigerFusedLinearCrossEntropyFunction
from torch import Tensor


def linear_cross_entropy(x: Tensor, weight: Tensor, targets: Tensor) -> Tensor:
    return LigerFusedLinearCrossEntropyFunction.apply(x, weight, targets)[0].to(x.dtype)
