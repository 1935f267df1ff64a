import fast

# Before torch is imported, as from a `sitecustomize.py`.
applied = fast.apply()

import torch


def takes(path, pool, batch, call=None):
    x = torch.randn(batch, 1, 32, 32)
    expected = torch.nn.functional.max_pool2d(x, pool.kernel_size, pool.stride, pool.padding)
    before = applied.counts()["MaxPool2d"]
    assert torch.equal((call or pool)(x), expected)
    after = applied.counts()["MaxPool2d"]
    assert [name for name in after if after[name] > before[name]] == path, applied.reasons()


class Own(torch.nn.MaxPool2d):
    pass


for size in (21, 31):
    pool = torch.nn.MaxPool2d(size, stride=1, padding=size // 2)
    takes(["fast"], pool, 3)
    takes(["fallback"], pool, 5)
takes(["fast"], pool, 2, torch.compile(torch.nn.Sequential(pool), backend="eager", fullgraph=True))
takes(["fallback"], torch.nn.MaxPool2d(21, stride=2, padding=10), 1)
takes([], Own(21, stride=1, padding=10), 1)
applied.undo()
assert not hasattr(torch.nn.MaxPool2d.forward, "__wrapped__")
