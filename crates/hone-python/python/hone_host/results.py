"""Moving what a call returned into its slot, where the oracle compares it."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from .channel import Json
from .describing import as_bytes
from .faults import Wrong
from .shared.calls import FlatArg, listed_results
from .shared.returns import Mismatch, layout_of
from .shared.tensors import tensors_in
from .trees import rebuild

# A kernel could replace `Tensor.copy_` with its real work, which would then run after the clock has stopped.
COPY = torch._C.TensorBase.copy_


@dataclass
class Unrounded:
    """What a float64 reference returned, and how to get at a tensor's values from before they were rounded to fp8."""

    returned: Any
    of: Callable[[torch.Tensor], torch.Tensor]


class Results:
    def __init__(self, plan: Json, args: list[FlatArg], wide: bool) -> None:
        self.plan = plan
        self.args = args
        self.wide = wide
        # The argument that each result is copied to. One that the reference updates in place has none.
        self.places: list[int | None] = plan["results"]
        self.layouts: list[str | None] = plan.get("layouts") or [None] * len(self.places)
        self.outline = plan.get("returns")
        self.views = plan.get("updated", [])

    def listed(self, returned: Any, values: list[Any]) -> list[Any]:
        """One for each of `places`, unless all that it gives it writes in place."""
        if isinstance(returned, Unrounded):
            results = self.listed(returned.returned, values)
            return [returned.of(one) if isinstance(one, torch.Tensor) else one for one in results]
        if not self.places:
            return []
        try:
            return listed_results(self.plan, returned, self.args, values)
        except (Mismatch, TypeError) as mismatch:
            raise Wrong(str(mismatch)) from None

    def collect(self, returned: Any, values: list[Any]) -> str | None:
        """Copies the results, and poisons the originals, which may be used again. Returns a fault of their layout."""
        results = self.listed(returned, values)
        complaint = None
        for nth, (result, place, layout) in enumerate(
            zip(results, self.places, self.layouts, strict=False)
        ):
            if place is None:
                if self.outline is not None and not self.wide:
                    self.check_updated(result, rebuild(self.views[nth], values))
                continue
            name = self.args[place].name
            if not isinstance(result, torch.Tensor):
                result = self.number_as_tensor(result, values[place], name)
            self.check(result, values[place], name)
            if layout is not None and layout_of(result) != layout:
                complaint = (
                    f"`{name}` has the strides {list(result.stride())}, and should be {layout}"
                )
            COPY(values[place], result)
        given = {value.untyped_storage().data_ptr() for value in tensors_in(values)}
        for result in results:
            if (
                isinstance(result, torch.Tensor)
                and result.untyped_storage().data_ptr() not in given
            ):
                with contextlib.suppress(RuntimeError):  # An expanded tensor cannot be written.
                    result.fill_(float("nan") if result.is_floating_point() else 0x5A)
        return complaint

    def check_updated(self, result: torch.Tensor, argument: torch.Tensor) -> None:
        """Callers go on with what is returned, so where the reference hands an argument back, a kernel must too."""
        is_alike = (result.dtype, result.shape, result.device) == (
            argument.dtype,
            argument.shape,
            argument.device,
        )
        if not is_alike or not (
            result.is_set_to(argument) or torch.equal(as_bytes(result), as_bytes(argument))
        ):
            raise Wrong(
                "the reference returns an argument that it has updated in place, and the kernel other values"
            )

    def number_as_tensor(self, number: Any, output: torch.Tensor, name: str) -> torch.Tensor:
        try:
            return torch.tensor(number, dtype=output.dtype, device=output.device)
        except (RuntimeError, OverflowError, ValueError):
            raise Wrong(f"`{name}` does not fit {output.dtype}") from None

    def check(self, result: torch.Tensor, output: torch.Tensor, name: str) -> None:
        # A subclass could put its work off until it is read, after the clock has stopped.
        if type(result) not in (torch.Tensor, torch.nn.Parameter):
            raise Wrong(f"`{name}` is a {type(result).__name__}, and must be a plain tensor")
        got, wanted = ((one.dtype, list(one.shape), one.device.type) for one in (result, output))
        if got[self.wide :] != wanted[self.wide :]:
            raise Wrong("`{}` is {}{} on {}, and should be {}{} on {}".format(name, *got, *wanted))
