import torch
from torch import Tensor


def inputs(tokens: int, width: int) -> list[Tensor]:
    return [torch.randn(tokens, width).bfloat16(), torch.randn(tokens, width).bfloat16()]
