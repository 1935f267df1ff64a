"""Makes a task's inputs, and lists them flat together with the kernel's weights."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from .channel import Json
from .formats import Format, Inputs
from .shared.calls import parameters_of, positional_names
from .shared.modules import seeded
from .shared.tensors import state_of
from .shared.weights import load_weights
from .trees import Flattener, Leaf, rebuild_call

# A task is described by the inputs of this seed. It is also used if another changes their shapes.
FIRST_SEED = 0


@dataclass
class FlatCall:
    """The leaves are the call's arguments, then the kernel's weights."""

    flattener: Flattener
    # The plans that nest the leaves again.
    args: list[Json]
    kwargs: dict[str, Json]
    # The index of each weight's leaf.
    state: dict[str, int]
    inputs: Inputs

    @property
    def leaves(self) -> list[Leaf]:
        return self.flattener.leaves

    def call(self, kernel: Any, values: Sequence[Any], seed: int = FIRST_SEED) -> Any:
        """Calls `kernel` with `values` in place of the leaves."""
        torch.manual_seed(seed)
        args, kwargs = rebuild_call(self.args, self.kwargs, values)
        return kernel(*args, **kwargs)


def make_call(task: Format, case: Json, kernel: Any, device: str, seed: int) -> FlatCall:
    """Any weights that the task loads are put into `kernel`."""
    with marking_uninitialized():
        inputs = seeded(lambda: task.inputs(case, device, seed), device, seed)
    if inputs.weights:
        load_weights(kernel, inputs.weights)
    args, kwargs = tree_map_only(
        torch.Tensor, lambda tensor: tensor.detach().to(device), (inputs.args, inputs.kwargs)
    )
    names = list(inputs.names or positional_names(parameters_of(kernel)))
    names += [f"arg{index}" for index in range(len(args))]
    flattener = Flattener((args, kwargs))
    return FlatCall(
        flattener,
        [flattener.plan(value, name) for name, value in zip(names, args, strict=False)],
        {name: flattener.plan(value, name) for name, value in kwargs.items()},
        {name: flattener.add(name, tensor.detach()) for name, tensor in state_of(kernel).items()},
        inputs,
    )


@contextmanager
def marking_uninitialized() -> Iterator[None]:
    """Makes `torch.empty` fill floats with NaN, and integers with their maximum."""
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)


def is_uninitialized(value: Any) -> bool:
    """Whether an argument is as `torch.empty` left it, which tells an output from an input."""
    if not isinstance(value, torch.Tensor):
        return False
    if value.is_meta or value.numel() == 0 or value.dtype == torch.bool:
        return False
    if value.is_floating_point():
        return bool(value.isnan().all())
    return bool((value == torch.iinfo(value.dtype).max).all())
