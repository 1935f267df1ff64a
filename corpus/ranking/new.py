from torch import nn


class ModelNew(nn.Module):
    def forward(self, scores, payload):
        order = scores.argsort(stable=True)
        indices = order[:, -6:].flip(1)
        return scores.gather(1, indices), indices, payload.gather(1, indices), order
