import torch
from torch import Tensor


def rmsnorm(x: Tensor, gain: Tensor) -> Tensor:
    wide = x.float()
    unit = wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + 1e-6)
    return gain * unit.to(x.dtype)
