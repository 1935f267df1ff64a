"""The calls that a kernel was verified on."""

import contextlib
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from . import _ranges  # type: ignore[attr-defined]
from ._memory import are_apart, has_strides, is_aligned  # type: ignore[import-not-found]
from ._plans import children, decoded, is_same, rebuild  # type: ignore[import-not-found]

CONTRACT = json.loads(Path(__file__).with_name("contract.json").read_text(encoding="utf-8"))
DEVICE = CONTRACT["device"]


class Case:
    """One workload, or with `rules`, all the sizes within the task's ranges."""

    def __init__(self, spec: Any) -> None:
        self.spec = spec
        self.args: list[Any] = spec["args"]
        self.plan = spec["plan"]
        self.init = rebuild(decoded(self.plan["init"]), [], {})
        outputs = [{"leaf": index} for index in self.plan["results"] if index is not None]
        self.call = decoded(
            {"list": self.plan["args"] + (outputs if CONTRACT["takes_outputs"] else [])}
        )
        self.rules = spec["rules"] and getattr(_ranges, spec["rules"])
        self.layouts = [layout_of(arg) for arg in self.args]

    def leaves(
        self, args: Sequence[Any], weights: Mapping[str, torch.Tensor]
    ) -> dict[int, Any] | None:
        """The flat arguments by their places, if they are this case's."""
        if weights.keys() != self.plan["state"].keys():
            return None
        leaves = {index: weights[name] for name, index in self.plan["state"].items()}
        if not self.gather(self.call, args, leaves):
            return None
        layouts = self.layouts
        if self.rules:
            known = self.rules.read(*(leaves[index] for index in self.spec["given"]))
            if known is None or not self.rules.is_verified(*known):
                return None
            layouts = self.rules.layouts(*known)
        if not all(fits(value, layouts[index]) for index, value in leaves.items()):
            return None
        read = [value for index, value in leaves.items() if self.args[index].get("role") == "in"]
        return (
            leaves if are_apart([leaves[index] for index in self.written(leaves)], read) else None
        )

    def written(self, leaves: dict[int, Any]) -> list[int]:
        return [index for index in leaves if self.args[index].get("role", "in") != "in"]

    def gather(self, plan: Any, value: Any, leaves: dict[int, Any]) -> bool:
        """Whether `value` is nested as the plan is, and has its constants."""
        if "view" in plan:
            whole = whole_of(value, plan["view"], self.args[plan["leaf"]]["shape"])
            return (
                whole is not None
                and leaves.setdefault(plan["leaf"], whole).data_ptr() == whole.data_ptr()
            )
        if "leaf" in plan:
            return leaves.setdefault(plan["leaf"], value) is value
        if "json" in plan:
            return bool(is_same(value, plan["json"]))
        parts = children(plan)
        if "dict" in plan:
            is_alike = isinstance(value, dict) and value.keys() == plan["dict"].keys()
        else:
            is_alike = isinstance(value, list | tuple) and len(value) == len(parts)
        return is_alike and all(self.gather(part, value[key], leaves) for key, part in parts)


def layout_of(arg: Any) -> Any:
    return (
        (getattr(torch, arg["dtype"]), tuple(arg["shape"]), arg["strides"])
        if "shape" in arg
        else arg["value"]
    )


def fits(value: Any, layout: Any) -> bool:
    """A scalar's layout is its value, or None where rules have checked it."""
    if not isinstance(layout, tuple):
        return layout is None or (isinstance(value, int | float) and value == layout)
    if not isinstance(value, torch.Tensor) or value.layout != torch.strided:
        return False
    is_alike = (value.dtype, value.shape, value.device.type) == (*layout[:2], DEVICE)
    return is_alike and has_strides(value, layout[2]) and is_aligned(value)


def whole_of(value: Any, view: Any, shape: list[int]) -> torch.Tensor | None:
    """The memory that `value` shares with other arguments, if it is that `view` of it."""
    if not isinstance(value, torch.Tensor) or [list(value.shape), list(value.stride())] != view[:2]:
        return None
    start = int(value.storage_offset()) - view[2]
    is_inside = (
        start >= 0 and (start + shape[0]) * value.element_size() <= value.untyped_storage().nbytes()
    )
    return value.as_strided(shape, (1,), start) if is_inside else None


def all_cases() -> list[Case]:
    cases = []
    for spec in CONTRACT["cases"]:
        # A constant whose class is not here cannot be passed here either.
        with contextlib.suppress(ImportError, AttributeError):
            cases.append(Case(spec))
    return cases
