"""Sends the calls of `ENTRY` that were verified to the kernel in KERNEL_MODULE.py.

Any other call runs the original code: one with other shapes, dtypes, strides, scalars or settings, one on another
device, one that needs a gradient which was not verified, and one that is being compiled or traced.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping
from operator import is_
from typing import Any, NamedTuple

import torch

MAX_REMEMBERED_CALLS = 1024
PLAIN_TENSORS = {torch.Tensor, torch.nn.Parameter}
SCALARS = {type(None), bool, int, float, str}


class Tensor(NamedTuple):
    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    # For tensors that share memory: a name for that memory, and the bytes from its start.
    view: tuple[str, int] | None = None
    # Whether its gradient was verified.
    gradient: bool = False


class Call(NamedTuple):
    args: list[Any]
    kwargs: dict[str, Any]
    weights: dict[str, Tensor]
    # A module's constructor's arguments and keywords, and perhaps the settings.
    init: tuple[Any, ...] = ((), {})
    # Whether its backward pass was verified.
    backward: bool = False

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


def stands_for_a_module(wanted: Any) -> bool:
    """It has the attributes that `ENTRY` reads of a module, and names those that it lacks."""
    return type(wanted).__name__ == "SimpleNamespace" and hasattr(wanted, "_lacks")


def as_judged(value: Any, wanted: Any) -> Any:
    return wanted if stands_for_a_module(wanted) else value


# </pickle>
def matches(value: Any, wanted: Any, tensors: list[tuple[torch.Tensor, Tensor]]) -> bool:
    """Adds the tensors that it meets to `tensors`."""
    if value is wanted:
        return True
    if type(wanted) in SCALARS:
        return type(value) is type(wanted) and bool(value == wanted)
    if isinstance(wanted, Tensor):
        tensors.append((value, wanted))
        return (
            type(value) in PLAIN_TENSORS
            and not (value.is_nested or value.is_neg())
            and (value.layout, value.dtype, value.shape)
            == (torch.strided, wanted.dtype, wanted.shape)
            and all(
                size == 1 or a == b
                for size, a, b in zip(value.shape, value.stride(), wanted.strides, strict=True)
            )
            and is_verified_device(value.device)
        )
    # <pickle>
    if stands_for_a_module(wanted):
        read = {name: item for name, item in vars(wanted).items() if name != "_lacks"}
        own = {
            name: getattr(value, name) for name in (*read, *wanted._lacks) if hasattr(value, name)
        }
        return matches(own, read, tensors)
    # </pickle>
    if type(value) is not type(wanted):
        return False
    # A convolution's sizes are tuples of small integers, of which Python keeps one object each.
    if type(wanted) is tuple and len(value) == len(wanted) and all(map(is_, value, wanted)):
        return True
    if isinstance(value, torch.Tensor):
        return False
    if isinstance(wanted, dict):
        return value.keys() == wanted.keys() and all(
            matches(value[key], wanted[key], tensors) for key in wanted
        )
    if isinstance(wanted, list | tuple):
        return len(value) == len(wanted) and all(
            matches(a, b, tensors) for a, b in zip(value, wanted, strict=True)
        )
    return (value == wanted) is True


capability_of = functools.cache(torch.cuda.get_device_capability)


def is_verified_device(device: torch.device) -> bool:
    if device.type != DEVICE:
        return False
    return DEVICE == "cpu" or (
        device.index == torch.cuda.current_device() and capability_of(device) == CAPABILITY
    )


def lie_as_verified(tensors: list[tuple[torch.Tensor, Tensor]]) -> bool:
    """Whether they are aligned, and share memory only where they did then."""
    starts: dict[str | int, tuple[int, int]] = {}
    for place, (tensor, wanted) in enumerate(tensors):
        memory, offset = wanted.view or (place, 0)
        start = (tensor.untyped_storage().data_ptr(), tensor.data_ptr() - offset)
        if start[1] % 16 or starts.setdefault(memory, start) != start:
            return False
    return len({storage for storage, _ in starts.values()}) == len(starts)


def have_verified_gradients(tensors: list[tuple[torch.Tensor, Tensor]]) -> bool:
    """Whether none needs a gradient, or else just those do whose gradients were verified."""
    needed = [tensor.requires_grad and torch.is_grad_enabled() for tensor, _ in tensors]
    return not any(needed) or needed == [wanted.gradient for _, wanted in tensors]


def as_verified(gradient: Any) -> Any:
    """No upstream gradient was expanded, as that of `sum` is, or unaligned, as that of `cat` may be."""
    if gradient is None or gradient.layout != torch.strided:
        return gradient
    if 0 in gradient.stride() or gradient.storage_offset() * gradient.element_size() % 16:
        return gradient.clone(memory_format=torch.contiguous_format)
    return gradient


def before_backward(upstream: tuple[Any, ...]) -> tuple[Any, ...]:
    if torch.is_grad_enabled():
        raise RuntimeError(
            "only the first derivatives of `ENTRY` were verified; "
            "for `create_graph=True`, remove its `@guarded`"
        )
    return tuple(map(as_verified, upstream))


def watch_backward(returned: Any) -> None:
    if isinstance(returned, torch.Tensor):
        if returned.grad_fn is not None:
            returned.grad_fn.register_prehook(before_backward)
    elif isinstance(returned, list | tuple):
        for item in returned:
            watch_backward(item)
    elif isinstance(returned, Mapping):
        watch_backward(list(returned.values()))
    elif hasattr(returned, "__dict__"):
        watch_backward(vars(returned))


def summary(values: tuple[Any, ...], found: list[Any]) -> tuple[Any, ...] | None:
    """Adds all that `matches` and `lie_as_verified` look at, if there are only tensors and scalars."""
    storages: dict[int, int] = {}
    for value in values:
        kind = type(value)
        if kind in SCALARS:
            found += (kind, value)
            continue
        if kind not in PLAIN_TENSORS or value.is_neg():
            return None
        try:
            storage = value.untyped_storage().data_ptr()
            found += (
                value.dtype,
                value.shape,
                value.stride(),
                value.device,
                value.requires_grad,
                storages.setdefault(storage, len(storages)),
                storage % 16,
                value.storage_offset(),
            )
        except RuntimeError:
            # It is sparse or nested.
            return None
    return tuple(found)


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
        self.remembered: dict[Any, list[Call]] = {}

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
        for name in USED if torch.is_grad_enabled() else ():
            value = self.namespace.get(name)
            if isinstance(value, torch.nn.Module) or (
                isinstance(value, torch.Tensor) and value.requires_grad
            ):
                return False
        for name, value in CONSTANTS.items():
            if not matches(self.namespace.get(name), value, []):
                return False
        if self.kernel is None:
            return False
        for name in SHARED:
            if name in self.namespace:
                setattr(self.kernel, name, self.namespace[name])
        return True

    def find(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], weights: dict[str, Any]
    ) -> list[Call]:
        """The verified calls that this one is like. Comparing takes longer than a small kernel, so it is remembered."""
        autocast = torch.get_autocast_dtype(DEVICE) if torch.is_autocast_enabled(DEVICE) else None
        is_on_a_gpu = DEVICE == "cuda" and torch.cuda.is_initialized()
        gpu = torch._C._cuda_getDevice() if is_on_a_gpu else None
        context = [
            gpu,
            autocast,
            torch.is_grad_enabled(),
            torch.get_default_dtype(),
            *kwargs,
            0,
            *weights,
            0,
        ]
        key = summary((*args, *kwargs.values(), *weights.values()), context)
        found = self.remembered.get(key)
        if found is None:
            found = self.compare(args, kwargs, weights, autocast)
            if len(self.remembered) >= MAX_REMEMBERED_CALLS:
                self.remembered.clear()
            if key:
                self.remembered[key] = found
        return found if found and self.allows_kernel() else []

    def compare(
        self, args: Any, kwargs: dict[str, Any], weights: dict[str, Any], autocast: Any
    ) -> list[Call]:
        try:
            given = self.bound(args, kwargs).arguments
        except TypeError:
            return []
        found = []
        for call, arguments in self.calls:
            tensors: list[tuple[torch.Tensor, Tensor]] = []
            if (
                matches(given, arguments, tensors)
                and matches(weights, call.weights, tensors)
                and have_verified_gradients(tensors)
                and lie_as_verified(tensors)
                and autocast == call.settings.get("autocast")
                and torch.get_default_dtype() == call.settings.get("default_dtype", torch.float32)
            ):
                found.append(call)
        return found

    def run(self, kernel: Any, call: Call, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Gives the kernel its arguments in the form that the verified call did, since its defaults may differ."""
        if len(args) != len(call.args) or kwargs.keys() != call.kwargs.keys():
            given = self.bound(args, kwargs)
            named = {**given.arguments, **given.kwargs}
            args = given.args[: len(call.args)]
            kwargs = {name: named[name] for name in call.kwargs}
        # <pickle>
        args = tuple(map(as_judged, args, call.args))
        kwargs = {name: as_judged(value, call.kwargs[name]) for name, value in kwargs.items()}
        # </pickle>
        returned = kernel(*args, **kwargs)
        if call.backward:
            watch_backward(returned)
        return returned


