"""What the host asks of a task format: how inputs are made, and what the format's own check says.

The adapters themselves are in the package `hone_tasks.formats`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from .channel import Json
from .snapshots import Snapshot

Expected = Callable[[], list[torch.Tensor]]

ADAPTERS: dict[str, type["Format"]] = {}


@dataclass
class Inputs:
    args: Sequence[Any]
    kwargs: dict[str, Any] = field(default_factory=dict)
    # The names of `args`. By default they are those of the reference's parameters.
    names: Sequence[str] = ()
    # The tensors that cannot take arbitrary values, so that input families leave them alone.
    fixed: Sequence[str] = ()
    # Weights that replace a module's initial ones.
    weights: dict[str, torch.Tensor] = field(default_factory=dict)


class Format(ABC):
    """An adapter. A subclass gives its format's id, as in `class X(Format, format_id="x")`."""

    # Whether a kernel must return what the reference does, down to its tuples and keys.
    fixes_structure = True

    def __init_subclass__(cls, format_id: str) -> None:
        ADAPTERS[format_id] = cls

    def __init__(self, settings: Json, snapshot: Snapshot) -> None:
        self.settings = settings
        self.snapshot = snapshot

    def load(self) -> None:
        """Imports the task's code, so that a missing package is reported early."""
        self.snapshot.module()

    @abstractmethod
    def inputs(self, case: Json, device: str, seed: int) -> Inputs:
        """Torch's generator is seeded already, and `device` is the default."""

    def init(self, case: Json) -> tuple[Any, ...]:
        """A module's constructor arguments and keywords, as `instantiate` takes them."""
        return (), {}

    def output_name(self, index: int) -> str | None:
        return None

    def assess(
        self, case: Json, args: list[Any], actual: list[torch.Tensor], expected: Expected
    ) -> Json:
        """`{"passed", "detail"}`, or None if the format has no checker."""
        return None


def format_of(script: Json, snapshot: Snapshot) -> Format:
    return ADAPTERS[script["format"]](script["settings"], snapshot)


def pieces(got: torch.Tensor, wanted: torch.Tensor) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    """Both in fp32, a piece at a time, since an output may fill much of the device."""
    for ours, theirs in zip(
        got.flatten().split(1 << 26), wanted.flatten().split(1 << 26), strict=True
    ):
        yield ours.float(), theirs.float()


def within(
    actual: list[torch.Tensor], expected: list[torch.Tensor], atol: float, rtol: float
) -> Json:
    """Whether every element is within the tolerances, as `torch.allclose` has it."""
    worst = 1.0
    for got, wanted in zip(actual, expected, strict=True):
        close = sum(
            int(torch.isclose(ours, theirs, rtol, atol).sum())
            for ours, theirs in pieces(got, wanted)
        )
        worst = min(worst, close / got.numel() if got.numel() else 1)
    return {
        "passed": worst == 1,
        "detail": f"{worst:.2%} of elements within atol {atol:g} and rtol {rtol:g}",
    }
