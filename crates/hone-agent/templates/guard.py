"""Sends the calls of `ENTRY` that were verified to the kernel in KERNEL_MODULE.py.

Any other call runs the original code: one with other shapes, dtypes, strides, scalars or settings, one on another
device, one that needs a gradient, and one that is being compiled or traced.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch


class Tensor(NamedTuple):
    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    # For tensors that share memory: a name for that memory, and the bytes from its start.
    view: tuple[str, int] | None = None


class Call(NamedTuple):
    args: list[Any]
    kwargs: dict[str, Any]
    weights: dict[str, Tensor]
    # A module's constructor's arguments and keywords, and perhaps the settings.
    init: tuple[Any, ...] = ((), {})

    @property
    def settings(self) -> dict[str, Any]:
        """Autocast, the default dtype, and a module's mode and attributes, where these were not the usual ones."""
        return self.init[2] if len(self.init) > 2 else {}


# <verified>
DEVICE = "cpu"
CAPABILITY: tuple[int, int] | None = None
CONSTANTS: dict[str, Any] = {}
SHARED: list[str] = []
USED: list[str] = []
PINS: dict[str, int] = {}


def import_kernel() -> Any:
    return None


def verified_calls() -> list[Call]:
    return []


# </verified>
# <pickle>
def unpickled(text: str) -> Any:
    import base64
    import pickle

    return pickle.loads(base64.b64decode(text))


# </pickle>
def matches(value: Any, wanted: Any, tensors: list[tuple[torch.Tensor, Tensor]]) -> bool:
    """Adds the tensors that it meets to `tensors`."""
    if isinstance(wanted, Tensor):
        tensors.append((value, wanted))
        return (
            type(value) in (torch.Tensor, torch.nn.Parameter)
            and not (value.requires_grad and torch.is_grad_enabled())
            and not (value.is_nested or value.is_neg())
            and (value.layout, value.dtype, value.shape) == (torch.strided, wanted.dtype, wanted.shape)
            and all(size == 1 or a == b for size, a, b in zip(value.shape, value.stride(), wanted.strides, strict=True))
            and is_verified_device(value.device)
        )
    if value is wanted:
        return True
    if type(value) is not type(wanted) or isinstance(value, torch.Tensor):
        return False
    if isinstance(wanted, dict):
        return value.keys() == wanted.keys() and all(matches(value[key], wanted[key], tensors) for key in wanted)
    if isinstance(wanted, list | tuple):
        return len(value) == len(wanted) and all(matches(a, b, tensors) for a, b in zip(value, wanted, strict=True))
    return (value == wanted) is True


capability_of = functools.cache(torch.cuda.get_device_capability)


def is_verified_device(device: torch.device) -> bool:
    if device.type != DEVICE:
        return False
    return DEVICE == "cpu" or (device.index == torch.cuda.current_device() and capability_of(device) == CAPABILITY)


def lie_as_verified(tensors: list[tuple[torch.Tensor, Tensor]]) -> bool:
    """Whether they are aligned, and share memory only where they did then."""
    starts: dict[str | int, tuple[int, int]] = {}
    for place, (tensor, wanted) in enumerate(tensors):
        memory, offset = wanted.view or (place, 0)
        start = (tensor.untyped_storage().data_ptr(), tensor.data_ptr() - offset)
        if start[1] % 16 or starts.setdefault(memory, start) != start:
            return False
    return len({storage for storage, _ in starts.values()}) == len(starts)


def is_plain_call() -> bool:
    return not (
        torch.compiler.is_compiling()
        or torch._C._is_tracing()
        or torch._C._are_functorch_transforms_active()
        or torch.autograd.forward_ad._current_level >= 0
    )


