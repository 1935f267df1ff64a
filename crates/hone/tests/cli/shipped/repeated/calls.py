"""Each call differs in one way from one that the package has already found a route for."""

import unittest
from unittest import mock

import step_kernel
import torch
from step_kernel import step
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._python_dispatch import TorchDispatchMode

OP = torch.ops.step_kernel.step.default
raises = unittest.TestCase().assertRaises


def new(count=1024):
    return torch.rand(count)


def route(x=None, total=None, scale=2.0, function=step, **settings):
    """What runs, and whether it runs through the op. It is the same when it is remembered."""
    x = new() if x is None else x
    total = new(len(x)) if total is None else total
    variant = step_kernel._kernel.variants[0]
    routes = set()
    for _ in range(2):
        expected = (x * scale + settings.get("shift", 0), total + x)
        version = None if total.is_inference() else total._version
        with mock.patch("time.sleep") as sleep, mock.patch.object(variant, "op", wraps=OP) as op:
            y = function(x, total, scale, **settings)
        torch.testing.assert_close((y, total), expected)
        assert y.requires_grad == expected[0].requires_grad
        assert version is None or total._version > version
        routes.add(("baseline" if sleep.called else "kernel") + (" in the op" if op.called else ""))
    (only,) = routes
    return only


class Weight(torch.nn.Parameter):
    pass


class Subclass(torch.Tensor):
    pass


class Watching(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        return function(*args, **kwargs or {})


class Model(torch.nn.Module):
    def forward(self, x, total):
        return step(x, total, 2.0)


assert route() == "kernel"
assert route(scale=2) == route(shift=0) == route(Weight(new(), False)) == "kernel"
assert route(function=step_kernel.baseline) == "baseline"

# These are copied.
assert route(new(2048)[::2]) == route(new(1025)[1:]) == "kernel"
assert route(total=new(2048)[::2]) == route(total=new(1025)[1:]) == "kernel"

assert route(new(512)) == route(scale=3.0) == route(shift=1) == route(shift=0.0) == "baseline"
memory = new(2048)
assert route(memory[:1024], memory[1024:]) == "kernel"
with mock.patch("time.sleep") as sleep:
    step(memory[:1024], memory[1008:2032], 2.0)
    assert sleep.called
assert route(memory[:1024], memory[1024:]) == "kernel"
for wrong in new().double(), new().to("meta"), new().to_sparse():
    raises(ValueError, step, wrong, new(), 2.0)
with torch.autocast("cpu"):
    assert route() == "baseline"

# A setting is the one that is passed now, and not an equal one or a tensor of an earlier call.
for shift in torch.ones(1024), torch.zeros(1024):
    assert route(shift=shift) == "baseline"
for zero, is_negative in (0.0, False), (-0.0, True):
    assert step(-torch.zeros(1024), new(), 3.0, shift=zero).signbit().all() == is_negative

needy = new().requires_grad_()
with torch.no_grad():
    assert route(needy) == "kernel"
assert route(needy) == "baseline"
with torch.inference_mode():
    assert route() == "kernel"

for watcher in (
    Watching(),
    torch.device("cpu"),
    torch.profiler.profile(),
    torch.autograd.forward_ad.dual_level(),
):
    with watcher:
        assert route() == "kernel in the op", watcher
for lazy in torch._neg_view(new()), torch._efficientzerotensor(1024), new().as_subclass(Subclass):
    assert route(lazy) == "kernel in the op"
with FakeTensorMode():
    assert step(new(), new(), 2.0).shape == (1024,)

graphs = [
    make_fx(Model())(new(), new()).graph,
    torch.export.export(Model(), (new(), new()), strict=False).graph,
    torch.jit.trace(Model(), (new(), new())).graph,
]


def keeping(module, _):
    graphs.append(module.graph)
    return module


torch.compile(Model(), fullgraph=True, backend=keeping)(new(), new())
assert ["step_kernel" in str(graph) for graph in graphs] == [True] * 4
assert route() == "kernel"
