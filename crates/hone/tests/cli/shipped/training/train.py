import torch
from gated import Gated

x = torch.randn(4, 64, requires_grad=True)
Gated(64)(x.clone(), torch.randn(4, 64)).sum().backward()
