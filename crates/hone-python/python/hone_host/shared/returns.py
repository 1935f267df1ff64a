"""Compares the structure of what a call returns with the reference's.

An outline is that structure as JSON. For `(tensor, {"n": 3})` it is
`{"items": [{"result": "tensor"}, {"fields": {"n": {"result": "int"}}}]}`.
"""

import dataclasses
import numbers
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import torch


class Mismatch(Exception):
    """What was returned has another structure than the reference's."""


def outline_of(value: Any) -> Any:
    """Each tensor, number and list of numbers is a result. Any other leaf is a constant."""
    if isinstance(value, torch.Tensor):
        return {"result": "tensor"}
    if kind := number_kind(value):
        return {"result": kind}
    if (fields := fields_of(value)) is not None:
        return {"fields": {key: outline_of(item) for key, item in fields.items()}}
    if isinstance(value, list | tuple):
        kinds = {number_kind(item) for item in value}
        if isinstance(value, list) and len(kinds) == 1 and None not in kinds:
            return {"result": kinds.pop(), "list": True}
        return {"items": [outline_of(item) for item in value]}
    if value is None or isinstance(value, str | bytes | torch.dtype | torch.device):
        return {"constant": repr(value)}
    raise TypeError(
        f"it returns a {type(value).__name__}; hone compares tensors, numbers, text and their containers"
    )


def results_in(value: Any, outline: Any, where: str = "the result") -> list[Any]:
    """The results in `value`, in the outline's order.

    Keys may come in any order, and lists, tuples and named tuples are interchangeable.
    """
    match outline:
        case {"result": "tensor"}:
            require(isinstance(value, torch.Tensor), where, value, "a tensor")
        case {"result": kind, "list": True}:
            fits = isinstance(value, list | tuple) and all(is_number(item, kind) for item in value)
            require(fits, where, value, f"a list of {kind}s")
        case {"result": kind}:
            require(is_number(value, kind), where, value, f"a Python {kind}")
        case {"fields": wanted}:
            fields = fields_of(value) or {}
            require(
                fields.keys() == wanted.keys(),
                where,
                value,
                f"a dict with the keys {', '.join(wanted)}",
            )
            return [
                one
                for key in wanted
                for one in results_in(fields[key], wanted[key], f"`{key}` of {where}")
            ]
        case {"items": wanted}:
            fits = isinstance(value, list | tuple) and len(value) == len(wanted)
            require(fits, where, value, f"a tuple of {len(wanted)}")
            pairs = enumerate(zip(value, wanted, strict=True))
            return [
                one
                for index, (item, part) in pairs
                for one in results_in(item, part, f"item {index} of {where}")
            ]
        case {"constant": text}:
            require(repr(value) == text, where, value, text)
            return []
    return [value]


def number_kind(value: Any) -> str | None:
    if isinstance(value, bool):
        return "bool"
    if isinstance(value, numbers.Integral):
        return "int"
    return "float" if isinstance(value, numbers.Real) else None


def is_number(value: Any, kind: str) -> bool:
    return number_kind(value) == kind or (kind, number_kind(value)) == ("float", "int")


def fields_of(value: Any) -> dict[str, Any] | None:
    if isinstance(value, Mapping):
        return {key if isinstance(key, str) else repr(key): item for key, item in value.items()}
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return vars(value) if isinstance(value, SimpleNamespace) else None


def require(holds: bool, where: str, value: Any, wanted: str) -> None:
    if not holds:
        raise Mismatch(f"{where} is {described(value)}, and should be {wanted}")


def described(value: Any) -> str:
    if (fields := fields_of(value)) is not None:
        return f"a dict with the keys {', '.join(fields)}"
    if isinstance(value, list | tuple):
        return f"a tuple of {len(value)}"
    if isinstance(value, torch.Tensor):
        return "a tensor"
    if value is None or isinstance(value, str | numbers.Real):
        return repr(value)[:80]
    return f"a {type(value).__name__}"


def layout_of(tensor: torch.Tensor) -> str | None:
    """Callers rely on these layouts, as `.view()` does. Any other strides are incidental."""
    if tensor.is_contiguous():
        return "contiguous"
    channels_last = {4: torch.channels_last, 5: torch.channels_last_3d}.get(tensor.dim())
    if channels_last and tensor.is_contiguous(memory_format=channels_last):
        return "channels-last"
    return None
