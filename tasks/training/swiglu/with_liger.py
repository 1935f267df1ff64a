from liger_kernel.ops import LigerSiLUMulFunction
from torch import Tensor


def swiglu(gate: Tensor, up: Tensor) -> Tensor:
    return LigerSiLUMulFunction.apply(gate, up)
