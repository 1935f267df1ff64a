"""The patched module is changed between calls, deep inside."""

from unittest import mock

import torch
from net import Model


def is_fast(model):
    x = torch.rand(1, 2, 4, 4)
    with mock.patch("time.sleep") as sleep:
        torch.testing.assert_close(model(x), model.tail(model.conv(x)))
    return not sleep.called


torch.set_grad_enabled(False)
model = Model(2)
assert is_fast(model) and is_fast(Model(2))
model.tail[0].bias = torch.nn.Parameter(torch.full((2,), 9.0))
assert is_fast(model)
for stride, expected in ((2, 1), False), ((1,), False), ((1, 1), True):
    model.conv.stride = stride
    assert is_fast(model) == expected
with model.tail[1].register_forward_hook(lambda _module, _args, result: -result):
    assert not is_fast(model)
assert is_fast(model)
model.tail[1] = torch.nn.Tanh()
assert not is_fast(model)
