"""A call's signature: what its route depends on, so that the route is worked out only once."""

import enum
from collections.abc import Hashable, Iterable
from typing import Any

import torch
from torch.autograd import _profiler_enabled, forward_ad  # type: ignore[attr-defined]

MAX_SIGNATURES = 1024
PLAIN_TENSORS = {torch.Tensor, torch.nn.Parameter}
PLAIN_SCALARS = {type(None), bool, int, float, str, torch.dtype}


def is_observed() -> bool:
    """Whether a mode, a tracer, a transform or the profiler would see a call of an op."""
    return bool(
        torch._C._len_torch_dispatch_stack()
        or torch._C._is_torch_function_mode_enabled()
        or torch._C._is_tracing()
        or torch._C._are_functorch_transforms_active()
        or forward_ad._current_level >= 0
        or _profiler_enabled()
    )


def acts_as_a_plain_tensor(value: Any) -> bool:
    """As a framework's own subclass of Parameter does."""
    return (
        isinstance(value, torch.Tensor)
        and type(value).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
        and not torch.overrides.has_torch_function_unary(value)
    )


def signature_of(values: Iterable[Any], alignment: int, found: list[Any]) -> tuple[Any, ...] | None:
    """Adds to `found`. None if a value is mutable, or is a tensor that only the op can read."""
    for value in values:
        kind = type(value)
        if kind in PLAIN_TENSORS or (kind not in PLAIN_SCALARS and acts_as_a_plain_tensor(value)):
            try:
                address = value.data_ptr()
                found += (
                    value.dtype,
                    value.shape,
                    value.stride(),
                    value.device,
                    value.requires_grad,
                    address % alignment == 0,
                )
            except RuntimeError:
                # It is sparse or nested.
                return None
            # The dispatcher gives real memory to a lazy zero tensor, and to a lazy negation.
            if not address or value.is_neg():
                return None
        elif kind is float:
            # As numbers, -0.0 would equal 0.0, and a NaN would not equal itself.
            found += (kind, value.hex())
        elif kind in PLAIN_SCALARS or isinstance(value, enum.Enum):
            found += (kind, value)
        elif kind in (tuple, torch.Size) and PLAIN_SCALARS.issuperset(map(type, value)):
            found += (kind, repr(value))
        else:
            return None
    return tuple(found)


def remember(known: dict[Any, Any], signature: Hashable, route: Any) -> None:
    if len(known) >= MAX_SIGNATURES:
        known.clear()
    known[signature] = route
