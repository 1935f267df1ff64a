import torch
from torch import nn


class ModelNew(nn.Module):
    def __init__(self, width):
        super().__init__()
        parts = [nn.Linear(width, width, bias=False).weight for _ in range(2)]
        self.projections = nn.Parameter(torch.cat(parts).T.contiguous())
        self.affine = nn.Parameter(torch.stack([torch.ones(width), torch.zeros(width)]))
        self.gain = nn.Parameter(torch.ones(width))

    def forward(self, x):
        x = nn.functional.layer_norm(x, x.shape[-1:], self.affine[0], self.affine[1])
        left, right = (x @ self.projections).chunk(2, -1)
        return nn.functional.rms_norm(left * right, x.shape[-1:], self.gain, 1e-6)
