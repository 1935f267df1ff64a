"""Makes `triton.autotune` reuse the configurations that were judged, in place of choosing again."""

import ast
import contextlib
from typing import Any


def autotuner_name(tuner: Any) -> str:
    return str(tuner.base_fn.__qualname__)


def pin_autotuner(tuner: Any, pins: dict[str, int]) -> None:
    """`pins` maps "NAME CACHE_KEY" to the index of a configuration."""
    for pin, index in pins.items():
        name, _, key = pin.partition(" ")
        if name == autotuner_name(tuner) and index < len(tuner.configs):
            with contextlib.suppress(ValueError, SyntaxError):
                tuner.cache.setdefault(ast.literal_eval(key), tuner.configs[index])


def pin_autotuners_in(namespace: dict[str, Any], pins: dict[str, int]) -> None:
    """Pins every autotuner among a module's globals, even one under `triton.heuristics`."""
    for value in list(namespace.values()):
        while hasattr(value, "fn") and not hasattr(value, "configs"):
            value = value.fn
        if type(value).__name__ == "Autotuner":
            pin_autotuner(value, pins)
