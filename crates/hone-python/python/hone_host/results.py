"""Copies what a call returned into its slot, where the judge compares it."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from .backward import BothPasses
from .channel import Json
from .faults import Wrong
from .shared.calls import FlatArg, listed_results
from .shared.returns import Mismatch, layout_of
from .shared.tensors import tensors_in
from .storage import have_same_bits
from .trees import rebuild

# A kernel could replace `Tensor.copy_` with its real work, to run after the clock has stopped.
COPY = torch._C.TensorBase.copy_
INTEGER_POISON = 0x5A


@dataclass
class Float64Return:
    """What a reference returned when it ran in float64."""

    returned: Any
    # Gives a tensor's values from before they were rounded to fp8, if they were.
    unrounded: Callable[[torch.Tensor], torch.Tensor]


class Results:
    def __init__(self, plan: Json, args: list[FlatArg], is_float64: bool) -> None:
        self.plan = plan
        self.args = args
        self.is_float64 = is_float64
        # The argument that each result is copied to. One that is updated in place has none.
        self.indices: list[int | None] = plan["results"]
        self.layouts: list[str | None] = plan.get("layouts") or [None] * len(self.indices)
        if backward := plan.get("backward"):
            # Autograd gives a gradient the layout that it needs, so any will do.
            self.indices = [*self.indices, *backward["gradients"]]
            self.layouts = [*self.layouts, *(None for _ in backward["gradients"])]

    def listed(self, returned: Any, values: list[Any]) -> list[Any]:
        """One value for each of `indices`. Of a forward pass alone, the gradients are missing."""
        if isinstance(returned, BothPasses):
            return [*returned.results, *returned.gradients]
        if isinstance(returned, Float64Return):
            return [
                returned.unrounded(result) if isinstance(result, torch.Tensor) else result
                for result in self.listed(returned.returned, values)
            ]
        if not self.indices:
            return []
        try:
            return listed_results(self.plan, returned, self.args, values)
        except (Mismatch, TypeError) as mismatch:
            raise Wrong(str(mismatch)) from None

    def collect(self, returned: Any, values: list[Any]) -> str | None:
        """Copies the results into `values`. Returns what is wrong with a layout, if anything is."""
        results = self.listed(returned, values)
        complaint = None
        for position, (result, index) in enumerate(zip(results, self.indices, strict=False)):
            if index is None:
                if self.plan.get("returns") is not None and not self.is_float64:
                    check_updated(result, rebuild(self.plan["updated"][position], values))
                continue
            name = self.args[index].name
            if not isinstance(result, torch.Tensor):
                result = number_as_tensor(result, values[index], name)
            self.check(result, values[index], name)
            layout = self.layouts[position]
            if layout is not None and layout_of(result) != layout:
                strides = list(result.stride())
                complaint = f"`{name}` has the strides {strides}, and should be {layout}"
            COPY(values[index], result)
        poison(results, values)
        return complaint

    def check(self, result: torch.Tensor, output: torch.Tensor, name: str) -> None:
        # A subclass could put its work off until it is read, after the clock has stopped.
        if type(result) not in (torch.Tensor, torch.nn.Parameter):
            raise Wrong(f"`{name}` is a {type(result).__name__}, and must be a plain tensor")
        has_its_dtype = self.is_float64 or result.dtype == output.dtype
        has_its_device = result.device.type == output.device.type
        if not (has_its_dtype and has_its_device and result.shape == output.shape):
            raise Wrong(f"`{name}` is {described(result)}, and should be {described(output)}")


def described(tensor: torch.Tensor) -> str:
    return f"{tensor.dtype}{list(tensor.shape)} on {tensor.device.type}"


def check_updated(result: torch.Tensor, argument: torch.Tensor) -> None:
    """Callers use what is returned, so a kernel must return the argument as the reference does."""
    is_alike = (
        result.dtype == argument.dtype
        and result.shape == argument.shape
        and result.device == argument.device
    )
    if not is_alike or not (result.is_set_to(argument) or have_same_bits(result, argument)):
        raise Wrong(
            "the reference returns an argument that it has updated in place, "
            "and the kernel other values"
        )


def number_as_tensor(number: Any, output: torch.Tensor, name: str) -> torch.Tensor:
    try:
        return torch.tensor(number, dtype=output.dtype, device=output.device)
    except (RuntimeError, OverflowError, ValueError):
        raise Wrong(f"`{name}` does not fit {output.dtype}") from None


def poison(results: list[Any], values: list[Any]) -> None:
    """Overwrites the kernel's own tensors, so that a later call cannot find an answer in them."""
    arguments = {value.untyped_storage().data_ptr() for value in tensors_in(values)}
    for result in results:
        if not isinstance(result, torch.Tensor):
            continue
        if result.untyped_storage().data_ptr() not in arguments:
            with contextlib.suppress(RuntimeError):  # An expanded tensor cannot be written.
                result.fill_(float("nan") if result.is_floating_point() else INTEGER_POISON)
