import time

import torch


class Model(torch.nn.Module):
    def __init__(self, n):
        super().__init__()
        self.conv = torch.nn.Conv2d(n, n, 3)
        self.tail = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.ReLU())

    def forward(self, x):
        time.sleep(0.002)
        return self.tail(self.conv(x))
