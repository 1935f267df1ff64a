"""The watcher of `hone compare PACKAGE -- COMMAND`, on the real torch."""

import json
import os
import shutil
import struct
import subprocess
import sys
from pathlib import Path
from typing import Any

WATCHER = Path(__file__).parents[2] / "python/steps.py"


def watch(folder: Path, script: str, window: dict[str, int] | None = None) -> Any:
    shutil.copy(WATCHER, folder / "sitecustomize.py")
    settings = {
        "module": "fast",
        "only": [],
        "is_check": window is None,
        "window": window,
        "records": str(folder),
    }
    environment = {**os.environ, "PYTHONPATH": str(folder), "HONE_COMPARE": json.dumps(settings)}
    with subprocess.Popen([sys.executable, "-c", script], env=environment) as child:
        assert child.wait() == 0
    return json.loads((folder / f"{child.pid}.json").read_text(encoding="utf-8"))


def values(output: Any) -> list[float]:
    (tensor,) = output["tensors"]
    return [struct.unpack("d", struct.pack("q", bits))[0] for bits in tensor["bits"]]


def test_only_outermost_calls_are_steps_and_compiling_is_not_disturbed(tmp_path: Path) -> None:
    script = """
import torch
assert torch.initial_seed() == 0
model = torch.nn.Sequential(torch.nn.Linear(2, 1, bias=False), torch.nn.Identity())
torch.nn.init.ones_(model[0].weight)
x = torch.tensor([3.0, 4.0])
model(x).sum().backward()
graphs = []
def backend(graph, inputs):
    graphs.append(graph)
    return graph
whole = torch.compile(lambda x: {"y": 2 * model(x), "index": x.argmax()}, backend=backend, fullgraph=True)
whole(x)
whole(x)
assert len(graphs) == 1
torch.nn.Embedding(3, 1).bfloat16()(torch.tensor([1]))
"""
    record = watch(tmp_path, script)
    assert record["steps"] == 5
    assert record["last_compiled"] == 2
    outputs = record["outputs"]
    assert [values(output) for output in outputs[:4]] == [[7.0], [3.0, 4.0], [14.0], [14.0]]
    assert record["precision"] == "bfloat16"


def test_later_steps_are_sampled_rarely_and_remember_every_token(tmp_path: Path) -> None:
    script = """
import torch
model = torch.nn.Embedding(2, 1)
for step in range(40):
    model(torch.tensor([int(step == FLIPPED)] * (2 if step == 35 else 1)))
for step in range(5):
    model(torch.zeros(3 + step, dtype=int)).sum().backward()
"""
    plain = watch(tmp_path, script.replace("FLIPPED", "-1"))["outputs"]
    flipped = watch(tmp_path, script.replace("FLIPPED", "20"))["outputs"]
    assert [output["step"] for output in plain] == [*range(17), 32, 35, *range(40, 46)]
    assert plain[16]["inputs"] == flipped[16]["inputs"]
    assert plain[17]["inputs"] != flipped[17]["inputs"]


def test_only_the_window_is_timed(tmp_path: Path) -> None:
    script = """
import time, torch
now = 0
time.perf_counter = lambda: now
class Takes(torch.nn.Module):
    def forward(self, seconds):
        global now
        now += seconds
for seconds in 1000, 1, 2, 4000:
    Takes()(seconds)
    now += 10
"""
    assert watch(tmp_path, script, {"first": 1, "last": 2})["seconds"] == 13