class Guard:
    def __init__(self, function: Callable[..., Any], namespace: dict[str, Any]) -> None:
        self.signature = inspect.signature(function)
        self.namespace = namespace

    def bound(self, args: Any, kwargs: dict[str, Any]) -> inspect.BoundArguments:
        bound = self.signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return bound

    @functools.cached_property
    def calls(self) -> list[tuple[Call, dict[str, Any]]]:
        return [(call, self.bound(call.args, call.kwargs).arguments) for call in verified_calls()]

    @functools.cached_property
    def kernel(self) -> Any:
        """None where it cannot be imported, as without Triton."""
        try:
            module = import_kernel()
        except ImportError:
            return None
        # <pins>
        import ast

        # Each `triton.autotune` takes the configurations that were verified.
        for tuner in vars(module).values():
            for pin, place in PINS.items():
                name, _, key = pin.partition(" ")
                if type(tuner).__name__ == "Autotuner" and tuner.base_fn.__qualname__ == name:
                    tuner.cache[ast.literal_eval(key)] = tuner.configs[place]
        # </pins>
        return module

    def allows_kernel(self) -> bool:
        """Has the kernel use the original's classes and globals, and not copies of them."""
        used = map(self.namespace.get, USED if torch.is_grad_enabled() else [])
        if any(isinstance(it, torch.nn.Module) or (torch.is_tensor(it) and it.requires_grad) for it in used):
            return False
        if self.kernel is None:
            return False
        vars(self.kernel).update((name, self.namespace[name]) for name in SHARED if name in self.namespace)
        return all(matches(self.namespace.get(name), value, []) for name, value in CONSTANTS.items())

    def find(self, args: Any, kwargs: dict[str, Any], weights: dict[str, Any]) -> Iterator[tuple[Call, Any, Any]]:
        """Each verified call that this one is like, with the arguments in the form that it gave them."""
        try:
            given = self.bound(args, kwargs)
        except TypeError:
            return
        autocast = torch.get_autocast_dtype(DEVICE) if torch.is_autocast_enabled(DEVICE) else None
        for call, arguments in self.calls:
            tensors: list[tuple[torch.Tensor, Tensor]] = []
            if (
                matches(given.arguments, arguments, tensors)
                and matches(weights, call.weights, tensors)
                and lie_as_verified(tensors)
                and autocast == call.settings.get("autocast")
                and torch.get_default_dtype() == call.settings.get("default_dtype", torch.float32)
                and self.allows_kernel()
            ):
                named = {**given.arguments, **given.kwargs}
                yield call, given.args[: len(call.args)], {name: named[name] for name in call.kwargs}


def guard_function(original: Any, namespace: dict[str, Any], attribute: str | None = None) -> Any:
    guard = Guard(original, namespace)

    @functools.wraps(original)
    def function(*args: Any, **kwargs: Any) -> Any:
        for _, kernel_args, kernel_kwargs in guard.find(args, kwargs, {}) if is_plain_call() else ():
            kernel = guard.kernel.KERNEL_ENTRY
            return (getattr(kernel, attribute) if attribute else kernel)(*kernel_args, **kernel_kwargs)
        return original(*args, **kwargs)

    return function


# <class>
def guard_autograd_function(original: Any, namespace: dict[str, Any]) -> Any:
    apply = original.apply.__func__
    guarded_apply = guard_function(original.apply, namespace, "apply")

    def apply_unless_derived(cls: type, *args: Any, **kwargs: Any) -> Any:
        return guarded_apply(*args, **kwargs) if cls is original else apply(cls, *args, **kwargs)

    original.apply = classmethod(apply_unless_derived)
    return original


def blank(kind: Any, call: Call) -> Any:
    """A module as it was verified, with no memory for its weights. None if it cannot be built so."""
    try:
        with torch.device("meta"):
            module = kind(*call.init[0], **call.init[1])
    except (RuntimeError, NotImplementedError):
        return None
    module.train(call.settings.get("training", True))
    parts = dict(module.named_modules())
    for path, value in call.settings.get("attributes", {}).items():
        owner, _, name = path.rpartition(".")
        if owner in parts:
            setattr(parts[owner], name, value)
    return module


def reads_its_mode(kind: type) -> bool:
    try:
        return any(
            "training" in inspect.getsource(base) for base in kind.__mro__ if base not in torch.nn.Module.__mro__
        )
    except (OSError, TypeError):
        return True


