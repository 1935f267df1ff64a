import torch
from torch import Tensor


def linear_cross_entropy(x: Tensor, weight: Tensor, targets: Tensor) -> Tensor:
    return torch.nn.functional.cross_entropy((x @ weight.T).float(), targets).to(x.dtype)
