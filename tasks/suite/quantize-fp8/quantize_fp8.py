import torch
from torch import Tensor


def quantize_fp8(x: Tensor) -> tuple[Tensor, Tensor]:
    scale = x.float().abs().amax(-1, keepdim=True).clamp(min=1e-10) / 448
    return (x.float() / scale).clamp(-448, 448).to(torch.float8_e4m3fn), scale
