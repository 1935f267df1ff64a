import torch
from torch import Tensor


def inputs(tokens: int, heads: int) -> list[Tensor]:
    q = torch.randn(tokens, heads, 128)
    k = torch.randn(tokens, heads // 4, 128)
    angles = torch.outer(torch.arange(tokens), 500000 ** (-torch.arange(64) / 64))
    return [tensor.bfloat16() for tensor in (q, k, angles.cos(), angles.sin())]
