"""A plan says how flat arguments are nested into a call, and holds the constants among them."""

import base64
import pickle
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from ._pickles import have_same_pickle


def decoded(plan: Any, unpickle: Callable[[bytes], Any] = pickle.loads) -> Any:
    """With each pickled constant as a plain one."""
    match plan:
        case {"pickle": text}:
            return {"json": unpickle(base64.b64decode(text))}
        case {"dict": items}:
            return {"dict": {key: decoded(item, unpickle) for key, item in items.items()}}
        case {"list": items}:
            return {"list": [decoded(item, unpickle) for item in items]}
        case {"tuple": items}:
            kind = {"named": decoded(plan["named"], unpickle)["json"]} if "named" in plan else {}
            return {**kind, "tuple": [decoded(item, unpickle) for item in items]}
    return plan


def rebuild(plan: Any, leaves: Sequence[Any], settings: Mapping[str, Any]) -> Any:
    """Nests the flat `leaves` as a decoded plan says. `settings` replace constants by name."""
    if "leaf" in plan:
        return leaves[plan["leaf"]]
    if "setting" in plan and plan["setting"] in settings:
        return settings[plan["setting"]]
    if "json" in plan:
        return plan["json"]
    if "dict" in plan:
        return {key: rebuild(item, leaves, settings) for key, item in plan["dict"].items()}
    if "list" in plan:
        return [rebuild(item, leaves, settings) for item in plan["list"]]
    items = [rebuild(item, leaves, settings) for item in plan["tuple"]]
    return plan["named"](*items) if "named" in plan else tuple(items)


def children(plan: Any) -> list[tuple[Any, Any]]:
    """Each with its key or its index."""
    return list(
        plan["dict"].items()
        if "dict" in plan
        else enumerate(plan.get("list") or plan.get("tuple") or ())
    )


def is_same(one: Any, other: Any) -> bool:
    """Whether two constants are. Where that cannot be told they are not, and the baseline runs."""
    if one is other:
        return True
    if isinstance(one, list | tuple) and isinstance(other, list | tuple):
        return len(one) == len(other) and all(
            is_same(a, b) for a, b in zip(one, other, strict=True)
        )
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(is_same(one[key], other[key]) for key in one)
    if type(one) is not type(other):
        return False
    if one is None or isinstance(one, int | float | str | torch.dtype):
        return bool(one == other)
    if isinstance(one, torch.Tensor):
        return one.dtype == other.dtype and torch.equal(one.cpu(), other.cpu())
    return have_same_pickle(one, other)
