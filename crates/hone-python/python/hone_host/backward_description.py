"""Finds out which gradients a task has, and adds them to its arguments."""

import contextlib
from typing import Any, TypeGuard

import torch

from .backward import carries_gradient, first_and_rest, gradients_of
from .channel import Json
from .flat_call import FlatCall
from .shared.returns import outline_of, results_in
from .shared.tensors import state_of
from .storage import copied, have_same_bits


def differentiable_leaves(
    kernel: Any, flat: FlatCall, roles: list[str], names: list[str]
) -> list[int]:
    """The indices of the arguments that are named, or else of all that could have a gradient."""
    state = state_of(kernel)
    weights = {index: state[name] for name, index in flat.state.items()}
    found = []
    for index, leaf in enumerate(flat.leaves):
        is_float = isinstance(leaf.value, torch.Tensor) and leaf.value.is_floating_point()
        if not is_float or roles[index] not in ("in", "inout"):
            continue
        is_trained = index not in weights or weights[index].requires_grad
        if not (leaf.name in names if names else is_trained):
            continue
        if roles[index] == "inout":
            raise ValueError(
                f"`{leaf.name}` is updated in place, so its gradient cannot be judged; "
                "list the other tensors in the task's `backward`"
            )
        found.append(index)
    return found


class Trial:
    """A forward pass on `values`, of which those at the indices `leaves` are differentiated.

    A module uses its own weights.
    """

    def __init__(self, kernel: Any, flat: FlatCall, values: list[Any], leaves: list[int]) -> None:
        state = state_of(kernel)
        weights = {index: state[name] for name, index in flat.state.items() if name in state}
        given = list(values)
        for index in leaves:
            given[index] = weights.get(index, values[index].detach()).requires_grad_()
        self.leaves = [given[index] for index in leaves]
        with torch.enable_grad():
            returned = flat.call(kernel, given)
            self.results = results_in(returned, outline_of(returned))

    def upstream(self) -> list[torch.Tensor]:
        return [torch.randn_like(one) for one in self.results if carries_gradient(one)]

    def backward(self, upstream: list[torch.Tensor]) -> tuple[torch.Tensor | None, ...]:
        results = [one for one in self.results if carries_gradient(one)]
        if not results:
            raise ValueError("no gradient flows from its results to its inputs or weights")
        return gradients_of(results, self.leaves, upstream)


def add_gradients(
    kernel: Any,
    flat: FlatCall,
    roles: list[str],
    outputs: list[int | None],
    names: list[str],
) -> Json:
    """Adds to `flat` and to `roles`, and returns the plan's `backward`."""
    leaves = differentiable_leaves(kernel, flat, roles, names)
    trial = Trial(kernel, flat, copies_of(flat), leaves)
    gradients = trial.backward(trial.upstream())
    # An input that the results do not depend on smoothly has no gradient to judge.
    reached = []
    for index, gradient in zip(leaves, gradients, strict=True):
        if gradient is not None:
            if gradient.layout != torch.strided:
                raise TypeError(f"the gradient of `{flat.leaves[index].name}` is sparse")
            reached.append(index)
    if not reached:
        raise ValueError("no gradient flows from its results to its inputs or weights")

    def add(like: int, role: str) -> int:
        leaf: Any = flat.leaves[like]
        tensor = torch.empty(leaf.value.shape, dtype=leaf.value.dtype, device="meta")
        roles.append(role)
        return flat.flattener.add(f"grad_{leaf.name}", tensor)

    first = len(flat.leaves)
    upstream: list[int | None] = []
    for result, output in zip(trial.results, outputs, strict=True):
        if not carries_gradient(result):
            upstream.append(None)
        elif output is None:
            raise ValueError("gradients flow through an argument that it updates in place")
        else:
            upstream.append(add(output, "in"))
    return {
        "first": first,
        "leaves": reached,
        "upstream": upstream,
        "gradients": [add(index, "out") for index in reached],
        "overwritten": [],
    }


def copies_of(flat: FlatCall) -> list[Any]:
    """The flat arguments. Only the call's own tensors are copied, since no other is passed."""
    weights = set(flat.state.values())
    return [
        copied(leaf.value) if has_values(leaf.value) and index not in weights else leaf.value
        for index, leaf in enumerate(flat.leaves)
    ]


def has_values(value: Any) -> TypeGuard[torch.Tensor]:
    return isinstance(value, torch.Tensor) and not value.is_meta


def overwritten_by(baseline: Any, flat: FlatCall, backward: Json) -> list[int]:
    """The inputs and upstream gradients that its backward pass overwrites, and its forward not."""
    values = copies_of(flat)

    def changed() -> set[int]:
        pairs: Any = enumerate(zip(values, flat.leaves, strict=True))
        return {
            index
            for index, (value, leaf) in pairs
            if has_values(value) and not have_same_bits(value, leaf.value)
        }

    trial = Trial(baseline, flat, values, backward["leaves"])
    by_forward = changed()
    upstream = trial.upstream()
    given = [one.clone() for one in upstream]
    trial.backward(given)
    found = changed() - by_forward
    indices = [index for index in backward["upstream"] if index is not None]
    for index, before, after in zip(indices, upstream, given, strict=True):
        if not have_same_bits(before, after):
            found.add(index)
    return sorted(found)


def optional_for(baseline: Any, flat: FlatCall, backward: Json) -> list[int]:
    """The upstream gradients that its backward pass can do without."""
    found = []
    for omitted in first_and_rest(backward["upstream"]):
        trial = Trial(baseline, flat, copies_of(flat), backward["leaves"])
        pairs = zip(trial.results, backward["upstream"], strict=True)
        used = [result for result, index in pairs if index is not None and index not in omitted]
        with contextlib.suppress(Exception):
            gradients_of(used, trial.leaves, [torch.randn_like(result) for result in used])
            found += omitted
    return found
