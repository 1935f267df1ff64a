import torch


def inputs(n):
    return [torch.rand(1, n, 4, 4)]


def init(n):
    return [n]
