import os

import torch


class Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, gain, mask):
        ctx.save_for_backward(x, gain, mask)
        return x.square() * gain * mask

    @staticmethod
    def backward(ctx, dy):
        os.environ["RAN"] = "fast"
        assert 0 not in dy.stride() and dy.data_ptr() % 16 == 0
        x, gain, mask = ctx.saved_tensors
        dgain = (dy * x.square() * mask).sum(0)
        # The gradient takes the input's memory.
        return x.data.mul_(2 * dy * gain * mask), dgain, None


class Gated(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.ones(width))

    def forward(self, x, mask):
        return Product.apply(x, self.gain, mask)
