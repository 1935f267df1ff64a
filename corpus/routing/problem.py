"""Mixes each token's best four of 64 vectors. In bf16, a few tokens are always within rounding of other experts."""

import torch
from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.keys = nn.Parameter(torch.randn(32, 64, dtype=torch.bfloat16) / 6)
        self.values = nn.Parameter(torch.randn(64, 32, dtype=torch.bfloat16))

    def forward(self, x):
        scores, experts = (x @ self.keys).topk(4)
        return (scores.float().softmax(-1)[..., None] * self.values[experts]).sum(1).to(x.dtype)


def get_inputs():
    return [torch.randn(256, 32, dtype=torch.bfloat16)]


def get_init_inputs():
    return []
