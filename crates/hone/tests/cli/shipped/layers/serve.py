import torch

pools = [torch.nn.MaxPool2d(size, stride=1, padding=size // 2) for size in (21, 31)]
for batch in (1, 4):
    for pool in pools:
        pool(torch.randn(batch, 1, 32, 32))
