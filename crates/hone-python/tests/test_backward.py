import contextlib
from collections.abc import Iterator
from typing import Any

import pytest
import torch
from hone_host.backward import Passes
from hone_host.backward_costs import measure
from hone_host.backward_variations import Variations
from hone_host.describing import describe
from hone_host.faults import Wrong
from hone_host.formats import Format, Inputs

VARIATIONS = [name for name in vars(Variations) if not name.startswith("_")]


class Given(Format, format_id="given_for_backward"):
    def inputs(self, case: Any, device: str, seed: int) -> Inputs:
        return Inputs([torch.randn(3, 4), torch.randn(4), torch.arange(3)])


@pytest.fixture(autouse=True)
def as_in_a_worker() -> Iterator[None]:
    with torch.no_grad():
        yield


def described(entry: Any, names: list[str], baseline: Any = None, device: str = "cpu") -> Any:
    snapshot: Any = None
    task = Given(None, snapshot)
    return describe(
        task, {}, entry, device, "fp32", names, lambda: contextlib.nullcontext(baseline or entry)
    )


def product(x: Any, w: Any, ids: Any) -> Any:
    return x.square() * w, ids + 1


def with_fault(fault: str) -> Any:
    kept: dict[str, Any] = {}

    class Product(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, x: Any, w: Any) -> Any:
            ctx.x = kept["x"] = 2 * x
            ctx.save_for_backward(x, w)
            return x.square() * w

        @staticmethod
        def backward(ctx: Any, dy: Any) -> Any:
            x, w = ctx.saved_tensors
            if fault == "padded_upstream" and dy.stride(1) == 1:
                dy = dy.as_strided((3, 4), (4, 1))
            if fault == "transposed_upstream":
                dy = dy.as_strided((3, 4), (dy.stride(0), 1))
            doubled = kept["x"] if fault == "another_call_between" else ctx.x
            dx = doubled * dy * w
            dw = (dy * x.square()).sum(0)
            if fault == "backward_twice":
                ctx.x.zero_()
            if fault == "overwrites":
                dy.zero_()
                x.data.zero_()
            return dx, dw

    def call(x: Any, w: Any, ids: Any) -> Any:
        is_skipped = fault == "without_gradients" and not torch.is_grad_enabled()
        return x + 0 if is_skipped else Product.apply(x, w), ids + 1

    return call


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_gradients_follow_the_forward_arguments(device: str) -> None:
    found = described(product, [], device=device)
    added = [(arg["name"], arg["tensor"]["role"]) for arg in found["args"][5:]]
    assert added == [("grad_out0", "in"), ("grad_x", "out"), ("grad_w", "out")]
    assert found["narrow_because"] is None
    assert found["plan"]["backward"] == {
        "first": 5,
        "leaves": [0, 1],
        "upstream": [5, None],
        "gradients": [6, 7],
        "overwritten": [],
    }


def test_a_task_may_name_the_tensors_that_it_trains() -> None:
    assert described(product, ["w"])["plan"]["backward"]["leaves"] == [1]


def test_the_baseline_says_what_a_backward_pass_may_overwrite() -> None:
    found = described(product, [], baseline=with_fault("overwrites"))
    assert found["plan"]["backward"]["overwritten"] == [0, 5]


def test_a_task_without_a_gradient_to_judge_is_refused() -> None:
    with pytest.raises(ValueError, match="no gradient flows"):
        described(lambda x, w, ids: x.detach() + 1, [])
    with pytest.raises(ValueError, match="`x` is updated in place"):
        described(lambda x, w, ids: x.mul_(w), [])


def passes_and_values(baseline: Any = None) -> tuple[Passes, list[Any]]:
    found = described(product, [], baseline)
    names = [arg["name"] for arg in found["args"]]
    values = [torch.randn(arg["tensor"]["shape"]) for arg in found["args"]]
    return Passes(found["plan"], names, lambda returned, _: list(returned)), values


@pytest.mark.parametrize("fault", [*sorted({*VARIATIONS} - {"unused_results"}), "none"])
def test_each_variation_alone_finds_its_fault(fault: str) -> None:
    passes, values = passes_and_values()
    expected = passes.both(product, values, {})
    variations = Variations(passes, with_fault(fault), values, {}, set())
    failed = []
    for name in VARIATIONS:
        actual = getattr(variations, name)()
        pairs = zip(
            actual.results + actual.gradients, expected.results + expected.gradients, strict=True
        )
        if not all(torch.allclose(one, other) for one, other in pairs):
            failed.append(name)
    assert failed == ([] if fault == "none" else [fault])


