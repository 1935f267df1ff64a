import time

import torch
from layers import halves


class Block(torch.nn.Module):
    gain = 1.0

    def __init__(self, shift=1.0):
        super().__init__()
        self.linear = torch.nn.Linear(16, 16)
        self.shift = shift

    def forward(self, x):
        if not torch.compiler.is_compiling():
            time.sleep(0.002)
        return self.gain * self.linear(x) + self.shift


if __name__ == "__main__":
    block = Block()
    with torch.no_grad():
        for _ in range(3):
            halves(block(torch.randn(4, 16)))
