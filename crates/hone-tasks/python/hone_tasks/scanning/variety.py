"""Finds the classes whose instances differ in more ways than a task has workloads for."""

from collections import defaultdict
from typing import Any

import torch

from ..recording.instances import attributes_of
from ..recording.workloads import MAX_SETTING_VALUES


class Variety:
    """An export serves only instances like those that were verified, so it would miss the rest."""

    def __init__(self) -> None:
        self.seen: set[int] = set()
        self.values: dict[Any, set[float]] = defaultdict(set)

    def obstacle(self, module: torch.nn.Module) -> str | None:
        """Why its class cannot be a task, if this instance shows that."""
        if id(module) in self.seen or any(map(torch.nn.parameter.is_lazy, module.parameters())):
            return None
        self.seen.add(id(module))
        # Instances whose weights differ in shape get workloads of their own anyway.
        shapes = tuple(weight.shape for weight in module.parameters())
        for path, value in attributes_of(module).items():
            if type(value) in (int, float):
                values = self.values[type(module), shapes, path]
                values.add(value)
                if len(values) > MAX_SETTING_VALUES:
                    return f"its instances have over {MAX_SETTING_VALUES} values of `{path}`"
        return None
