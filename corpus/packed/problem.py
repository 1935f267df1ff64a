"""Two projections and two norms, whose weights a kernel may pack, rename or fold as it is built."""

import torch
from torch import nn


class Model(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.left = nn.Linear(width, width, bias=False)
        self.right = nn.Linear(width, width, bias=False)
        self.before = nn.LayerNorm(width)
        self.after = nn.RMSNorm(width, eps=1e-6)

    def forward(self, x):
        x = self.before(x)
        return self.after(self.left(x) * self.right(x))


def get_inputs():
    return [torch.randn(16, 32)]


def get_init_inputs():
    return [32]