def configuration(module: torch.nn.Module) -> dict[str, tuple[type, dict[str, Any]]]:
    """Each submodule's class and attributes, but for its tensors."""
    usual = vars(torch.nn.Module()).keys()
    found = {}
    for path, part in module.named_modules():
        own = {name: it for name, it in vars(part).items() if name not in usual and not isinstance(it, torch.Tensor)}
        found[path] = (type(part), {**own, "training": part.training} if reads_its_mode(type(part)) else own)
    return found


def is_configured(parts: dict[str, torch.nn.Module], wanted: dict[str, tuple[type, dict[str, Any]]]) -> bool:
    def is_alike(path: str, part: torch.nn.Module) -> bool:
        kind, attributes = wanted[path]
        is_patched = path and (part._forward_hooks or part._forward_pre_hooks or "forward" in vars(part))
        same = (matches(getattr(part, name, None), value, []) for name, value in attributes.items())
        return type(part) is kind and not is_patched and all(same)

    return parts.keys() == wanted.keys() and all(is_alike(path, part) for path, part in parts.items())


def with_weights(twin: torch.nn.Module, parts: dict[str, torch.nn.Module]) -> torch.nn.Module:
    """A shallow copy of the kernel's module that holds the very tensors of the user's."""

    def copied(module: Any, path: str) -> Any:
        copy = object.__new__(type(module))
        vars(copy).update(vars(module))
        if path in parts:
            own = vars(parts[path])
            vars(copy).update((name, it) for name, it in own.items() if isinstance(it, torch.Tensor))
            vars(copy).update(_parameters=own["_parameters"], _buffers=own["_buffers"])
        children = module._modules.items()
        vars(copy)["_modules"] = {
            name: None if child is None else copied(child, f"{path}.{name}".lstrip(".")) for name, child in children
        }
        return copy

    module: torch.nn.Module = copied(twin, "")
    return module


def weights_of(parts: dict[str, torch.nn.Module]) -> dict[str, torch.Tensor]:
    """As `named_parameters` and `named_buffers` give them, and far sooner."""
    weights: dict[int, tuple[str, torch.Tensor]] = {}
    for path, part in parts.items():
        for name, tensor in (*part._parameters.items(), *part._buffers.items()):
            if tensor is not None:
                weights.setdefault(id(tensor), (f"{path}.{name}".lstrip("."), tensor))
    return dict(weights.values())


def guard_module(original: Any, namespace: dict[str, Any]) -> Any:
    forward = original.forward
    guard = Guard(functools.partial(forward, None), namespace)
    prepared: dict[int, Any] = {}

    def prepare(call: Call) -> Any:
        verified, twin = blank(original, call), blank(guard.kernel.KERNEL_ENTRY, call)
        if verified is None or twin is None or weights_of(dict(twin.named_modules())).keys() != call.weights.keys():
            return None
        return configuration(verified), twin

    @functools.wraps(forward)
    def guarded_forward(self: torch.nn.Module, *args: Any, **kwargs: Any) -> Any:
        if type(self) is original and is_plain_call():
            parts = dict(self.named_modules())
            for call, kernel_args, kernel_kwargs in guard.find(args, kwargs, weights_of(parts)):
                if id(call) not in prepared:
                    prepared[id(call)] = prepare(call)
                if prepared[id(call)] and is_configured(parts, prepared[id(call)][0]):
                    return with_weights(prepared[id(call)][1], parts).forward(*kernel_args, **kernel_kwargs)
        return forward(self, *args, **kwargs)

    original.forward = guarded_forward
    return original


# </class>
def guarded(namespace: dict[str, Any]) -> Callable[[Any], Any]:
    """A decorator. `namespace` holds the globals of the original's file."""

    def decorate(original: Any) -> Any:
        # <class>
        if isinstance(original, type) and issubclass(original, torch.nn.Module):
            return guard_module(original, namespace)
        if isinstance(original, type) and issubclass(original, torch.autograd.Function):
            return guard_autograd_function(original, namespace)
        # </class>
        return original if isinstance(original, type | torch.nn.Module) else guard_function(original, namespace)

    return decorate
