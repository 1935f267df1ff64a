"""KernelBench: one file with `Model`, `get_init_inputs` and `get_inputs`."""

from collections.abc import Sequence
from typing import Any

import torch
from hone_host.channel import Json
from hone_host.formats import Expected, Format, Inputs, within
from hone_host.shared.modules import WEIGHT_SEED


class KernelBench(Format, format_id="kernelbench"):
    def inputs(self, case: Json, device: str, seed: int) -> Inputs:
        return Inputs(self.snapshot.symbol("get_inputs")())

    def init(self, case: Json) -> tuple[Sequence[Any], dict[str, Any]]:
        torch.manual_seed(WEIGHT_SEED)
        return self.snapshot.symbol("get_init_inputs")(), {}

    def assess(
        self, case: Json, args: list[Any], actual: list[torch.Tensor], expected: Expected
    ) -> Json:
        tolerance = 1e-4 if actual[0].dtype == torch.float32 else 1e-2
        return within(actual, expected(), tolerance, tolerance)
