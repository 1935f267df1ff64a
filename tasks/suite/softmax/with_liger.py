from liger_kernel.functional import softmax
from torch import Tensor


def long_softmax(x: Tensor) -> Tensor:
    return softmax(x)
