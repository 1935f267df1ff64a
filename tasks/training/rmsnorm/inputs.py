import torch
from torch import Tensor


def inputs(tokens: int, width: int) -> list[Tensor]:
    return [torch.randn(tokens, width).bfloat16(), (1 + torch.randn(width) / 4).bfloat16()]
