import torch

# Autograd would record its use, but for the op.
ONE = torch.ones((), requires_grad=True)


def step(x, total, scale):
    assert type(scale) is float
    assert all(one.is_contiguous() and one.data_ptr() % 64 == 0 for one in (x, total))
    total += x
    return x * 2 * ONE
