import torch


class Norm(torch.nn.Module):
    def __init__(self, width, eps):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(width))
        self.eps = eps

    def forward(self, x):
        scale = [(x.square().mean(-1, keepdim=True) + self.eps).rsqrt() for _ in range(30)][-1]
        return x * scale * self.weight
