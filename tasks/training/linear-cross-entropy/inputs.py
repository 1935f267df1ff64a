import torch
from torch import Tensor


def inputs(tokens: int, width: int, vocabulary: int) -> list[Tensor]:
    x = torch.randn(tokens, width).bfloat16()
    weight = (torch.randn(vocabulary, width) / width**0.5).bfloat16()
    targets = torch.randint(vocabulary, (tokens,))
    # Padding takes no part in the loss.
    targets[7::8] = -100
    return [x, weight, targets]
