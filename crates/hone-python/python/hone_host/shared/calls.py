"""Decides which of a task's flat arguments a function is given, and which it must return.

The answer is a plan, as JSON. Its `args` and `kwargs` nest the flat arguments, each of which is
`{"leaf": index}`. Its `results` hold, for each returned value, the index of the output that it
fills, or None if it is an argument that was updated in place. Its `returns`, if there is one, is
the outline of the returned structure.
"""

import inspect
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from .returns import Mismatch, fields_of, outline_of, results_in

Plan = dict[str, Any]


class FlatArg(NamedTuple):
    name: str
    # A tensor's is "in", "out", "inout" or "workspace". A scalar has none of these.
    role: str | None


def parameters_of(function: Any) -> list[inspect.Parameter]:
    """A module's are those of its `forward`. A builtin may show none."""
    if isinstance(function, torch.nn.Module):
        function = function.forward
    try:
        return list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        return []


def positional_names(parameters: Sequence[inspect.Parameter]) -> list[str]:
    kinds = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
    return [parameter.name for parameter in parameters if parameter.kind in kinds]


def required_names(parameters: Sequence[inspect.Parameter]) -> list[str]:
    return positional_names([one for one in parameters if one.default is one.empty])


def with_destinations(plan: Plan, function: Any) -> Plan:
    """Adapts the reference's plan to a function that writes into outputs which it is given.

    Such a function is known by requiring one more argument for each of the reference's outputs.
    """
    outputs = [{"leaf": index} for index in plan["results"] if index is not None]
    args = [*plan["args"], *outputs]
    if not outputs or plan["kwargs"] or len(required_names(parameters_of(function))) != len(args):
        return plan
    return {**plan, "args": args, "results": [], "returns": None}


def declared_plan(args: Sequence[FlatArg], function: Any) -> Plan:
    """The plan for a task that lists its arguments, and so has no reference call to follow.

    A function that uses the arguments' names gets those that it names. Otherwise it gets all of
    them in order if it requires that many, and else only the inputs.
    """
    parameters = parameters_of(function)
    names = positional_names(parameters)
    required = required_names(parameters)
    indices = {arg.name: index for index, arg in enumerate(args)}
    known = [name for name in names if name in indices]
    if required and known == names[: len(known)] and set(required) <= set(known):
        given = [indices[name] for name in known]
    elif len(required) == len(args):
        given = list(range(len(args)))
    else:
        given = [index for index, arg in enumerate(args) if arg.role not in ("out", "workspace")]
    results = [index for index, arg in enumerate(args) if arg.role == "out" and index not in given]
    return {"args": [{"leaf": index} for index in given], "kwargs": {}, "results": results}


def listed_results(
    plan: Plan, returned: Any, args: Sequence[FlatArg], values: Sequence[Any]
) -> list[Any]:
    """One value for each of the plan's `results`. `values` are those of the flat arguments."""
    if plan.get("returns") is not None:
        return results_in(returned, plan["returns"])

    # Without an outline, the outputs are returned in order or by name.
    indices: list[int | None] = plan["results"]
    names = [args[index].name for index in indices if index is not None]
    fields = fields_of(returned)
    if fields is not None and fields.keys() == set(names):
        returned = tuple(fields[name] for name in names)
    try:
        outline = outline_of(returned)
    except TypeError as error:
        raise Mismatch(str(error)) from None
    results = results_in(returned, outline)
    if len(results) == len(indices):
        return results

    # A function may or may not return the arguments that it has updated in place.
    pairs = zip(values, args, strict=True)
    updated = {value.data_ptr() for value, arg in pairs if arg.role == "inout"}
    new = [
        result
        for result in results
        if not isinstance(result, torch.Tensor) or result.data_ptr() not in updated
    ]
    if len(new) != len(names):
        raise Mismatch(
            f"the kernel returned {len(new)} new tensors, and should return {len(names)}"
        )
    return [None if index is None else new.pop(0) for index in indices]
