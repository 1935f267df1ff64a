"""Whether a call, and the module that is called, are like those that were verified.

torch.compile traces all that a call runs here, and so guards on what it reads.
"""

import enum
import functools
import inspect
import numbers
import types
from collections.abc import Mapping
from typing import Any

import torch

from ._plans import children
from ._weighted import is_capturing

SCALARS = (type(None), bool, int, float, str, bytes, torch.dtype, torch.device, torch.Size, slice)
FUNCTIONS = (types.FunctionType, types.BuiltinFunctionType, type)
MODULE_INTERNALS = frozenset(vars(torch.nn.Module())) - {"training"}
HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
# Deeper objects, such as those that refer to themselves, are not compared.
MAX_DEPTH = 8
# The start of the names under which the kernel's copies of the program's files are imported.
OWN_PREFIX = f"_{__package__.rpartition('.')[2]}_"


def is_counterpart(given: Any, wanted: Any) -> bool:
    """Of a class or a function. The program's own is not the same object as our copy of it."""
    if given is wanted:
        return True
    # Many lambdas and closures can have one name.
    is_named = "<" not in wanted.__qualname__
    is_our_copy = OWN_PREFIX in (wanted.__module__ or "")
    return is_named and is_our_copy and given.__qualname__ == wanted.__qualname__


def stands_for_a_module(wanted: Any) -> bool:
    """It has the attributes that a function reads of a module, and names those that it lacks."""
    return type(wanted) is types.SimpleNamespace and hasattr(wanted, "_lacks")


def reads_alike(module: Any, wanted: types.SimpleNamespace) -> bool:
    for name, item in wanted.__dict__.items():
        if name != "_lacks" and not is_like(getattr(module, name, ...), item):
            return False
    return not any(hasattr(module, name) for name in wanted._lacks)


def is_like(value: Any, wanted: Any, depth: int = 0) -> bool:
    """Where that cannot be told, it is not."""
    if type(wanted) in SCALARS:
        return type(value) is type(wanted) and bool(value == wanted)
    if isinstance(wanted, enum.Enum):
        return is_counterpart(type(value), type(wanted)) and value.name == wanted.name
    if isinstance(wanted, numbers.Number):
        return type(value) is type(wanted) and bool(value == wanted)
    if isinstance(wanted, FUNCTIONS):
        return isinstance(value, FUNCTIONS) and is_counterpart(value, wanted)
    if stands_for_a_module(wanted):
        return reads_alike(value, wanted)
    if depth > MAX_DEPTH or not is_counterpart(type(value), type(wanted)):
        return False
    if isinstance(wanted, list | tuple):
        pairs = zip(value, wanted, strict=False)
        return len(value) == len(wanted) and all(is_like(a, b, depth + 1) for a, b in pairs)
    if isinstance(wanted, dict):
        return len(value) == len(wanted) and all(
            key in value and is_like(value[key], item, depth + 1) for key, item in wanted.items()
        )
    if isinstance(wanted, set | frozenset):
        return bool(value == wanted)
    if isinstance(wanted, torch.Tensor):
        # A graph would not notice that its values have changed.
        if torch.compiler.is_compiling() or is_capturing() or value.requires_grad:
            return False
        is_alike = (value.dtype, value.device) == (wanted.dtype, wanted.device)
        return is_alike and torch.equal(value, wanted)
    if isinstance(wanted, functools.partial):
        parts = [(one.func, one.args, one.keywords) for one in (value, wanted)]
        return is_like(parts[0], parts[1], depth + 1)
    if isinstance(wanted, types.MethodType) or not hasattr(wanted, "__dict__"):
        return False
    return is_like(value.__dict__, wanted.__dict__, depth + 1)


def is_data(value: Any) -> bool:
    if type(value) is dict:
        return all(map(is_data, value.values()))
    return all(map(is_data, value)) if type(value) in (list, tuple) else type(value) in SCALARS


def has_fields(value: Any, kind: type, fields: dict[str, Any]) -> bool:
    """Far sooner than `is_like`, for an object that holds only data, as a model's config does."""
    try:
        return type(value) is kind and bool(value.__dict__ == fields)
    except (RuntimeError, ValueError):
        # A field is now an array.
        return False


def is_immutable(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(is_immutable, value))
    return isinstance(value, (*SCALARS, *FUNCTIONS, enum.Enum))


def passes_an_object(plan: Any) -> bool:
    """The kernel would get its own copy, so what a call does to the program's would be lost."""
    if "json" in plan:
        return not is_immutable(plan["json"]) and not stands_for_a_module(plan["json"])
    return any(passes_an_object(child) for _, child in children(plan))


