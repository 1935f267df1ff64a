from liger_kernel.ops import LigerFusedGateUpSiLUMulFunction
from torch import Tensor


def silu_mul(x: Tensor) -> Tensor:
    # Liger's `swiglu` takes the halves apart, and would copy each to make it contiguous.
    return LigerFusedGateUpSiLUMulFunction.apply(x)
