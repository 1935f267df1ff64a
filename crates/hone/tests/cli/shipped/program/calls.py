import copy
import functools
import sys
from pathlib import Path

import fast
import pytest
import torch
from layers import Halves, halves
from serve import Block

own_forward = Block.forward
# Any global that names the function itself is swapped.
own_halves = functools.partial(halves)
model = torch.nn.Sequential(Block(), Block())
block = model[0]
x = torch.randn(4, 16)
state = copy.deepcopy(model.state_dict())
random_state = torch.get_rng_state()
applied = fast.apply(model)


def takes(path, region, call, expected):
    before = applied.counts()[region]
    torch.testing.assert_close(call(), expected)
    after = applied.counts()[region]
    assert [name for name in after if after[name] > before[name]] == [path], applied.reasons()


def block_takes(path, x, module=block):
    takes(path, "Block", lambda: module(x), own_forward(module, x))


with torch.no_grad():
    block_takes("fast", x)
    assert torch.equal(torch.get_rng_state(), random_state)
    block_takes("fast", x, model[1])
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
    block.linear.weight.mul_(2)
    block_takes("fast", x)

    block_takes("fallback", x[:3])
    block_takes("fallback", x.T.contiguous().T)
    with torch.autocast("cpu"):
        block_takes("fallback", x)
    block.shift = 3.0
    block_takes("fallback", x)
    assert "`shift`" in applied.reasons()["Block"]
    block.shift = 1.0
    block.gain = 2.0
    block_takes("fallback", x)
    del block.gain
    with block.linear.register_forward_hook(lambda *call: -call[2]):
        block_takes("fallback", x)
    before = applied.counts()
    Block()(x)
    assert applied.counts() == before

    # Before any eager call, and so before the kernel is loaded or its result's form is known.
    compiled = torch.compile(lambda x: halves(x).high, backend="aot_eager", fullgraph=True)
    takes("fast", "halves", lambda: compiled(x), own_halves(x).high)
    takes("fallback", "halves", lambda: halves(x), own_halves(x))
    takes("fast", "halves", lambda: halves(scale=2.0, x=x), own_halves(x))
    assert type(halves(x)) is Halves
    takes("fallback", "halves", lambda: halves(x, 3.0), own_halves(x, 3.0))

    compiled = torch.compile(block, backend="aot_eager", fullgraph=True)
    takes("fast", "Block", lambda: compiled(x), own_forward(block, x))
    with block.linear.register_forward_hook(lambda *call: -call[2]):
        takes("fallback", "Block", lambda: compiled(x), own_forward(block, x))
    block.shift = 3.0
    takes("fallback", "Block", lambda: compiled(x), own_forward(block, x))
    block.shift = 1.0

block_takes("fallback", x)
block(x).sum().backward()
assert block.linear.weight.grad is not None

applied.undo()
assert Block.forward is own_forward and halves is own_halves.func
assert not [name for name in vars(block) if "fast" in name]
with pytest.raises(ValueError, match="no region `Blok`"):
    fast.apply(only=["Blok"])

# An edit elsewhere in the file is harmless, and one to the region is not.
source = Path("layers.py").read_text()
edits = [
    (source + "\nimport os\n", True),
    (source.replace("8", "4"), False),
    (source + "\nhalves.__defaults__ = (3.0,)\n", False),
]
for edited, is_swapped in edits:
    Path("layers.py").write_text(edited)
    del sys.modules["layers"]
    with fast.apply(only=["halves"]) as applied:
        assert hasattr(__import__("layers").halves, "__wrapped__") == is_swapped
        assert list(applied.counts()) == ["halves"]