@pytest.mark.parametrize("kept_by", ["the module", "the class"])
def test_a_tensor_without_a_gradient_must_be_saved_too(kept_by: str) -> None:
    class Scale(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, x: Any, module: Any) -> Any:
            ctx.module = module
            kept["gain"] = module.gain
            return x * module.gain

        @staticmethod
        def backward(ctx: Any, dy: Any) -> Any:
            return dy * (ctx.module.gain if kept_by == "the module" else kept["gain"]), None

    class Frozen(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.gain = torch.nn.Parameter(torch.randn(4), requires_grad=False)

        def forward(self, x: Any, w: Any, ids: Any) -> Any:
            return Scale.apply(x, self)

    kept: dict[str, Any] = {}
    found = described(Frozen, ["x"])
    values = [torch.randn(arg["tensor"]["shape"]) for arg in found["args"]]
    passes = Passes(found["plan"], [""] * len(values), lambda returned, _: [returned])
    module = Frozen()
    module.gain.data = values[3]
    [expected] = passes.both(module, values, {3: module.gain}).gradients
    varied = Variations(passes, module, values, {3: module.gain}, {3}).another_call_between()
    assert not torch.allclose(varied.gradients[0], expected)


def test_only_the_backward_pass_may_overwrite_an_input() -> None:
    passes, values = passes_and_values(with_fault("overwrites"))

    def overwrites_early(x: Any, w: Any, ids: Any) -> Any:
        results = product(x.clone(), w, ids)
        x.data.zero_()
        return results

    with pytest.raises(Wrong, match="the forward pass overwrites `x`"):
        Variations(passes, overwrites_early, values, {}, set()).another_call_between()


def test_a_result_outside_the_graph_is_wrong() -> None:
    passes, values = passes_and_values()
    with pytest.raises(Wrong, match="no gradient can flow back through `out0`"):
        passes.both(lambda x, w, ids: (x.detach(), ids), values, {})


def with_two_results(on_none: str) -> Any:
    class Both(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, x: Any, w: Any) -> Any:
            ctx.set_materialize_grads(on_none == "asks for zeros")
            return x + w, 2 * x

        @staticmethod
        def backward(ctx: Any, dsum: Any, ddouble: Any) -> Any:
            if on_none == "gives up" and (dsum is None or ddouble is None):
                return None, None
            if on_none == "needs the first" and ddouble is None:
                ddouble = 0
            return dsum + 2 * ddouble, dsum.sum(0)

    return lambda x, w, ids: Both.apply(x, w)


def plain_two_results(x: Any, w: Any, ids: Any) -> Any:
    return x + w, 2 * x


@pytest.mark.parametrize(
    ("baseline", "candidate", "outcome"),
    [
        ("plain", "plain", "right"),
        ("plain", "asks for zeros", "right"),
        ("plain", "gives up", "wrong"),
        ("plain", "needs the first", "raises"),
        ("needs the first", "needs the first", "right"),
        ("needs the first", "needs both", "raises"),
        ("needs both", "needs both", "right"),
    ],
)
def test_a_result_may_go_unused_wherever_the_baselines_may(
    baseline: str, candidate: str, outcome: str
) -> None:
    def kernel(name: str) -> Any:
        return plain_two_results if name == "plain" else with_two_results(name)

    found = described(plain_two_results, [], kernel(baseline))
    values = [torch.randn(arg["tensor"]["shape"]) for arg in found["args"]]
    passes = Passes(found["plan"], [""] * len(values), lambda returned, _: list(returned))
    expected = passes.both(plain_two_results, values, {}).gradients
    variations = Variations(passes, kernel(candidate), values, {}, set())
    if outcome == "raises":
        with pytest.raises(TypeError, match="NoneType"):
            variations.unused_results()
    else:
        pairs = zip(variations.unused_results().gradients, expected, strict=True)
        assert all(torch.allclose(*pair) for pair in pairs) == (outcome == "right")


@pytest.mark.parametrize("scratch_bytes", [1 << 20, 3 << 20])
def test_the_cpus_peak_counts_what_is_alive_at_once(scratch_bytes: int) -> None:
    def with_scratch(x: Any, w: Any, ids: Any) -> Any:
        for _ in range(2):
            torch.empty(scratch_bytes, dtype=torch.uint8)
        return product(x, w, ids)

    passes, values = passes_and_values()
    costs = measure(passes, with_scratch, values, {}, "cpu", needs_peak=True)
    assert costs["peak_bytes"] == scratch_bytes
    assert measure(passes, with_scratch, values, {}, "cpu", needs_peak=False)["peak_bytes"] is None
