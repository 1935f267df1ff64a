"""Runs a reference in float64, whatever dtypes it names."""

from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map
from torch.utils.flop_counter import flop_registry

NARROW = (torch.float32, torch.float16, torch.bfloat16)
FP8 = (torch.float8_e4m3fn, torch.float8_e5m2)


def widened(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.double() if value.dtype in NARROW else value
    return torch.float64 if isinstance(value, torch.dtype) and value in NARROW else value


class InFloat64(TorchDispatchMode):
    """Widens every operator's arguments, and counts its FLOPs.

    Casting the inputs would not be enough: a `.float()` or a `torch.zeros(...)` narrows them again.
    """

    def __init__(self) -> None:
        super().__init__()
        self.flops = 0
        # Each tensor that was rounded to fp8, and what it was before.
        self._quantized: list[tuple[torch.Tensor, torch.Tensor]] = []

    def unrounded(self, result: torch.Tensor) -> torch.Tensor:
        """An fp8 result's values before rounding, which show how close it came to the next code."""
        for codes, values in self._quantized:
            is_same = codes.data_ptr() == result.data_ptr() and codes.numel() == result.numel()
            if is_same and result.is_contiguous():
                return values.reshape(result.shape)
        return result

    def __enter__(self) -> Any:
        self._default = torch.get_default_dtype()
        torch.set_default_dtype(torch.float64)
        return super().__enter__()

    def __exit__(self, *exception: object) -> None:
        torch.set_default_dtype(self._default)
        super().__exit__(*exception)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # The first argument of a view or of an in-place write must not become a wider copy.
        kept = 1 if func.is_view or func._schema.is_mutable else 0
        args = (*args[:kept], *tree_map(widened, args[kept:]))
        kwargs = tree_map(widened, kwargs or {})
        result = func(*args, **kwargs)
        is_cast = func is torch.ops.aten._to_copy.default
        if is_cast and result.dtype in FP8 and result.is_contiguous():
            self._quantized.append((result, args[0].clone()))
        if formula := flop_registry.get(func.overloadpacket):
            self.flops += formula(*args, **kwargs, out_val=result)
        return result
