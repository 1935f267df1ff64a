import torch
from torch import Tensor


def layernorm(x: Tensor, gain: Tensor, bias: Tensor, eps: float) -> Tensor:
    return torch.nn.functional.layer_norm(x, x.shape[-1:], gain, bias, eps)
