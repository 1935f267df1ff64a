"""Settings are the keywords that the baseline takes besides its tensors and scalars."""

import inspect
from collections.abc import Collection, Mapping
from typing import Any

import torch

from ._plans import children, rebuild
from ._shared.calls import parameters_of, positional_names  # type: ignore[import-not-found]


def named(parameters: list[inspect.Parameter], args: Collection[Any]) -> dict[str, Any]:
    names = positional_names(parameters)
    return {
        names[index] if index < len(names) else f"arg{index}": arg for index, arg in enumerate(args)
    }


def defaults(parameters: list[inspect.Parameter]) -> dict[str, Any]:
    return {one.name: one.default for one in parameters if one.default is not one.empty}


def holds_a_leaf(plan: Any) -> bool:
    return "leaf" in plan or any(holds_a_leaf(child) for _, child in children(plan))


class CallSettings:
    """A call's constants and defaulted parameters. Each constant is marked by name in the plan."""

    def __init__(self, function: Any, args: list[Any], kwargs: dict[str, Any]) -> None:
        parameters = parameters_of(function)
        passed = named(parameters, args) | kwargs
        self.values = {
            name: value for name, value in defaults(parameters).items() if name not in passed
        }
        self.in_plan: set[str] = set()
        for name, plan in passed.items():
            self.note(name, plan)

    def note(self, name: str, plan: Any) -> None:
        if holds_a_leaf(plan):
            for key, child in children(plan):
                self.note(f"{name}_{key}", child)
            return
        self.values[name] = rebuild(plan, [], {})
        self.in_plan.add(name)
        plan["setting"] = name


class InitSettings:
    """A module's constructor arguments, its mode, and the attributes that were set on it."""

    def __init__(self, entry: Any, init: Any, taken: Collection[str]) -> None:
        is_class = isinstance(entry, type) and not issubclass(entry, torch.autograd.Function)
        parameters = parameters_of(entry.__init__)[1:] if is_class else []
        self.args = named(parameters, init[0])
        self.kwargs = init[1]
        self.context = init[2] if len(init) > 2 else {}
        places = [
            ("argument", *pair) for pair in (defaults(parameters) | self.args | self.kwargs).items()
        ]
        places += [("attribute", *pair) for pair in self.context.get("attributes", {}).items()]
        if isinstance(entry, torch.nn.Module) or (is_class and issubclass(entry, torch.nn.Module)):
            places.append(
                ("mode", "training", self.context.get("training", getattr(entry, "training", True)))
            )
        self.values: dict[str, Any] = {}
        self.places: dict[str, tuple[str, str]] = {}
        for kind, own_name, value in places:
            name = own_name.replace(".", "_")
            # A name may be taken already: `bias` is both a flag and a weight of `nn.Linear`.
            while name in taken or name in self.values:
                name = f"init_{name}"
            self.values[name] = value
            self.places[name] = (kind, own_name)

    def init(self, changed: Mapping[str, Any]) -> Any:
        """As `instantiate` takes it."""
        args = dict(self.args)
        kwargs = dict(self.kwargs)
        context = {**self.context, "attributes": dict(self.context.get("attributes", {}))}
        for name, value in changed.items():
            kind, own_name = self.places[name]
            holders = {
                "argument": args if own_name in args else kwargs,
                "attribute": context["attributes"],
            }
            holders.get(kind, context)[own_name] = value
        return list(args.values()), kwargs, context
