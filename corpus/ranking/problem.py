"""The top six of short bf16 rows, which often tie, with what another tensor holds there; and a stable order."""

import torch
from torch import nn


class Model(nn.Module):
    def forward(self, scores, payload):
        best = scores.topk(6)
        return (
            best.values,
            best.indices,
            payload.gather(1, best.indices),
            scores.argsort(stable=True),
        )


def get_inputs():
    return [torch.randn(64, 48, dtype=torch.bfloat16), torch.randn(64, 48, dtype=torch.bfloat16)]


def get_init_inputs():
    return []
