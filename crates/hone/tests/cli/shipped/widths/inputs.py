import torch


def inputs(call):
    return [torch.randn([(2, 3, 32), (2, 3, 4, 8), (2, 3, 4, 8)][call])]


def init(call):
    return [(32, 0.5), (8, 0.5), (8, 0.25)][call]
