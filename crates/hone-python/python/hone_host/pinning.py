import ast
import contextlib
from typing import Any


def autotuner_name(tuner: Any) -> str:
    return str(tuner.base_fn.__qualname__)


def pin_autotuner(tuner: Any, pins: dict[str, int]) -> None:
    """Has a `triton.autotune` use the configurations that were judged, and not choose again."""
    for pin, place in pins.items():
        name, _, key = pin.partition(" ")
        if name == autotuner_name(tuner) and place < len(tuner.configs):
            with contextlib.suppress(ValueError, SyntaxError):
                tuner.cache.setdefault(ast.literal_eval(key), tuner.configs[place])
