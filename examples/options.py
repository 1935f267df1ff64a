"""The command line that the example programs share."""

import argparse
from collections.abc import Callable
from typing import Any

import torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
# Most CPUs have no fast bf16.
DTYPE = torch.bfloat16 if DEVICE == "cuda" else torch.float32
MODES = ("eager", "default", "reduce-overhead", "max-autotune")


def parse(description: str | None, steps: int) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    mode = "reduce-overhead" if DEVICE == "cuda" else "eager"
    parser.add_argument("--mode", choices=MODES, default=mode, help="torch.compile's mode")
    parser.add_argument("--steps", type=int, default=steps)
    parser.add_argument("--small", action="store_true", help="a model that a CPU can run")
    return parser.parse_args()


def compiled(model: torch.nn.Module, mode: str) -> Callable[..., Any]:
    return model if mode == "eager" else torch.compile(model, mode=mode)
