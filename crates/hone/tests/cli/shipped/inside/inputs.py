import torch
from mylib.ops.stats import Side


def inputs(rows, k):
    return [torch.randn(rows, 16), torch.randn(rows, 16), 0.5, k, False, Side.LOW]
