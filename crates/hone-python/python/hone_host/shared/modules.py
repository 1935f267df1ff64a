"""Turns a kernel's entry, which may be a class, a module or a function, into something to call."""

import contextlib
import copy
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import torch

from .tensors import state_of

Made = TypeVar("Made")

# The reference and every kernel are built from this seed, so they start with the same weights.
WEIGHT_SEED = 0


def seeded(make: Callable[[], Made], device: str, seed: int) -> Made:
    """Tries `device` as the default first, since drawing gigabytes on the CPU takes seconds."""
    try:
        torch.manual_seed(seed)
        with torch.device(device):
            return make()
    except torch.cuda.OutOfMemoryError:
        # The CPU would draw other values from this seed than the other workers have.
        raise
    except (RuntimeError, TypeError):
        if device != "cuda":
            raise
    torch.manual_seed(seed)
    return make()


def instantiate(entry: Any, init: Any, device: str) -> Any:
    """A class becomes an instance, and an instance is copied.

    `init` holds the constructor's arguments, then its keywords, and optionally the `call_settings`
    of the task's `inputs.py`.
    """
    settings = init[2] if len(init) > 2 else {}
    if isinstance(entry, type) and issubclass(entry, torch.autograd.Function):
        entry = as_plain_function(entry)
    elif isinstance(entry, type):
        kind = entry
        with default_dtype(settings.get("built_in")):
            entry = seeded(lambda: kind(*init[0], **init[1]), device, WEIGHT_SEED)
    elif isinstance(entry, torch.nn.Module):
        entry = copy.deepcopy(entry)
    if isinstance(entry, torch.nn.Module):
        entry = entry.to(device)
        set_dtypes(entry, settings.get("dtype"), settings.get("dtypes", {}))
        if "training" in settings:
            entry.train(settings["training"])
    for path, value in settings.get("attributes", {}).items():
        *owners, name = path.split(".")
        # A candidate need not have the reference's submodules.
        with contextlib.suppress(AttributeError):
            setattr(functools.reduce(getattr, owners, entry), name, value)
    if not settings.keys() & {"autocast", "default_dtype"}:
        return entry
    if not isinstance(entry, torch.nn.Module):
        return WithCallSettings(entry, settings, device)
    entry.forward = WithCallSettings(entry.forward, settings, device)
    return entry


def as_plain_function(kind: Any) -> Callable[..., Any]:
    """An `autograd.Function` as a plain function, with the parameters that its callers see."""
    signature = inspect.signature(kind.forward)
    if kind.setup_context is torch.autograd.Function.setup_context:
        signature = signature.replace(parameters=list(signature.parameters.values())[1:])

    def apply(*args: Any, **kwargs: Any) -> Any:
        return kind.apply(*args, **kwargs)

    vars(apply)["__signature__"] = signature
    return apply


def set_dtypes(
    module: torch.nn.Module, dtype: torch.dtype | None, exceptions: dict[str, torch.dtype]
) -> None:
    """Casts the module to `dtype`, except for the weights that `exceptions` names."""
    # These are copied first, so that a weight which stays in fp32 is never rounded.
    kept = {
        name: tensor.data.to(exceptions[name])
        for name, tensor in state_of(module).items()
        if name in exceptions
    }
    if dtype is not None:
        module.to(dtype)
    state = state_of(module)
    for name, values in kept.items():
        state[name].data = values


@contextlib.contextmanager
def default_dtype(dtype: torch.dtype | None) -> Iterator[None]:
    before = torch.get_default_dtype()
    # A reference that is being run in float64 stays in it.
    if dtype is not None and before != torch.float64:
        torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(before)


class WithCallSettings:
    """Calls a function under autocast, or with another default dtype.

    It is a class because `copy.deepcopy` of a module would leave a closure bound to the original.
    """

    def __init__(self, function: Callable[..., Any], settings: dict[str, Any], device: str) -> None:
        self.__wrapped__ = function
        self.device = device
        self.autocast = None if device == "meta" else settings.get("autocast")
        self.default_dtype = settings.get("default_dtype")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        with contextlib.ExitStack() as stack:
            stack.enter_context(default_dtype(self.default_dtype))
            if self.autocast is not None:
                # Autocast's cache of cast weights cannot be captured in a CUDA graph.
                stack.enter_context(torch.autocast(self.device, self.autocast, cache_enabled=False))
            return self.__wrapped__(*args, **kwargs)
