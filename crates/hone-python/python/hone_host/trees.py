"""Turns nested arguments into a flat list of leaves, and a JSON plan that nests them again.

The plan of `[x, {"mode": "sum"}]` is `{"list": [{"leaf": 0}, {"dict": {"mode": {"json": "sum"}}}]}`
"""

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
from .storage import StorageKey, storage_of

# Numbers nested deeper are settings rather than arguments, and stay in the plan.
MAX_SCALAR_DEPTH = 2


@dataclass
class Leaf:
    name: str
    value: torch.Tensor | int | float


@dataclass
class Flattener:
    """Views that share memory become one leaf, so that they still share it once rebuilt."""

    # All that will be flattened, in which views of one storage are looked for.
    arguments: Any
    leaves: list[Leaf] = field(default_factory=list)
    _indices: dict[StorageKey, int] = field(default_factory=dict)

    def add(self, name: str, value: torch.Tensor | float) -> int:
        """Adds a leaf under a unique identifier made from `name`, and returns its index."""
        name = re.sub(r"\W", "_", name, flags=re.ASCII)
        name = f"arg_{name}" if name[:1].isdigit() else name
        while any(leaf.name == name for leaf in self.leaves):
            name += "_"
        self.leaves.append(Leaf(name, value))
        return len(self.leaves) - 1

    def plan(self, value: Any, name: str, depth: int = 1) -> Json:
        if isinstance(value, torch.Tensor):
            return self._plan_tensor(value, name)

        def plan_item(key: int | str, item: Any) -> Json:
            return self.plan(item, f"{name}_{key}", depth + 1)

        if type(value) is list or type(value) is tuple:
            return {type(value).__name__: [plan_item(*pair) for pair in enumerate(value)]}
        if type(value) is dict and all(isinstance(key, str) for key in value):
            return {"dict": {key: plan_item(key, item) for key, item in value.items()}}
        if isinstance(value, tuple) and hasattr(value, "_fields"):
            items = [plan_item(*pair) for pair in zip(value._fields, value, strict=True)]
            return {"named": constant(type(value)), "tuple": items}
        if is_scalar(value) and depth <= MAX_SCALAR_DEPTH:
            return {"leaf": self.add(name, value)}
        return constant(value)

    def _plan_tensor(self, tensor: torch.Tensor, name: str) -> Json:
        storage = storage_of(tensor)
        sharing = [
            other
            for other in tensors_in(self.arguments)
            if storage_of(other) == storage and other.numel()
        ]
        geometries = {(other.shape, other.stride(), other.storage_offset()) for other in sharing}
        if len(geometries) <= 1:
            if storage not in self._indices:
                self._indices[storage] = self.add(name, tensor)
            return {"leaf": self._indices[storage]}
        start = min(int(other.storage_offset()) for other in sharing)
        end = max(end_of(other) for other in sharing)
        if storage not in self._indices:
            self._indices[storage] = self.add(name, tensor.as_strided((end - start,), (1,), start))
        return {
            "leaf": self._indices[storage],
            "view": [tensor.shape, tensor.stride(), tensor.storage_offset() - start],
        }


def end_of(tensor: torch.Tensor) -> int:
    """The offset in its storage just past its last element."""
    return int(tensor.storage_offset()) + span(tensor.shape, tensor.stride())


def is_scalar(value: Any) -> bool:
    """Whether it fits an i64 or a finite fp64 argument."""
    if type(value) is int:
        return abs(value) < 2**63
    return type(value) is float and math.isfinite(value)


def constant(value: Any) -> Json:
    if value is None or type(value) in (bool, str):
        return {"json": value}
    plan = {"pickle": base64.b64encode(pickle.dumps(value)).decode()}
    # A patch writes the source, which people can read, in place of the pickle.
    return {**plan, "source": repr(value)} if is_literal(value) else plan


def is_literal(value: Any) -> bool:
    """Whether its `repr` evaluates to it, in a module that imports torch."""
    if type(value) in (tuple, list, dict):
        return all(map(is_literal, value.items() if type(value) is dict else value))
    return type(value) in (type(None), bool, int, str, torch.dtype) or (
        type(value) is float and math.isfinite(value)
    )


def rebuild(plan: Json, leaves: Sequence[Any]) -> Any:
    match plan:
        case {"leaf": index, "view": view}:
            return leaves[index].as_strided(*view)
        case {"leaf": index}:
            return leaves[index]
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


def rebuild_call(
    args: list[Json], kwargs: dict[str, Json], leaves: Sequence[Any]
) -> tuple[list[Any], dict[str, Any]]:
    return rebuild({"list": args}, leaves), rebuild({"dict": kwargs}, leaves)
