import time
from typing import NamedTuple

import torch


class Halves(NamedTuple):
    low: torch.Tensor
    high: torch.Tensor


def halves(x, scale=2.0):
    if not torch.compiler.is_compiling():
        time.sleep(0.002)
    return Halves(x[:, :8] * scale, x[:, 8:] * scale)
