"""Which arguments a function is given, and how what it returns is matched to outputs."""

from typing import Any

import pytest
import torch
from hone_host.shared.calls import FlatArg, declared_plan, listed_results, with_destinations
from hone_host.shared.returns import Mismatch, outline_of, results_in

ARGS = [FlatArg("x", "in"), FlatArg("y", "out"), FlatArg("tmp", "workspace"), FlatArg("n", None)]


@pytest.mark.parametrize(
    ("function", "given", "results"),
    [
        (lambda n, x: None, [3, 0], [1]),
        (lambda x, y, block=64: None, [0, 1], []),
        (lambda a, b, c, d: None, [0, 1, 2, 3], []),
        (lambda a, b: None, [0, 3], [1]),
        (lambda x, other: None, [0, 3], [1]),
    ],
)
def test_declared_arguments_go_by_name_or_else_in_order(
    function: Any, given: list[int], results: list[int]
) -> None:
    plan = declared_plan(ARGS, function)
    assert [arg["leaf"] for arg in plan["args"]] == given
    assert plan["results"] == results


def test_only_a_required_extra_parameter_is_a_destination() -> None:
    plan = {"args": [{"leaf": 0}], "kwargs": {}, "results": [None, 1], "returns": {}}
    assert with_destinations(plan, lambda x, out=None: None) == plan
    adapted = with_destinations(plan, lambda x, out: None)
    assert adapted["args"] == [{"leaf": 0}, {"leaf": 1}]
    assert adapted["results"] == []


def test_outputs_may_be_returned_by_name() -> None:
    args = [FlatArg("a", "out"), FlatArg("b", "out")]
    assert listed_results({"results": [0, 1]}, {"b": 2, "a": 1}, args, [None, None]) == [1, 2]


def test_an_updated_argument_may_be_returned_or_not() -> None:
    args = [FlatArg("state", "inout"), FlatArg("y", "out")]
    state = torch.zeros(2)
    y = torch.ones(2)
    assert listed_results({"results": [1]}, (state, y), args, [state, None])[0] is y
    first, second = listed_results({"results": [None, 1]}, y, args, [state, None])
    assert first is None and second is y
    with pytest.raises(Mismatch, match="returned 2 new tensors, and should return 1"):
        listed_results({"results": [1]}, (y, y), args, [state, None])


def test_an_unknown_object_is_a_mismatch() -> None:
    with pytest.raises(Mismatch, match="it returns a object"):
        listed_results({"results": [0]}, object(), [FlatArg("y", "out")], [None])


def test_results_come_in_the_references_order() -> None:
    outline = outline_of({"count": 1, "pair": (0.5, "mean")})
    assert results_in({"pair": [2, "mean"], "count": 3}, outline) == [3, 2]


@pytest.mark.parametrize(
    ("returned", "message"),
    [
        ({"count": 1}, "should be a dict with the keys count, pair"),
        ({"count": True, "pair": (0.5, "mean")}, "`count` of the result is True"),
        ({"count": 1, "pair": (0.5, "sum")}, "item 1 of `pair` of the result is 'sum'"),
    ],
)
def test_a_mismatch_says_where_it_is(returned: Any, message: str) -> None:
    with pytest.raises(Mismatch, match=message):
        results_in(returned, outline_of({"count": 1, "pair": (0.5, "mean")}))
