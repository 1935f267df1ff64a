"""A Python kernel that is a module, or stands in for one."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from ._cases import DEVICE, Case
from ._shared.modules import instantiate  # type: ignore[import-not-found]
from ._weighted import WeightedModule, without_side_effects  # type: ignore[import-not-found]

Weights = Mapping[str, torch.Tensor]


class ModuleKernel:
    """`original` is the reference's class, if it is a module."""

    def __init__(self, entry: Any, original: Any) -> None:
        self.entry = entry
        self.original = original
        self.instances: dict[Case, Any] = {}

    def instance(self, case: Case) -> Any:
        if case not in self.instances:
            make, original = (
                functools.partial(instantiate, it, case.init, DEVICE)
                for it in (self.entry, self.original)
            )
            shapes = case.spec["weight_shapes"]
            self.instances[case] = (
                WeightedModule(make, shapes, original, None)
                if shapes
                else without_side_effects(make)
            )
        return self.instances[case]

    def serves(self, case: Case, weights: Weights) -> bool:
        return not weights or bool(self.instance(case).serves(weights))

    def __call__(
        self, case: Case, leaves: dict[int, Any], args: Sequence[Any], weights: Weights
    ) -> Any:
        return self.instance(case)(weights, args, {}) if weights else self.instance(case)(*args)
