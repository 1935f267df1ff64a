import torch
from net.model import Attention

layers = [Attention(0.25), Attention(0.25), Attention(0.5)]
cache = torch.randn(32, 16)
for layer in layers:
    layer(torch.randn(4, 16), cache)
