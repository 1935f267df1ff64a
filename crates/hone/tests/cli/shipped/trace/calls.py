import json
from pathlib import Path

import torch

solution = {}
exec(json.loads(Path("solution.json").read_text())["sources"][0]["content"], solution)  # noqa: S102
for x, eps, is_fast in [
    (torch.randn(16), 0.5, True),
    (torch.randn(32), 0.5, True),
    (torch.randn(32), 0.25, False),
    (torch.randn(128), 0.5, False),
    (torch.randn(32)[::2], 0.5, False),
    (torch.randn(17)[1:], 0.5, False),
]:
    y = torch.empty(x.shape)
    solution["CALLS"].clear()
    solution["run"](x, eps=eps, y=y)
    torch.testing.assert_close(y, x + eps)
    assert bool(solution["CALLS"]) == is_fast, (x.shape, eps)
