"""The other ways in which a training script calls a kernel. Each must give the same answer.

`hone-judge`'s `check/backward.rs` lists them, and says what a failure of each means.
"""

from typing import Any

import torch

from .backward import BothPasses, Forward, Held, Passes, first_and_rest
from .faults import Wrong
from .flat_call import FIRST_SEED
from .shared.tensors import state_of, tensors_in
from .storage import copied, have_same_bits

# Rows stay as aligned as they were, since a kernel may copy a tensor whose rows are not.
ROW_PADDING = 64


class Variations:
    """`values` are a slot's arguments, and `fixed` the indices of those that have a domain."""

    def __init__(
        self, passes: Passes, function: Any, values: list[Any], held: Held, fixed: set[int]
    ) -> None:
        self.passes = passes
        self.function = function
        self.values = values
        self.held = held
        self.fixed = fixed

    def padded_upstream(self) -> BothPasses:
        return self._with_upstream(padded)

    def transposed_upstream(self) -> BothPasses:
        return self._with_upstream(transposed)

    def another_call_between(self) -> BothPasses:
        """As when two layers share the kernel. Only the first call's tensors keep their values."""
        others = self._copies()
        before = {index: others[index].clone() for index in self.passes.overwritten}
        for index in self.passes.leaves:
            if index in self.held or index not in self.fixed:
                memory_of(others[index]).mul_(0.5)
        for index, own in self.held.items():
            own.data = spoiled(torch.empty_like(self.values[index]))
        forward = self._forward_on(self.values)
        self._require_unchanged(before)
        self._forward_on(others)
        for other in tensors_in(others):
            spoiled(memory_of(other))
        return self.passes.backward(forward, self.values)

    def backward_twice(self) -> BothPasses:
        if self.passes.overwritten:
            return self.passes.both(self.function, self.values, self.held)
        forward = self.passes.forward(self.function, self.values, self.held)
        first = None
        try:
            first = self.passes.backward(forward, self.values, retain_graph=True)
            return self.passes.backward(forward, self.values)
        except RuntimeError:
            # Refusing, as torch.compile does, gives nobody a wrong gradient.
            return first or self.passes.backward(forward, self.values)

    def without_gradients(self) -> BothPasses:
        """The results are those of a call under `no_grad`, as in evaluation or checkpointing."""
        copies = self._copies()
        before = {index: copies[index].clone() for index in self.passes.overwritten}
        gradients = self.passes.backward(self._forward_on(copies), copies).gradients
        torch.manual_seed(FIRST_SEED)
        results = self.passes.results(self.function, self.values)
        self._require_unchanged(before)
        return BothPasses(results, gradients)

    def unused_results(self) -> BothPasses:
        """Gradients are linear, so those from the first result and from the rest add up to all."""
        if not self.passes.optional:
            return self.passes.both(self.function, self.values, self.held)
        first, rest = first_and_rest(self.passes.upstream)
        part = self._without(rest, self._copies())
        other = self._without(first, self.values)
        pairs = zip(part.gradients, other.gradients, strict=True)
        return BothPasses(other.results, [one + two for one, two in pairs])

    def _without(self, unused: list[int], values: list[Any]) -> BothPasses:
        """An upstream gradient that the baseline cannot do without is zeros, and not None."""
        torch.manual_seed(FIRST_SEED)
        forward = self._forward_on(values)
        values = list(values)
        for index in unused:
            values[index] = torch.zeros_like(values[index])
        omitted = [index for index in unused if index in self.passes.optional]
        return self.passes.backward(forward, values, omitted=omitted)

    def _with_upstream(self, laid_out: Any) -> BothPasses:
        values = list(self.values)
        for index in self.passes.upstream:
            if index is not None and values[index].dim():
                values[index] = laid_out(values[index])
        return self.passes.both(self.function, values, self.held)

    def _copies(self) -> list[Any]:
        return [copied(one) if isinstance(one, torch.Tensor) else one for one in self.values]

    def _forward_on(self, values: list[Any]) -> Forward:
        """A module holds these weights only during the call, as it does in a package."""
        if not self.held:
            return self.passes.forward(self.function, values, {})
        names = {id(tensor): name for name, tensor in state_of(self.function).items()}
        held = {
            index: torch.nn.Parameter(values[index], own.requires_grad)
            if isinstance(own, torch.nn.Parameter)
            else values[index].detach().requires_grad_(own.requires_grad)
            for index, own in self.held.items()
        }
        weights = {names[id(own)]: held[index] for index, own in self.held.items()}

        def call(*args: Any, **kwargs: Any) -> Any:
            return torch.func.functional_call(self.function, weights, args, kwargs)

        return self.passes.forward(call, values, held)

    def _require_unchanged(self, before: dict[int, torch.Tensor]) -> None:
        for index, tensor in before.items():
            if not have_same_bits(self.values[index], tensor):
                name = self.passes.names[index]
                raise Wrong(f"the forward pass overwrites `{name}`, which only the backward may")


def memory_of(tensor: torch.Tensor) -> torch.Tensor:
    """All of its storage, which can be written even if the tensor repeats elements."""
    return tensor.new_empty(0).set_(tensor.untyped_storage())


def spoiled(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.fill_(torch.nan if tensor.is_floating_point() else 0)


def padded(tensor: torch.Tensor) -> torch.Tensor:
    """The same values with NaNs between the rows, as the backward pass of `torch.cat` leaves them."""
    *outer, width = tensor.shape
    return tensor.new_full((*outer, width + ROW_PADDING), torch.nan)[..., :width].copy_(tensor)


def transposed(tensor: torch.Tensor) -> torch.Tensor:
    """The same values with their axes in the opposite order in memory, and a NaN after each."""
    memory = tensor.new_full((*reversed(tensor.shape), 2), torch.nan)[..., 0]
    return memory.permute(*reversed(range(tensor.dim()))).copy_(tensor)