def guard_function(original: Any, namespace: dict[str, Any], attribute: str | None = None) -> Any:
    guard = Guard(original, namespace)

    @functools.wraps(original)
    def function(*args: Any, **kwargs: Any) -> Any:
        if is_plain_call() and (calls := guard.find(args, kwargs, {})):
            kernel = guard.kernel.KERNEL_ENTRY
            return guard.run(
                getattr(kernel, attribute) if attribute else kernel, calls[0], args, kwargs
            )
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
            "training" in inspect.getsource(base)
            for base in kind.__mro__
            if base not in torch.nn.Module.__mro__
        )
    except (OSError, TypeError):
        return True


def configuration(module: torch.nn.Module) -> dict[str, tuple[type, dict[str, Any]]]:
    """Each submodule's class and attributes, but for its tensors."""
    usual = vars(torch.nn.Module()).keys()
    found = {}
    for path, part in module.named_modules():
        own = {
            name: it
            for name, it in vars(part).items()
            if name not in usual and not isinstance(it, torch.Tensor)
        }
        found[path] = (
            type(part),
            {**own, "training": part.training} if reads_its_mode(type(part)) else own,
        )
    return found


def is_configured(
    parts: dict[str, torch.nn.Module], wanted: dict[str, tuple[type, dict[str, Any]]]
) -> bool:
    if parts.keys() != wanted.keys():
        return False
    for path, (kind, attributes) in wanted.items():
        own = vars(parts[path])
        is_patched = path and (
            own["_forward_hooks"] or own["_forward_pre_hooks"] or "forward" in own
        )
        if type(parts[path]) is not kind or is_patched:
            return False
        for name, value in attributes.items():
            if name not in own or not (own[name] is value or matches(own[name], value, [])):
                return False
    return True


