import torch
from problem import Model


class ModelNew(Model):
    def forward(self, x):
        scores = (x @ self.keys).float()
        experts = scores.argsort(dim=-1, descending=True, stable=True)[:, :4]
        taken = torch.zeros_like(scores, dtype=torch.bool).scatter(1, experts, True)
        gates = scores.masked_fill(~taken, -torch.inf).softmax(-1)
        return (gates @ self.values.float()).to(x.dtype)
