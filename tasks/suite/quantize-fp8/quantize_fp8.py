import torch
from torch import Tensor


def quantize_fp8(x: Tensor) -> tuple[Tensor, Tensor]:
    top = x.float().abs().amax(-1, keepdim=True).clamp(min=1e-10)
    # No product needs a clamp, since all up to 464 round to 448.
    return (x.float() * (448 / top)).to(torch.float8_e4m3fn), top / 448
