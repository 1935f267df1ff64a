"""GPU MODE: `reference.py` with `generate_input`, `ref_kernel` and `check_implementation`."""

from typing import Any

import torch
from hone_host.channel import Json
from hone_host.formats import Expected, Format, Inputs


class GpuMode(Format, format_id="gpu_mode"):
    def inputs(self, case: Json, device: str, seed: int) -> Inputs:
        if "seed" in case:
            case = {**case, "seed": (case["seed"] + seed) % 2**31}
        return Inputs([self.snapshot.symbol("generate_input")(**case)], names=["data"])

    def assess(
        self, case: Json, args: list[Any], actual: list[torch.Tensor], expected: Expected
    ) -> Json:
        answer = self.snapshot.symbol("check_implementation")(
            args[0], actual[0] if len(actual) == 1 else tuple(actual)
        )
        # The oldest tasks return just a complaint, which is empty for a pass.
        passed, detail = answer if isinstance(answer, tuple) else (not answer, answer)
        return {
            "passed": bool(passed),
            "detail": str(detail or "its check_implementation accepts the output")[:300],
        }
