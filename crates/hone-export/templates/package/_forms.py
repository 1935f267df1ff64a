"""The containers in which the program's own code returns its results.

The judge takes a list, a tuple and a named tuple for the same, and the program's callers may not.
So a form is learnt from a call of the program's code. It is a plan, whose leaves are flat arguments.
"""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import torch

CONSTANTS = (type(None), str, bytes, torch.dtype, torch.device)


def form_of(value: Any, results: Iterator[int | None], given: Mapping[int, Any]) -> Any:
    """None if it cannot be made again. `results` are the flat indices of its tensors, in order."""
    if isinstance(value, torch.Tensor):
        index = next(results, None)
        for place, argument in given.items():
            if value is argument:
                return {"leaf": place}
        return None if index is None else {"leaf": index}
    if isinstance(value, CONSTANTS):
        return {"json": value}
    kind = type(value)
    if kind is dict:
        fields = value
    elif dataclasses.is_dataclass(value) and isinstance(value, dict):
        # As the outputs of transformers' models are.
        fields = dict(value.items())
    elif kind in (list, tuple) or (isinstance(value, tuple) and hasattr(value, "_fields")):
        items = [form_of(item, results, given) for item in value]
        return None if None in items else {"kind": kind, "items": items}
    else:
        return None
    forms = {key: form_of(item, results, given) for key, item in fields.items()}
    return None if None in forms.values() else {"kind": kind, "fields": forms}


def filled(form: Any, leaves: Mapping[int, Any]) -> Any:
    if "leaf" in form:
        return leaves[form["leaf"]]
    if "json" in form:
        return form["json"]
    kind = form["kind"]
    if "fields" in form:
        fields = {key: filled(item, leaves) for key, item in form["fields"].items()}
        return fields if kind is dict else kind(**fields)
    items = [filled(item, leaves) for item in form["items"]]
    return kind(items) if kind in (list, tuple) else kind(*items)
