import torch
from torch import nn


class Model(nn.Module):
    def __init__(self, width, scale=2.0):
        super().__init__()
        self.gate = nn.Linear(width, 8, bias=False)
        self.up = nn.Linear(width, 8, bias=False)
        self.norm = nn.LayerNorm(8)
        self.scale = scale / width

    def forward(self, x):
        y = [self.gate(x) * self.up(x) for _ in range(50)][-1]
        return self.norm(y) * self.scale


def get_inputs():
    return [torch.randn(4, 16)]


def get_init_inputs():
    return [16]
