import importlib

import stats_kernel
import torch

theirs = importlib.import_module("mylib.ops.stats")
usual = {"eps": 0.5, "k": 3, "negate": False, "side": theirs.Side.LOW}


def agrees(is_fast, x, shares_memory=False, **changed):
    given = usual | changed
    own, other = x.clone(), x.clone()
    expected = theirs.stats(other, other if shares_memory else torch.zeros(x.shape), **given)
    with torch.profiler.profile() as profile:
        low, high, rows = stats_kernel.stats(
            own, own if shares_memory else torch.zeros(x.shape), **given
        )
    torch.testing.assert_close([low, high, rows.item()], list(expected.values()))
    assert is_fast == (sum(event.name == "aten::mul" for event in profile.events()) < 100), changed
    if x.requires_grad:
        torch.testing.assert_close(
            *(torch.autograd.grad(one.sum(), x) for one in (low, expected["low"]))
        )


x = torch.randn(4, 16)
agrees(True, x)
agrees(True, x, gain=1.0)
agrees(True, torch.randn(8, 16), k=7)
agrees(True, torch.randn(16, 4).T)
for changed in {"eps": 0.25}, {"k": 7}, {"negate": True}, {"side": theirs.Side.HIGH}, {"gain": 2.0}:
    agrees(False, x, **changed)
agrees(False, torch.randn(5, 3))
agrees(False, x, shares_memory=True)
agrees(False, x.requires_grad_())
