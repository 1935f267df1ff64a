from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from ..channel import Json
from ..snapshots import Snapshot

Expected = Callable[[], list[torch.Tensor]]


@dataclass
class Inputs:
    args: Sequence[Any]
    kwargs: dict[str, Any] = field(default_factory=dict)
    # By default, those of the reference's parameters.
    names: Sequence[str] = ()
    # The names of tensors whose values have a domain.
    fixed: Sequence[str] = ()
    # By name, those that take the place of a module's initial ones.
    weights: dict[str, torch.Tensor] = field(default_factory=dict)


class Format(ABC):
    # A kernel must return what the reference does, down to its tuples and keys.
    fixes_structure = True

    def __init__(self, settings: Json, snapshot: Snapshot) -> None:
        self.settings, self.snapshot = settings, snapshot

    def load(self) -> None:
        """Imports the task's code, to fail now if it is going to."""
        self.snapshot.module()

    @abstractmethod
    def inputs(self, case: Json, device: str, seed: int) -> Inputs:
        """Torch's generator is seeded already, and `device` is the default."""

    def init(self, case: Json) -> tuple[Any, ...]:
        """The arguments and keywords with which a module is built, as `modules.instantiate` takes them."""
        return (), {}

    def output_name(self, place: int) -> str | None:
        return None

    def assess(
        self, case: Json, args: list[Any], actual: list[torch.Tensor], expected: Expected
    ) -> Json:
        """`{"passed", "detail"}`, or None if the format has no checker."""
        return None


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
    least = 1.0
    for got, wanted in zip(actual, expected, strict=True):
        close = sum(
            int(torch.isclose(ours, theirs, rtol, atol).sum())
            for ours, theirs in pieces(got, wanted)
        )
        least = min(least, close / got.numel() if got.numel() else 1)
    return {
        "passed": least == 1,
        "detail": f"{least:.2%} of elements within atol {atol:g} and rtol {rtol:g}",
    }
