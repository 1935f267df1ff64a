"""What the generated guards are made of."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch


class Rules(NamedTuple):
    """One signature's guards. `read` takes the arguments, and the others take what it returns."""

    read: Callable[..., list[Any] | None]
    is_verified: Callable[..., bool]
    part: Callable[..., int]
    layouts: Callable[..., list[Any]]
    dtypes: tuple[tuple[torch.dtype, ...], ...]


def is_tensor(value: Any, rank: int, device: str) -> bool:
    if not isinstance(value, torch.Tensor) or value.layout != torch.strided:
        return False
    return value.dim() == rank and value.device.type == device


def is_integer(value: Any) -> bool:
    return isinstance(value, int | torch.SymInt)


def is_real(value: Any) -> bool:
    return isinstance(value, int | float | torch.SymInt | torch.SymFloat)
