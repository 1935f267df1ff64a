"""Kernels that are `nn.Module`s: building them, and giving them a slot's weights."""

import contextlib
import copy
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import torch

Made = TypeVar("Made")

# The same on every side, so that weights which a module derives from its own as it is built agree too.
WEIGHT_SEED = 0


def seeded(make: Callable[[], Made], device: str, seed: int) -> Made:
    """Makes tensors on the device where it can: drawing gigabytes on the CPU takes seconds."""
    try:
        torch.manual_seed(seed)
        with torch.device(device):
            return make()
    except (RuntimeError, TypeError):
        if device != "cuda":
            raise
    torch.manual_seed(seed)
    return make()


def instantiate(entry: Any, init: Any, device: str) -> Any:
    """A class becomes an instance, and an instance is copied.

    `init` holds the constructor's arguments, its keywords, and perhaps the `call_settings` of an `inputs.py`.
    """
    settings = init[2] if len(init) > 2 else {}
    if isinstance(entry, type) and issubclass(entry, torch.autograd.Function):
        entry = applying(entry)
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
        return InContext(entry, settings, device)
    entry.forward = InContext(entry.forward, settings, device)
    return entry


def applying(kind: Any) -> Callable[..., Any]:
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
    # Set aside first, so that a weight which stays in fp32 is not rounded on the way.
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


class InContext:
    """Calls a function under autocast, or with another default dtype. Unlike a closure, it follows a module's copy."""

    def __init__(self, function: Callable[..., Any], settings: dict[str, Any], device: str) -> None:
        self.__wrapped__ = function
        self.device = device
        self.autocast = None if device == "meta" else settings.get("autocast")
        self.default_dtype = settings.get("default_dtype")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        with contextlib.ExitStack() as stack:
            stack.enter_context(default_dtype(self.default_dtype))
            if self.autocast is not None:
                # Its cache of cast weights cannot be captured in a CUDA graph.
                stack.enter_context(torch.autocast(self.device, self.autocast, cache_enabled=False))
            return self.__wrapped__(*args, **kwargs)


def load_weights(kernel: Any, weights: dict[str, torch.Tensor]) -> None:
    values = list(weights.values())
    pairs = match_state(
        kernel, {name: (place, list(weights[name].shape)) for place, name in enumerate(weights)}
    )
    if len(pairs) < len(weights):
        raise ValueError(
            f"the module does not have all of the loaded weights: {', '.join(weights)}"
        )
    for weight, place in pairs:
        weight.data = values[place].to(weight.device)


def state_of(kernel: Any) -> dict[str, torch.Tensor]:
    if not isinstance(kernel, torch.nn.Module):
        return {}
    named = [*kernel.named_parameters(), *kernel.named_buffers()]
    return {name.replace("_orig_mod.", ""): tensor for name, tensor in named}


def match_state(
    kernel: Any, wanted: dict[str, tuple[int, list[int]]]
) -> list[tuple[torch.Tensor, int]]:
    """Pairs the kernel's weights with arguments, given by name as their place and shape.

    Names decide. The rest are paired in order if their shapes agree, and otherwise keep their seeded values.
    """
    own = state_of(kernel)
    named = [name for name in wanted if name in own and list(own[name].shape) == wanted[name][1]]
    own_rest = [tensor for name, tensor in own.items() if name not in named]
    wanted_rest = [pair for name, pair in wanted.items() if name not in named]
    pairs = [(own[name], wanted[name][0]) for name in named]
    if [list(tensor.shape) for tensor in own_rest] == [shape for _, shape in wanted_rest]:
        pairs += [(tensor, place) for tensor, (place, _) in zip(own_rest, wanted_rest, strict=True)]
    return pairs
