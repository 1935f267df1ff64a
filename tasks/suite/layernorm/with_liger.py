from liger_kernel.functional import layer_norm
from torch import Tensor


def layernorm(x: Tensor, gain: Tensor, bias: Tensor, eps: float) -> Tensor:
    return layer_norm(x, gain, bias, eps)
