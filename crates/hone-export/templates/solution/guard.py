"""Calls the kernel where it was verified, and the reference for any other arguments."""

import copy
import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from ._cases import CONTRACT, DEVICE, Case, all_cases
from ._gradients import Recomputed, replaced
from ._plans import is_same  # type: ignore[import-not-found]
from ._shared.returns import results_in  # type: ignore[import-not-found]
from ._shared.tensors import state_of, tensors_in  # type: ignore[import-not-found]

Weights = Mapping[str, torch.Tensor]


class FunctionKernel:
    def __init__(self, entry: Callable[..., Any]) -> None:
        self.entry = entry

    def serves(self, case: Case, weights: Weights) -> bool:
        return True

    def __call__(
        self, case: Case, leaves: dict[int, Any], args: Sequence[Any], weights: Weights
    ) -> Any:
        return self.entry(*args)


class Guard:
    def __init__(self, kernel: Any) -> None:
        self.kernel = kernel
        self.cases = all_cases()

    def __call__(
        self, args: Sequence[Any], weights: Weights, reference: Callable[..., Any], recompute: Any
    ) -> Any:
        """`recompute` calls the reference on other arguments and weights."""
        for case in () if torch.is_autocast_enabled(DEVICE) else self.cases:
            leaves = case.leaves(args, weights)
            if leaves is None or not self.kernel.serves(case, weights):
                continue
            if not torch.is_grad_enabled() or not any(
                one.requires_grad for one in tensors_in([args, weights])
            ):
                return self.kernel(case, leaves, args, weights)
            # Autograd cannot follow a kernel that changes its arguments.
            if set(case.written(leaves)) <= set(case.plan["state"].values()):
                return self.with_gradients(case, leaves, args, weights, recompute)
        return reference(*args)

    def with_gradients(
        self,
        case: Case,
        leaves: dict[int, Any],
        args: Sequence[Any],
        weights: Weights,
        recompute: Any,
    ) -> Any:
        def reference(stand_ins: dict[int, torch.Tensor]) -> list[torch.Tensor]:
            return results_of(case, recompute(*replaced((args, weights), stand_ins)))

        with torch.no_grad():
            returned = self.kernel(case, leaves, args, weights)
        results = results_of(case, returned)
        tracked = {id(one): one for one in tensors_in([args, weights]) if one.requires_grad}
        is_repeatable = not case.written(leaves) and not case.spec["random"]
        attached = Recomputed.apply(
            results, reference if is_repeatable else None, *tracked.values()
        )
        return replaced(
            returned, {id(old): new for old, new in zip(results, attached, strict=True)}
        )


def results_of(case: Case, returned: Any) -> list[torch.Tensor]:
    outline = case.plan.get("returns")
    return list(tensors_in(results_in(returned, outline) if outline else returned))


def kernel_of(entry: Any, original: Any = None) -> Any:
    """`entry` is a function, a module's class, or a compiled kernel."""
    if hasattr(entry, "serves"):
        return entry
    if original is None and not isinstance(entry, type):
        return FunctionKernel(entry)
    # Only a file that needs it holds it.
    from ._module_kernel import ModuleKernel

    return ModuleKernel(entry, original)


def function(entry: Any, reference: Callable[..., Any]) -> Callable[..., Any]:
    guard = Guard(kernel_of(entry))
    shown = entry if inspect.isfunction(entry) else reference
    signature = inspect.signature(shown)
    count = len(CONTRACT["cases"][0]["plan"]["args"])

    def into_outputs(*args: Any) -> None:
        for output, result in zip(args[count:], tensors_in(reference(*args[:count])), strict=True):
            output.copy_(result)

    otherwise = into_outputs if CONTRACT["takes_outputs"] else reference

    @functools.wraps(shown)
    def guarded(*args: Any, **kwargs: Any) -> Any:
        if kwargs:
            bound = signature.bind(*args, **kwargs)
            if bound.kwargs:
                return reference(*args, **kwargs)
            args = bound.args
        return guard(args, {}, otherwise, lambda args, _: reference(*args))

    return guarded


def module(entry: Any, original: Any) -> Any:
    """A class with the reference's weights, which are what the kernel computes from."""
    guard = Guard(kernel_of(entry, original))

    def arguments(args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        bound = inspect.signature(original.__init__).bind(None, *args, **kwargs)
        bound.apply_defaults()
        return dict(bound.arguments)

    class ModelNew(original):  # type: ignore[misc]
        def __init__(self, *args: Any, **kwargs: Any) -> None:
            super().__init__(*args, **kwargs)
            given = arguments(args, kwargs)
            self._is_verified = any(
                is_same(given, arguments(*case.init[:2])) for case in guard.cases
            )
            self._modes = [part.training for part in self.modules()]

        def forward(self, *args: Any, **kwargs: Any) -> Any:
            if (
                kwargs
                or not self._is_verified
                or self._modes != [part.training for part in self.modules()]
            ):
                return super().forward(*args, **kwargs)
            return guard(args, state_of(self), super().forward, self._recompute)

        def _recompute(self, args: Any, weights: Weights) -> Any:
            plain = copy.copy(self)
            plain._is_verified = False
            return torch.func.functional_call(plain, dict(weights), tuple(args))

    return ModelNew
