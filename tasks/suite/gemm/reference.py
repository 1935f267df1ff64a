from torch import Tensor


def gemm(a: Tensor, b: Tensor) -> Tensor:
    return a @ b.T
