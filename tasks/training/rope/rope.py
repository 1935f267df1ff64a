import torch
from torch import Tensor


def rotated(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = x.chunk(2, dim=-1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], dim=-1)


def rope(q: Tensor, k: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, Tensor]:
    """`q` and `k` are [tokens, heads, 128], and the angles [tokens, 64]."""
    return rotated(q, cos[:, None], sin[:, None]), rotated(k, cos[:, None], sin[:, None])
