"""Copying results into a slot, and the modes that a reference runs under."""

from typing import Any

import pytest
import torch
from hone_host.faults import Wrong
from hone_host.results import Results
from hone_host.shared.calls import FlatArg
from hone_host.ties import TieBreaking
from hone_host.widening import InFloat64


class Lazy(torch.Tensor):
    pass


def collect(returned: Any, output: torch.Tensor, is_float64: bool = False) -> str | None:
    plan = {"results": [0], "layouts": ["contiguous"]}
    return Results(plan, [FlatArg("y", "out")], is_float64).collect(returned, [output])


def test_a_result_is_copied_and_then_poisoned() -> None:
    returned = torch.ones(2)
    output = torch.zeros(2)
    assert collect(returned, output) is None
    assert output.tolist() == [1, 1] and returned.isnan().all()


def test_other_strides_are_reported() -> None:
    complaint = collect(torch.ones(3, 2).t(), torch.zeros(2, 3))
    assert complaint == "`y` has the strides [1, 2], and should be contiguous"


@pytest.mark.parametrize(
    ("returned", "message"),
    [
        (torch.ones(1), r"is torch.float32\[1\] on cpu, and should be torch.float32\[2\] on cpu"),
        (torch.ones(2).double(), "is torch.float64"),
        (torch.ones(2, device="meta"), "on meta"),
        (torch.ones(2).as_subclass(Lazy), "must be a plain tensor"),
    ],
)
def test_a_result_of_another_kind_is_wrong(returned: torch.Tensor, message: str) -> None:
    with pytest.raises(Wrong, match=message):
        collect(returned, torch.zeros(2))


def test_a_float64_reference_may_return_a_wider_dtype() -> None:
    output = torch.zeros(2)
    collect(torch.ones(2).double(), output, is_float64=True)
    assert output.all()


def test_an_updated_argument_must_be_returned_as_it_is() -> None:
    plan = {"results": [None], "returns": {"result": "tensor"}, "updated": [{"leaf": 0}]}
    results = Results(plan, [FlatArg("state", "inout")], False)
    state = torch.ones(2)
    results.collect(state, [state])
    assert state.tolist() == [1, 1]
    with pytest.raises(Wrong, match="updated in place"):
        results.collect(state + 1, [state])


def test_a_cast_does_not_narrow_a_float64_run() -> None:
    x = torch.tensor([1 + 1e-12], dtype=torch.float64)
    with InFloat64() as mode:
        result = x.float() + torch.zeros(1, dtype=torch.float16)
        codes = (x * 1.03).to(torch.float8_e4m3fn)
    assert torch.equal(result, x)
    assert torch.equal(mode.unrounded(codes), x * 1.03)
    assert torch.get_default_dtype() == torch.float32


def test_a_preference_decides_only_among_equal_keys() -> None:
    keys = torch.tensor([5.0, 9.0, 5.0, 5.0, 1.0])
    for tied in (0, 2, 3):
        with TieBreaking([torch.tensor([1, tied])], seed=0):
            assert keys.topk(2).indices.tolist() == [1, tied]
    with TieBreaking([torch.tensor([1, 4])], seed=0):
        assert keys.topk(2).values.tolist() == [9, 5]
    with TieBreaking([torch.tensor(2)], seed=0):
        assert keys.clamp(max=5).argmax() == 2
