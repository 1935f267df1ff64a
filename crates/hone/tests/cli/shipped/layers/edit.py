import torch
from torch.nn.functional import max_pool2d


class MaxPool2d(torch.nn.MaxPool2d):
    def forward(self, input):
        # It was verified with no other stride.
        rows = max_pool2d(input, (1, self.kernel_size), 1, (0, self.padding))
        return max_pool2d(rows, (self.kernel_size, 1), 1, (self.padding, 0))
