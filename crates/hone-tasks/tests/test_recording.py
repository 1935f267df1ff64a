"""Recorded calls, and the `inputs.py` that makes them again."""

import math
import runpy
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest
import torch
from hone_tasks.recording import Recorder


def recorder_in(folder: Path) -> Recorder:
    kernel = folder / "kernel.py"
    kernel.touch()
    return Recorder(kernel)


def call(recorder: Recorder, arguments: dict[str, Any]) -> None:
    on_return = recorder.note_call(list(arguments.items()), {})
    assert on_return is not None
    on_return(None)


def record(folder: Path, calls: list[dict[str, Any]]) -> tuple[Any, list[Any]]:
    """The summary, and the replayed arguments of each workload."""
    recorder = recorder_in(folder)
    for arguments in calls:
        call(recorder, arguments)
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


def activations(folder: Path, script: Callable[[Callable[..., None]], None]) -> list[int]:
    """The places of the tensors that `script` has just written when it calls its argument."""
    recorder = recorder_in(folder)
    script(lambda **arguments: call(recorder, arguments))
    places: list[int] = recorder.summary()["workloads"][0]["activations"]
    return places


def test_new_and_rewritten_tensors_are_activations_and_weights_and_caches_are_not(
    tmp_path: Path,
) -> None:
    def serve(kernel: Callable[..., None]) -> None:
        layers = [(torch.randn(8, 8), torch.randn(32, 8)) for _ in range(3)]
        static = torch.empty(8, 8)
        for step in range(3):
            for weight, cache in layers:
                cache[8 * step] = torch.randn(8)
                kernel(weight=weight, x=torch.randn(8, 8), cache=cache, static=static.normal_())

    assert activations(tmp_path, serve) == [1, 3]


def test_a_weight_that_is_used_once_is_no_activation(tmp_path: Path) -> None:
    def one_pass(kernel: Callable[..., None]) -> None:
        for weight in [torch.randn(8, 8) for _ in range(4)]:
            kernel(weight=weight, x=torch.randn(8, 8))

    assert activations(tmp_path, one_pass) == [1]


def test_a_loop_on_the_same_inputs_shows_no_activations(tmp_path: Path) -> None:
    def benchmark(kernel: Callable[..., None]) -> None:
        for size in (8, 16):
            x = torch.randn(size)
            for _ in range(10):
                kernel(x=x)

    assert activations(tmp_path, benchmark) == []


