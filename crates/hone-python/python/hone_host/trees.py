"""Nested arguments as a flat list, and the JSON plan that puts them together again."""

import base64
import math
import pickle
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from .channel import Json
from .memory import span
from .shared.tensors import tensors_in

# Numbers nested deeper are settings rather than arguments, and stay in the plan.
DEEPEST_SCALAR = 2


@dataclass
class Leaf:
    name: str
    value: torch.Tensor | int | float


def bounds(tensor: torch.Tensor) -> tuple[int, int]:
    start = int(tensor.storage_offset())
    return start, start + span(tensor.shape, tensor.stride())


def storage_of(tensor: torch.Tensor) -> tuple[int, torch.dtype]:
    """Unlike an address, this tells apart the storages of tensors that have no memory."""
    return tensor.untyped_storage()._cdata, tensor.dtype


@dataclass
class Flattener:
    """Views that share memory become one leaf, so that they still share it when they are rebuilt."""

    everything: Any
    leaves: list[Leaf] = field(default_factory=list)
    _places: dict[Any, int] = field(default_factory=dict)

    def add(self, name: str, value: torch.Tensor | float) -> int:
        name = re.sub(r"\W", "_", name, flags=re.ASCII)
        name = f"arg_{name}" if name[:1].isdigit() else name
        while any(leaf.name == name for leaf in self.leaves):
            name += "_"
        self.leaves.append(Leaf(name, value))
        return len(self.leaves) - 1

    def plan(self, value: Any, name: str, depth: int = 1) -> Json:
        if isinstance(value, torch.Tensor):
            return self._plan_tensor(value, name)
        if type(value) is list or type(value) is tuple:
            return {
                type(value).__name__: [
                    self.plan(item, f"{name}_{n}", depth + 1) for n, item in enumerate(value)
                ]
            }
        if type(value) is dict and all(isinstance(key, str) for key in value):
            return {
                "dict": {
                    key: self.plan(item, f"{name}_{key}", depth + 1) for key, item in value.items()
                }
            }
        if isinstance(value, tuple) and hasattr(value, "_fields"):
            items = [
                self.plan(item, f"{name}_{key}", depth + 1)
                for key, item in zip(value._fields, value, strict=True)
            ]
            return {"named": constant(type(value)), "tuple": items}
        is_number = (type(value) is int and abs(value) < 2**63) or (
            type(value) is float and math.isfinite(value)
        )
        return (
            {"leaf": self.add(name, value)}
            if is_number and depth <= DEEPEST_SCALAR
            else constant(value)
        )

    def _plan_tensor(self, tensor: torch.Tensor, name: str) -> Json:
        storage = storage_of(tensor)
        sharing = [
            other
            for other in tensors_in(self.everything)
            if storage_of(other) == storage and other.numel()
        ]
        geometries = {(other.shape, other.stride(), other.storage_offset()) for other in sharing}
        if len(geometries) <= 1:
            if storage not in self._places:
                self._places[storage] = self.add(name, tensor)
            return {"leaf": self._places[storage]}
        start, end = (
            min(bounds(other)[0] for other in sharing),
            max(bounds(other)[1] for other in sharing),
        )
        if storage not in self._places:
            self._places[storage] = self.add(name, tensor.as_strided((end - start,), (1,), start))
        return {
            "leaf": self._places[storage],
            "view": [tensor.shape, tensor.stride(), bounds(tensor)[0] - start],
        }


def constant(value: Any) -> Json:
    if value is None or type(value) in (bool, str):
        return {"json": value}
    plan = {"pickle": base64.b64encode(pickle.dumps(value)).decode()}
    # A patch shows it to people.
    return {**plan, "source": repr(value)} if is_literal(value) else plan


def is_literal(value: Any) -> bool:
    """Whether its `repr` makes it again, where torch is imported."""
    if type(value) in (tuple, list, dict):
        return all(map(is_literal, value.items() if type(value) is dict else value))
    return type(value) in (type(None), bool, int, str, torch.dtype) or (
        type(value) is float and math.isfinite(value)
    )


def rebuild(plan: Json, leaves: Sequence[Any]) -> Any:
    match plan:
        case {"leaf": place, "view": view}:
            return leaves[place].as_strided(*view)
        case {"leaf": place}:
            return leaves[place]
        case {"named": kind, "tuple": items}:
            return rebuild(kind, leaves)(*(rebuild(item, leaves) for item in items))
        case {"tuple": items}:
            return tuple(rebuild(item, leaves) for item in items)
        case {"list": items}:
            return [rebuild(item, leaves) for item in items]
        case {"dict": items}:
            return {key: rebuild(item, leaves) for key, item in items.items()}
        case {"pickle": text}:
            # The task's own code wrote it, and this process is confined.
            return pickle.loads(base64.b64decode(text))
    return plan["json"]
