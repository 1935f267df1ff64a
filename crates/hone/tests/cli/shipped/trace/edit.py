import torch

CALLS = []


def run(x, eps, y):
    CALLS[:] = [len(x)]
    torch.add(x, 0.5, out=y)
