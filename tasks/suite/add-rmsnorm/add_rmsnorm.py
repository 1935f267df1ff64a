import torch
from torch import Tensor


def add_rmsnorm(x: Tensor, residual: Tensor, gain: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    total = x.float() + residual.float()
    y = total * torch.rsqrt(total.square().mean(-1, keepdim=True) + eps) * gain.float()
    return y.to(x.dtype), total.to(x.dtype)
