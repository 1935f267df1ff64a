import torch
from torch import Tensor

torch.backends.cuda.preferred_blas_library("cublaslt")


def gemm(a: Tensor, b: Tensor) -> Tensor:
    return a @ b.T
