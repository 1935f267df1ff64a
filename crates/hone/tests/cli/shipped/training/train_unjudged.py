import torch
from unjudged import lookup, penalized

x = torch.randn(8, 64, requires_grad=True)
lookup(torch.arange(4), x).sum().backward()
torch.autograd.grad(penalized(x).sum(), x, create_graph=True)
