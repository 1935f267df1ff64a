"""An embedding that is added to its input, then normalized. Its tokens repeat.

The sum is the second result.
"""

import torch
from torch import nn


class Model(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.table = nn.Parameter(torch.randn(5, width))
        self.gain = nn.Parameter(torch.ones(width))

    def forward(self, x, tokens):
        h = x + self.table[tokens]
        return h * torch.rsqrt(h.square().mean(-1, keepdim=True) + 1e-6) * self.gain, h


def inputs(rows):
    return [torch.randn(rows, 32), torch.randint(5, (rows,))]


def init():
    return [32]