def take(value: Any, index: int, leaves: dict[int, Any]) -> bool:
    """What was one tensor in two places must be so again."""
    if index in leaves:
        return leaves[index] is value
    leaves[index] = value
    return True


def follows(value: Any, plan: Any, leaves: dict[int, Any]) -> bool:
    """Whether it is nested as a decoded plan says. Puts its flat arguments into `leaves`."""
    if "leaf" in plan:
        return take(value, plan["leaf"], leaves)
    if "json" in plan:
        return is_like(value, plan["json"])
    if "dict" in plan:
        items = plan["dict"]
        if type(value) is not dict or len(value) != len(items):
            return False
        return all(key in value and follows(value[key], items[key], leaves) for key in items)
    if "list" not in plan and "tuple" not in plan:
        return False
    kind = plan.get("named", list if "list" in plan else tuple)
    items = plan["list"] if "list" in plan else plan["tuple"]
    if not is_counterpart(type(value), kind) or len(value) != len(items):
        return False
    return all(follows(one, item, leaves) for one, item in zip(value, items, strict=True))


def member(module: Any, name: str) -> Any:
    """`getattr` finds a parameter only after it has failed elsewhere, which is slow."""
    parameters = module._parameters
    return parameters[name] if name in parameters else getattr(module, name, None)


def names_in(code: types.CodeType) -> set[str]:
    """Strings count, since `getattr` takes them."""
    names = set(code.co_names)
    for constant in code.co_consts:
        if isinstance(constant, str) and constant.isidentifier():
            names.add(constant)
        elif isinstance(constant, types.CodeType):
            names |= names_in(constant)
    return names


def names_read_by(kind: type) -> set[str]:
    """The attributes that a module's methods may look for, once it is built."""
    names = set()
    for base in set(kind.__mro__) - set(torch.nn.Module.__mro__):
        for name, defined in vars(base).items():
            function = defined.fget if isinstance(defined, property) else defined
            if isinstance(function, types.FunctionType) and name != "__init__":
                names |= names_in(getattr(inspect.unwrap(function), "__code__", function.__code__))
    return names


class VerifiedModule:
    """A module as it was built to be judged. `leaves` has the flat index of each weight, by id."""

    def __init__(self, module: torch.nn.Module, leaves: Mapping[int, int], path: str = "") -> None:
        self.kind = type(module)
        self.path = path
        self.attributes = {
            name: value
            for name, value in vars(module).items()
            if name not in MODULE_INTERNALS and name != "forward"
        }
        self.records = {
            name: (type(value), vars(value))
            for name, value in self.attributes.items()
            if getattr(value, "__dict__", None)
            and is_data(vars(value))
            and not isinstance(value, (*FUNCTIONS, torch.Tensor, functools.partial, dict, list))
        }
        tensors = {**module._parameters, **module._buffers}
        self.weights = {name: leaves[id(it)] for name, it in tensors.items() if it is not None}
        self.absent = [name for name, it in {**tensors, **module._modules}.items() if it is None]
        # The verified module took these from its class, or did without them.
        self.unset = sorted(names_read_by(self.kind) - {*vars(module), *tensors, "forward"})
        self.parameter_count = len(module._parameters)
        self.part_names = list(module._modules)
        self.parts = {
            name: VerifiedModule(part, leaves, f"{path}{name}.")
            for name, part in module._modules.items()
            if part is not None
        }

    def difference(self, module: Any, leaves: dict[int, Any]) -> str | None:
        """The path of something that is not as it was. Puts the weights into `leaves`."""
        own = module.__dict__
        # The region's own hooks run around its `forward`. Those of its parts would be skipped.
        if self.path:
            if not is_counterpart(type(module), self.kind):
                return f"{self.path}__class__"
            for name in HOOKS:
                # Read as an attribute, torch.compile would not guard on there being no hooks.
                if len(own[name]) > 0:
                    return self.path + name
            if "forward" in own:
                return f"{self.path}forward"
        for name, wanted in self.attributes.items():
            if name not in own:
                return self.path + name
            is_quick = name in self.records and not torch.compiler.is_compiling()
            if is_quick and has_fields(own[name], *self.records[name]):
                continue
            if not is_like(own[name], wanted):
                return self.path + name
        for name in self.unset:
            if name in own or name in module._buffers:
                return self.path + name
        for name in self.absent:
            if member(module, name) is not None:
                return self.path + name
        for name, index in self.weights.items():
            if not take(member(module, name), index, leaves):
                return self.path + name
        if len(module._parameters) != self.parameter_count:
            return f"{self.path}_parameters"
        if list(module._modules) != self.part_names:
            return f"{self.path}_modules"
        for name, part in self.parts.items():
            if found := part.difference(module._modules[name], leaves):
                return found
        return None
