"""Notices whether a script's backward passes go through the recorded calls, and to which tensors."""

from typing import Any

import torch
from hone_host.channel import Json
from hone_host.shared.tensors import state_of, tensors_in
from hone_host.trees import Flattener

from ..tracing import Named, OnReturn


class BackwardWatch:
    def __init__(self) -> None:
        # The names of the tensors that needed gradients, in calls whose backward pass has run.
        self.trained: dict[str, None] = {}
        self.trains_all = True
        # A shipped kernel refuses `create_graph=True`, so it would break such a script.
        self.has_second_order = False
        # Naming a call's tensors is slow, and most calls are alike.
        self.known: dict[Any, dict[str, bool]] = {}

    def note_call(self, args: Named, kwargs: dict[str, Any], owner: Any) -> OnReturn:
        tensors = list(tensors_in((args, kwargs, state_of(owner))))
        needs: dict[str, bool] = {}
        if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
            key = (*kwargs, *((tensor.dtype, tensor.requires_grad) for tensor in tensors))
            if key not in self.known:
                self.known[key] = needs_of(args, kwargs, owner)
            needs = self.known[key]

        def on_backward(_: Any) -> None:
            self.trained |= {name: None for name, is_needed in needs.items() if is_needed}
            self.trains_all &= all(needs.values())
            self.has_second_order |= torch.is_grad_enabled()

        def on_return(result: Any) -> None:
            for tensor in tensors_in(result) if needs else ():
                if tensor.grad_fn is not None:
                    tensor.grad_fn.register_prehook(on_backward)

        return on_return

    def summary(self) -> Json:
        """The value of the task's key `backward`, or None if there is no such pass to judge."""
        if not self.trained or self.has_second_order:
            return None
        return self.trains_all or list(self.trained)


def needs_of(args: Named, kwargs: dict[str, Any], owner: Any) -> dict[str, bool]:
    """Whether each floating input and parameter needs a gradient, by its name in the task."""
    flattener = Flattener((args, kwargs))
    for name, value in [*args, *kwargs.items()]:
        flattener.plan(value, name)
    for name, weight in state_of(owner).items():
        if isinstance(weight, torch.nn.Parameter):
            flattener.add(name, weight)
    return {
        leaf.name: leaf.value.requires_grad
        for leaf in flattener.leaves
        if isinstance(leaf.value, torch.Tensor) and leaf.value.is_floating_point()
    }
