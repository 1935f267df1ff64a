"""Run with `apply`, or else with the patch."""

import contextlib
import sys

import torch
from net import model

query, cache = torch.randn(4, 16), torch.randn(32, 16)


def takes_the_kernel(layer, call=None):
    kept = cache[-getattr(layer, "window", 32) :]
    expected = (query @ kept.T * layer.scale).softmax(-1) @ kept
    with torch.profiler.profile() as profile:
        torch.testing.assert_close((layer if call is None else call)(query, cache), expected)
    return not any(event.name == "aten::stack" for event in profile.events())


def with_attributes(**attributes):
    layer = model.Attention(0.25)
    vars(layer).update(attributes)
    return layer


is_applied = sys.argv[1] == "apply"
layer = model.Attention(0.25)
with __import__("fast").apply(layer) if is_applied else contextlib.nullcontext():
    for scale in (0.25, 0.5):
        # The first call learns the form of the result.
        takes_the_kernel(model.Attention(scale))
        assert takes_the_kernel(model.Attention(scale))
    assert takes_the_kernel(with_attributes(doubles=True))
    assert not takes_the_kernel(with_attributes(scale=0.125))
    assert not takes_the_kernel(with_attributes(window=8))
    if is_applied:
        compiled = torch.compile(layer, backend="aot_eager", fullgraph=True)
        compiled(query, cache)
        assert takes_the_kernel(layer, compiled)
        layer.window = 8
        assert not takes_the_kernel(layer, compiled)
if is_applied:
    assert not hasattr(model.FUNCTIONS["plain"], "__wrapped__")
