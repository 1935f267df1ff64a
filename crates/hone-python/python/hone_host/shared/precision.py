"""Sets and restores torch's TF32 switches.

Torch has three generations of them. If they disagree, reading one raises an error, even inside
Inductor, so all are always set together.
"""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import torch

# Paths under `torch.backends` that have an `fp32_precision`, from torch 2.9 on. An inner one
# overrides the outer ones, unless it is "none".
BACKENDS = (
    "",
    "cuda.matmul",
    "cudnn",
    "cudnn.conv",
    "cudnn.rnn",
    "mkldnn",
    "mkldnn.matmul",
    "mkldnn.conv",
    "mkldnn.rnn",
)


@functools.cache
def backends() -> list[Any]:
    found = []
    for path in BACKENDS:
        backend: Any = torch.backends
        for name in filter(None, path.split(".")):
            backend = getattr(backend, name, None)
        if hasattr(backend, "fp32_precision"):
            found.append(backend)
    return found


def pin_precision(precision: str) -> None:
    """Holds torch to a task's precision, whatever the task's or a kernel's code has switched on."""
    allowed = precision not in ("fp32", "fp64")
    for backend in backends():
        backend.fp32_precision = "none"
    torch.set_float32_matmul_precision("high" if allowed else "highest")
    torch.backends.cudnn.allow_tf32 = allowed


def switches() -> tuple[str | None, bool | None, list[str]]:
    matmul = cudnn = None
    with contextlib.suppress(RuntimeError):
        matmul = torch.get_float32_matmul_precision()
    with contextlib.suppress(RuntimeError):
        cudnn = torch.backends.cudnn.allow_tf32
    return matmul, cudnn, [backend.fp32_precision for backend in backends()]


@contextlib.contextmanager
def keeping_precision() -> Iterator[None]:
    """Undoes what a kernel switches on as it is imported or built, to spare the user's program."""
    before = switches()
    try:
        yield
    finally:
        if switches() != before:
            matmul, cudnn, values = before
            torch.set_float32_matmul_precision(matmul or "highest")
            torch.backends.cudnn.allow_tf32 = cudnn is not False
            for backend, value in zip(backends(), values, strict=True):
                backend.fp32_precision = value
