import torch
from torch import nn


class ModelNew(nn.Module):
    def forward(self, image, lengths, total):
        first, last = image[..., 0] + 1, image[..., -1] + 1
        doubled = (image + image).contiguous(memory_format=torch.channels_last)
        return {"first": first, "last": last}, max(lengths.tolist()), total.add_(1), doubled
