import torch

from .registry import FUNCTIONS, register


@register
def attend(layer, query, cache, **kwargs):
    if hasattr(layer, "window"):
        cache = cache[-layer.window :]
    scores = torch.stack([(query * key).sum(-1) for key in cache], -1)
    return (scores * layer.scale).softmax(-1) @ cache, None


class Attention(torch.nn.Module):
    def __init__(self, scale):
        super().__init__()
        self.scale = scale

    def forward(self, query, cache):
        return FUNCTIONS["plain"](self, query, cache, use_cache=True)[0]
