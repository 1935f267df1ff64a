"""Holding torch to a task's precision, whatever the task's or a kernel's code has switched on."""

import torch

# Each of these overrides the ones above it, unless it is "none".
BACKENDS = ("", "cudnn", "mkldnn", "mkldnn.conv", "mkldnn.rnn")


def pin_precision(precision: str) -> None:
    """Torch has three ways to allow TF32, and refuses to say which holds, even to its compiler, if they disagree."""
    allowed = precision not in ("fp32", "fp64")
    for path in BACKENDS:
        backend = torch.backends
        for name in filter(None, path.split(".")):
            backend = getattr(backend, name, None)  # type: ignore[assignment]
        # Before 2.9, torch has only the two switches below.
        if hasattr(backend, "fp32_precision"):
            backend.fp32_precision = "none"
    torch.set_float32_matmul_precision("high" if allowed else "highest")
    torch.backends.cudnn.allow_tf32 = allowed