def test_calls_in_a_capture_are_counted_and_not_read(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    recorder = recorder_in(tmp_path)
    call(recorder, {"x": torch.randn(8)})
    assert not recorder.summary()["on_gpu"]
    with monkeypatch.context() as patch:
        patch.setattr(torch.Tensor, "is_cuda", True)
        patch.setattr(torch.cuda, "is_current_stream_capturing", lambda: True)
        assert recorder.note_call([("x", torch.randn(8))], {}) is None
    summary = recorder.summary()
    assert (summary["on_gpu"], summary["calls"], summary["captured_calls"]) == (True, 1, 1)


def test_each_shape_takes_one_extreme_of_magnitude_and_needs_no_second_workload(
    tmp_path: Path,
) -> None:
    torch.manual_seed(0)
    calls = [{"x": scale * torch.randn(rows, 64)} for rows in (64, 4) for scale in (0.01, 1, 1)]
    summary, replayed = record(tmp_path, calls)
    assert [workload["weight"] for workload in summary["workloads"]] == [3, 3]
    small, large = sorted(float(x.std()) for (x,) in replayed)
    assert small < 0.1 < large

    # With one shape, neither extreme may be lost.
    assert len(record(tmp_path, calls[:3])[1]) == 2


def test_sums_that_cancel_in_bf16_are_no_case_of_their_own(tmp_path: Path) -> None:
    torch.manual_seed(0)
    calls = [{"x": torch.randn(4, 2048).bfloat16()} for _ in range(2)]
    calls[1]["x"][0, :12] = 0
    assert len(record(tmp_path, calls)[1]) == 1


def test_extents_that_varied_together_are_one_size_with_a_range(tmp_path: Path) -> None:
    torch.manual_seed(0)
    calls = [
        {"x": torch.randn(n, 4, 16).transpose(0, 1), "cos": torch.randn(n, 16)} for n in (1, 24)
    ]
    summary, _ = record(tmp_path, calls)
    assert summary["ranges"] == [{"name": "x_dim1", "min": 1, "max": 24}]
    assert [workload["sizes"] for workload in summary["workloads"]] == [[1], [24]]

    x, cos = runpy.run_path(str(tmp_path / "inputs.py"))["inputs"](0, x_dim1=7)
    assert (x.shape, x.stride(), cos.shape) == ((4, 7, 16), (16, 64, 1), (7, 16))
    assert len(cos.unique(dim=0)) == 7


@pytest.mark.parametrize(
    "other",
    [
        lambda n: torch.randperm(n),
        lambda n: torch.randn(n + 1),
        lambda n: torch.randn(2 * n),
        lambda n: torch.randn(n).sort().values,
        lambda n: torch.randn(n, 8)[:, :4],
        lambda n: n,
        lambda n: n > 10,
        lambda n: torch.ones(n, n).tril().bool(),
        lambda n: torch.full((n, n), -torch.inf).triu(1),
        lambda n: torch.randn(max(n, 20), 16),
        lambda n: torch.randn(n, 16) if n > 10 else torch.randn(n, 2, 8),
        lambda n: [torch.randn(4, n), torch.randn(n)],
    ],
    ids=[
        *("indices", "one more", "twice", "sorted", "a slice", "a number", "a flag"),
        *("a mask", "an additive mask", "never fewer", "another rank", "a width"),
    ],
)
def test_no_range_is_given_where_another_size_might_be_invalid(
    tmp_path: Path, other: Callable[[int], Any]
) -> None:
    torch.manual_seed(0)
    calls = [{"x": torch.randn(n, 16), "other": other(n)} for n in (8, 24)]
    assert record(tmp_path, calls)[0]["ranges"] == []


def test_each_configuration_has_its_own_range_and_two_workloads_that_show_it(
    tmp_path: Path,
) -> None:
    torch.manual_seed(0)
    lengths = {"q": (1, 9, 24), "k": (1, 9, 24), "v": (1, 9, 16), "o": (1, 9, 16), "head": (1,)}
    calls = [
        {"x": torch.randn(n, 64 << 5 * (place % 2)), "name": name}
        for place, (name, own) in enumerate(lengths.items())
        for n in own
    ]
    summary, _ = record(tmp_path, calls)
    ranges = {size["name"]: size["max"] for size in summary["ranges"]}
    assert ranges == {"x_dim0": 24, "x_dim0_2": 24, "x_dim0_3": 16, "x_dim0_4": 16}
    rows = [workload["sizes"] for workload in summary["workloads"]]
    assert all(row.count(None) >= 3 for row in rows)
    assert all(len(set(column) - {None}) >= 2 for column in zip(*rows, strict=True))

    inputs = runpy.run_path(str(tmp_path / "inputs.py"))["inputs"]
    of_k = next(call for call, row in enumerate(rows) if row[1])
    assert inputs(of_k, x_dim0_2=7)[0].shape == (7, 2048)


def test_calls_that_differ_in_which_arguments_are_one_tensor_get_no_range(tmp_path: Path) -> None:
    torch.manual_seed(0)
    shared = torch.randn(24, 16)
    calls = [{"x": torch.randn(8, 16), "y": torch.randn(8, 16)}, {"x": shared, "y": shared}]
    assert record(tmp_path, calls)[0]["ranges"] == []


def causal(size):
    return torch.ones(size, size).tril().bool()


@pytest.mark.parametrize(
    ("name", "mask"),
    [
        ("keep", causal(16)),
        ("keep", causal(16).expand(3, 16, 16)),
        ("keep", (torch.arange(64) < 9)[:, None]),
        ("bias", torch.where(causal(16), 0, torch.finfo(torch.bfloat16).min).bfloat16()),
        ("attention_mask", causal(16).long()),
    ],
)
def test_a_mask_is_also_replayed_with_its_elements_in_other_places(tmp_path, name, mask):
    torch.manual_seed(0)
    cache = torch.cat([torch.randn(4, 8), torch.zeros(12, 8)])
    _, [recorded, other] = record(tmp_path, [{"cache": cache, name: mask}])
    assert torch.equal(recorded[1], mask)
    assert not recorded[0][4:].any()
    assert not torch.equal(other[1], mask)
    assert other[1].stride() == mask.stride()
    assert torch.equal(other[1].squeeze().sort().values, mask.squeeze().sort().values)
    assert other[0].all()


def test_a_mask_that_hid_nothing_is_also_replayed_hiding_something(tmp_path):
    torch.manual_seed(0)
    call = {"x": torch.randn(4, 32), "mask": torch.ones(4, 32, dtype=torch.long)}
    _, [_, (_, other)] = record(tmp_path, [call])
    assert other[:, 0].all()
    assert not other.all()


@pytest.mark.parametrize(
    "others",
    [
        {"experts": torch.tensor([0, 1, 1, 0])},
        {"mask": torch.tensor([True, False]), "padded": torch.tensor([1.5, math.nan])},
    ],
)
def test_indices_and_a_mask_over_nans_are_replayed_only_as_they_were(tmp_path, others):
    _, replayed = record(tmp_path, [{"x": torch.randn(32), **others}])
    assert len(replayed) == 1


def test_each_way_of_building_a_module_gets_each_of_its_sizes(tmp_path):
    recorder = recorder_in(tmp_path)
    layers = [torch.nn.Identity(), torch.nn.Identity()]
    for window, layer in zip([3, 5], layers, strict=True):
        recorder.note_init([("window", window)], {}, layer)(None)
    # All have the same values, so that no call is kept for their sake.
    for rows in (1, 4):
        for layer in layers:
            recorder.note_call([("x", torch.full((rows, 8), 1.5))], {}, layer)(None)
    summary = recorder.summary()
    assert len(summary["workloads"]) == 4
    assert len(summary["ranges"]) == 2
