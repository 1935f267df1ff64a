import torch
from torch import Tensor


def long_softmax(x: Tensor) -> Tensor:
    return torch.softmax(x, dim=-1)
