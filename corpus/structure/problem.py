"""Returns more than tensors: a dict, a Python number, an argument that it has updated, and channels-last memory."""

import torch
from torch import nn


class Model(nn.Module):
    def forward(self, image, lengths, total):
        total += 1
        ends = {"first": image[..., 0] + 1, "last": image[..., -1] + 1}
        doubled = (2 * image).contiguous(memory_format=torch.channels_last)
        return ends, int(lengths.max()), total, doubled


def get_inputs():
    return [torch.randn(2, 4, 8, 8), torch.randperm(16), torch.randn(16)]


def get_init_inputs():
    return []
