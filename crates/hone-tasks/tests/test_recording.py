"""Recorded calls, and the `inputs.py` that makes them again."""

import math
import runpy
from pathlib import Path
from typing import Any

import torch
from hone_tasks.recording import Recorder


def record(folder: Path, calls: list[dict[str, Any]]) -> tuple[Any, list[Any]]:
    """The summary, and the replayed arguments of each workload."""
    kernel = folder / "kernel.py"
    kernel.touch()
    recorder = Recorder(kernel)
    for arguments in calls:
        on_return = recorder.note_call(list(arguments.items()), {})
        assert on_return is not None
        on_return(None)
    summary = recorder.summary()
    (folder / "recorded.json").write_text(summary["values"])
    (folder / "inputs.py").write_text(summary["inputs"])
    inputs = runpy.run_path(str(folder / "inputs.py"))["inputs"]
    return summary, [inputs(index) for index in range(len(summary["workloads"]))]


def test_floats_are_drawn_anew_around_masks_and_indices(tmp_path: Path) -> None:
    torch.manual_seed(0)
    scores = torch.randn(8, 8).masked_fill(torch.ones(8, 8).triu(1).bool(), -math.inf).t()
    indices = torch.tensor([3, 0, -1, -1])
    _, [(new_scores, new_indices)] = record(tmp_path, [{"scores": scores, "indices": indices}])
    assert torch.equal(new_scores.isinf(), scores.isinf())
    assert not torch.equal(new_scores, scores)
    assert new_scores.stride() == scores.stride()
    assert torch.equal(new_indices, indices)


def test_many_shapes_become_few_workloads_that_keep_a_rare_nan(tmp_path: Path) -> None:
    torch.manual_seed(0)
    calls = [{"x": torch.randn(length)} for length in range(100, 200)]
    calls[3]["x"][5] = math.nan
    summary, replayed = record(tmp_path, calls)
    assert len(replayed) <= 8
    assert sum(workload["weight"] for workload in summary["workloads"]) == 100
    assert any(x.isnan().any() for (x,) in replayed)
