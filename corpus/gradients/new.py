import torch
from torch import nn


class Fused(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, tokens, table, gain):
        h = x + table[tokens]
        scale = torch.rsqrt(h.square().mean(-1, keepdim=True) + 1e-6)
        ctx.save_for_backward(x, tokens, table, gain, scale)
        return h * scale * gain, h

    @staticmethod
    def backward(ctx, dy, dh):
        x, tokens, table, gain, scale = ctx.saved_tensors
        dy = dy.contiguous()
        unit = (x + table[tokens]) * scale
        pulled = dy * gain
        dx = (pulled - unit * (pulled * unit).mean(-1, keepdim=True)) * scale + dh
        dtable = torch.zeros_like(table).index_add_(0, tokens, dx)
        dgain = (dy * unit).sum(0)
        return dx, None, dtable, dgain


class Model(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.table = nn.Parameter(torch.randn(5, width))
        self.gain = nn.Parameter(torch.ones(width))

    def forward(self, x, tokens):
        return Fused.apply(x, tokens, self.table, self.gain)
