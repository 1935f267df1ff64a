"""One call as a forward and a backward pass.

The judge sees only more arguments. Each upstream gradient is an input, and each gradient is an
output. They come after all of the forward pass's arguments, and the plan's `backward` lists them:

- `first` is the index of the first of them.
- `leaves` has the index of each argument that is differentiated, and `gradients` that of the output
  which its gradient fills.
- `upstream` has, for each result, the index of its upstream gradient, or None if it carries none.
- `overwritten` has the indices of the inputs that the backward pass may overwrite.
- `optional`, if it is there, has the indices of the upstream gradients that may be None.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from .channel import Json
from .faults import Wrong
from .trees import rebuild_call

# A module's own tensors, by the indices of the arguments whose values they hold.
Held = Mapping[int, torch.Tensor]


@dataclass
class Forward:
    """A forward pass, with its graph."""

    results: list[Any]
    leaves: list[torch.Tensor]


@dataclass
class BothPasses:
    """It holds no graph, so autograd makes new nodes for the next call, on that call's stream."""

    results: list[Any]
    gradients: list[torch.Tensor]


def gradients_of(
    results: Sequence[torch.Tensor],
    leaves: Sequence[torch.Tensor],
    upstream: Sequence[torch.Tensor],
    retain_graph: bool = False,
) -> tuple[torch.Tensor | None, ...]:
    # On this thread, which is the one that captures the CUDA graph and holds the device's context.
    with torch.autograd.set_multithreading_enabled(False):
        return torch.autograd.grad(
            results, leaves, upstream, retain_graph=retain_graph, allow_unused=True
        )


def carries_gradient(result: Any) -> bool:
    return isinstance(result, torch.Tensor) and result.requires_grad


def first_and_rest(upstream: Sequence[int | None]) -> list[list[int]]:
    """The two groups of upstream gradients that are left out in turn. One result has no groups."""
    indices = [index for index in upstream if index is not None]
    return [indices[:1], indices[1:]] if len(indices) > 1 else []


class Passes:
    """`listed` takes what a function returned and the flat arguments, and lists the results."""

    def __init__(
        self, plan: Json, names: list[str], listed: Callable[[Any, list[Any]], list[Any]]
    ) -> None:
        self.plan = plan
        self.names = names
        self.listed = listed
        self.leaves: list[int] = plan["backward"]["leaves"]
        self.upstream: list[int | None] = plan["backward"]["upstream"]
        self.overwritten: list[int] = plan["backward"]["overwritten"]
        self.optional: list[int] = plan["backward"].get("optional", [])

    def adopt(self, held: Held) -> None:
        """Makes a module's weights require gradients where the task's do, and nowhere else."""
        for name, index in self.plan["state"].items():
            if index in held:
                held[index].requires_grad_(index in self.leaves)
            elif index in self.leaves:
                raise Wrong(
                    f"the module has no parameter `{name}` to take its gradient; "
                    "a weight that is trained cannot be packed or folded"
                )

    def both(self, function: Any, values: list[Any], held: Held) -> BothPasses:
        return self.backward(self.forward(function, values, held), values)

    def forward(self, function: Any, values: list[Any], held: Held) -> Forward:
        given = list(values)
        for index in self.leaves:
            given[index] = held[index] if index in held else values[index].detach().requires_grad_()
        with torch.enable_grad():
            results = self.results(function, given)
        return Forward(results, [given[index] for index in self.leaves])

    def results(self, function: Any, values: list[Any]) -> list[Any]:
        args, kwargs = rebuild_call(self.plan["args"], self.plan["kwargs"], values)
        return self.listed(function(*args, **kwargs), values)

    def backward(
        self,
        forward: Forward,
        values: list[Any],
        retain_graph: bool = False,
        omitted: Collection[int] = (),
    ) -> BothPasses:
        """The upstream gradients at the indices `omitted` are None, as those of unused results are."""
        results = []
        upstream = []
        for position, (result, index) in enumerate(
            zip(forward.results, self.upstream, strict=True)
        ):
            self.check_result(position, result, is_differentiable=index is not None)
            if index is not None and index not in omitted:
                results.append(result)
                upstream.append(values[index])
        found = gradients_of(results, forward.leaves, upstream, retain_graph)
        if omitted:
            pairs = zip(forward.leaves, found, strict=True)
            found = tuple(torch.zeros_like(leaf) if one is None else one for leaf, one in pairs)
        gradients = [
            checked_gradient(self.names[index], leaf, gradient)
            for index, leaf, gradient in zip(self.leaves, forward.leaves, found, strict=True)
        ]
        detached = [one.detach() if carries_gradient(one) else one for one in forward.results]
        return BothPasses(detached, gradients)

    def check_result(self, position: int, result: Any, is_differentiable: bool) -> None:
        if carries_gradient(result) == is_differentiable:
            return
        index = self.plan["results"][position]
        name = f"result {position}" if index is None else f"`{self.names[index]}`"
        if is_differentiable:
            raise Wrong(
                f"no gradient can flow back through {name}; "
                "launch your kernels inside a torch.autograd.Function"
            )
        raise Wrong(f"gradients flow back through {name}, and through the reference's they do not")


def checked_gradient(name: str, leaf: torch.Tensor, gradient: torch.Tensor | None) -> torch.Tensor:
    if leaf.grad is not None:
        raise Wrong(
            f"the kernel sets `{name}.grad`, which overwrites what has accumulated there; "
            "return the gradient, and autograd adds it"
        )
    if gradient is None:
        raise Wrong(f"the gradient of `{name}` is missing")
    if gradient.layout != torch.strided:
        raise Wrong(f"the gradient of `{name}` is sparse, and should be dense")
    return gradient