def with_weights(twin: Any, parts: dict[str, torch.nn.Module]) -> Any:
    """A shallow copy of the kernel's module that holds the very tensors of the user's."""
    copy = object.__new__(type(twin))
    state = twin.__dict__.copy()
    path, names = state["_counterpart"]
    if path in parts:
        users = parts[path].__dict__
        for name in names:
            state[name] = users[name]
    if children := state["_modules"]:
        state["_modules"] = {
            name: None if child is None else with_weights(child, parts)
            for name, child in children.items()
        }
    object.__setattr__(copy, "__dict__", state)
    return copy


def weights_of(parts: dict[str, torch.nn.Module]) -> dict[str, torch.Tensor]:
    """As `named_parameters` and `named_buffers` give them, and far sooner."""
    weights = {}
    seen = {id(None)}
    for path, part in parts.items():
        state = part.__dict__
        for tensors in state["_parameters"], state["_buffers"]:
            for name, tensor in tensors.items():
                if id(tensor) not in seen:
                    seen.add(id(tensor))
                    weights[f"{path}.{name}" if path else name] = tensor
    return weights


def guard_module(original: Any, namespace: dict[str, Any]) -> Any:
    forward = original.forward
    guard = Guard(functools.partial(forward, None), namespace)
    prepared: dict[int, Any] = {}

    def prepare(call: Call) -> Any:
        verified = blank(original, call)
        twin = blank(guard.kernel.KERNEL_ENTRY, call)
        if (
            verified is None
            or twin is None
            or weights_of(dict(twin.named_modules())).keys() != call.weights.keys()
        ):
            return None
        parts = dict(verified.named_modules())
        for path, part in twin.named_modules():
            plain = [name for name, value in vars(part).items() if isinstance(value, torch.Tensor)]
            if plain and not (path in parts and set(plain) <= vars(parts[path]).keys()):
                return None
            part._counterpart = (path, ["_parameters", "_buffers", *plain])
        return configuration(verified), twin

    @functools.wraps(forward)
    def guarded_forward(self: torch.nn.Module, *args: Any, **kwargs: Any) -> Any:
        if type(self) is original and is_plain_call():
            parts = dict(self.named_modules()) if self._modules else {"": self}
            for call in guard.find(args, kwargs, weights_of(parts)):
                if id(call) not in prepared:
                    prepared[id(call)] = prepare(call)
                if prepared[id(call)]:
                    wanted, twin = prepared[id(call)]
                    if is_configured(parts, wanted):
                        return guard.run(with_weights(twin, parts).forward, call, args, kwargs)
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
        return (
            original
            if isinstance(original, type | torch.nn.Module)
            else guard_function(original, namespace)
        )

    return decorate
