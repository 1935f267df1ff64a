"""What the host finds out about a script's arguments."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from hone_host.describing import describe
from hone_host.formats import Format, Inputs
from hone_host.trees import Flattener, rebuild
from torch import Tensor, nn


class Script(Format, format_id="test"):
    def __init__(self, make_inputs: Callable[[], list[Any]]) -> None:
        self.make_inputs = make_inputs

    def inputs(self, case: Any, device: str, seed: int) -> Inputs:
        return Inputs(self.make_inputs())


class Pair(NamedTuple):
    left: Any
    right: Any


def described(entry: Any, make_inputs: Callable[[], list[Any]] = lambda: [torch.randn(4)]) -> Any:
    with torch.no_grad():
        return describe(Script(make_inputs), {}, entry, "cpu", "fp32")


def tensor_field(description: Any, field: str) -> dict[str, Any]:
    return {arg["name"]: arg["tensor"][field] for arg in description["args"] if "tensor" in arg}


def test_roles_follow_what_the_reference_does() -> None:
    def reference(x: Tensor, state: Tensor, hidden: Tensor, y: Tensor, unused: Tensor) -> Any:
        state.add_(x)
        hidden.data.add_(x)  # Torch does not count this write.
        y.copy_(x)
        return {"total": x.sum(), "tail": state[1:]}

    description = described(
        reference, lambda: [*(torch.randn(4) for _ in range(3)), torch.empty(4), torch.empty(4)]
    )
    assert tensor_field(description, "role") == {
        "x": "in",
        "state": "inout",
        "hidden": "inout",
        "y": "out",
        "unused": "workspace",
        "total": "out",
    }
    assert description["plan"]["results"] == [5, None]
    assert description["plan"]["updated"] == [None, {"leaf": 1, "view": [(3,), (1,), 1]}]


def test_a_preallocated_output_that_is_returned_is_compared_once() -> None:
    description = described(lambda x, y: y.copy_(x), lambda: [torch.randn(4), torch.empty(4)])
    assert tensor_field(description, "role") == {"x": "in", "y": "workspace", "out": "out"}


def test_a_reference_is_random_only_if_its_draws_reach_its_result() -> None:
    assert described(lambda x: x + torch.rand(4))["narrow_because"] == "it draws random numbers"
    assert not described(lambda x: x + 0 * torch.rand(4))["random"]


def test_reinterpreting_bits_rules_out_float64() -> None:
    description = described(lambda x: x.view(torch.int32) + 1)
    assert description["narrow_because"] == "its results change shape"


def test_flops_are_counted() -> None:
    assert described(lambda x: x @ x, lambda: [torch.randn(4, 4)])["flops"] == 128


def test_only_constant_parameters_are_varied() -> None:
    class Model(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.ones = nn.Parameter(torch.ones(4))
            self.drawn = nn.Parameter(torch.randn(4))
            self.register_buffer("zeros", torch.zeros(4))

        def forward(self, x: Tensor) -> Tensor:
            return x * self.ones + self.drawn

    fixed = tensor_field(described(Model), "fixed")
    assert {name for name in fixed if fixed[name]} == {"drawn", "zeros"}


def test_nested_views_still_share_memory_when_rebuilt() -> None:
    whole = torch.arange(10.0)
    value = {"pair": Pair(whole[2:6], whole[4:8:2]), "scale": 0.5, "deep": [[3]]}
    flattener = Flattener(value)
    plan = flattener.plan(value, "data")
    assert [leaf.name for leaf in flattener.leaves] == ["data_pair_left", "data_scale"]
    rebuilt = rebuild(plan, [torch.arange(5.0), 2.0])
    rebuilt["pair"].left[2] = -1
    assert rebuilt["pair"].right.tolist() == [-1, 4]
    assert rebuilt["scale"] == 2 and rebuilt["deep"] == [[3]]
