import functools
import os
import unittest

import gated_kernel
import test_gradients
import torch
from gated import Gated
from torch.utils.checkpoint import checkpoint

module = Gated(64)
gain = torch.nn.init.normal_(module.gain)


def packaged(x, mask):
    return gated_kernel.gated(x, mask, gain)


def is_fast(function, rows=4, trains_mask=False):
    """Checks the gradients, and says which backward pass gave them."""
    os.environ["RAN"] = "slow"
    x = torch.randn(rows, 64, requires_grad=True)
    mask = torch.randn(rows, 64, requires_grad=trains_mask)
    upstream = torch.randn(64, rows).T
    leaves = [x, gain, mask] if trains_mask else [x, gain]
    expected = torch.autograd.grad(x.square() * gain * mask, leaves, upstream)
    actual = torch.autograd.grad(function(x.clone(), mask), leaves, upstream)
    torch.testing.assert_close(actual, expected)
    return os.environ["RAN"] == "fast"


for function in module, packaged:
    assert is_fast(function) and is_fast(function)
    assert not is_fast(function, rows=3) and not is_fast(function, trains_mask=True)
    assert is_fast(functools.partial(checkpoint, function, use_reentrant=False))
    with torch.autocast("cpu"):
        assert not is_fast(function)
    x = torch.randn(4, 64, requires_grad=True)
    # These give an expanded upstream gradient, and an unaligned one.
    function(x.clone(), torch.ones(4, 64)).sum().backward()
    torch.cat([torch.ones(1), function(x.clone(), torch.ones(4, 64)).flatten()]).norm().backward()
    with unittest.TestCase().assertRaisesRegex(RuntimeError, "only the first derivatives"):
        torch.autograd.grad(function(x, torch.ones(4, 64)).sum(), x, create_graph=True)

assert is_fast(torch.compile(packaged, fullgraph=True, backend="aot_eager"))
op = torch.ops.gated_kernel.gated.default
torch.library.opcheck(op, (x, torch.randn(4, 64), gain))
test_gradients.Gradients().test_eagerly()
