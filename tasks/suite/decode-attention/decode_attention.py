import torch
from torch import Tensor


def decode_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    grouped = q.unflatten(1, (8, 4)).float()
    weights = torch.softmax(grouped @ k.float().mT * 128**-0.5, dim=-1)
    return (weights @ v.float()).flatten(1, 2).to(q.dtype)


def sdpa(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return torch.nn.functional.scaled_dot_product_attention(q[:, :, None], k, v, enable_gqa=True)[:, :, 0]
