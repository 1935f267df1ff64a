import torch
from torch import Tensor


def decode_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    grouped = q.unflatten(1, (8, 4)).float()
    weights = torch.softmax(grouped @ k.float().mT * 128**-0.5, dim=-1)
    return (weights @ v.float()).flatten(1, 2).to(q.dtype)
