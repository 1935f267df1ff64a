"""What differs between task formats: where inputs come from, and what the format's own checker says."""

from ..channel import Json
from ..snapshots import Snapshot
from .base import Format, Inputs
from .gpu_mode import GpuMode
from .kernelbench import KernelBench
from .own import Own
from .trace import FlashInfer, SolExecBench

__all__ = ["Format", "Inputs", "format_of"]

FORMATS: dict[str, type[Format]] = {
    "hone": Own,
    "kernelbench": KernelBench,
    "gpu_mode": GpuMode,
    "flashinfer": FlashInfer,
    "sol_execbench": SolExecBench,
}


def format_of(script: Json, snapshot: Snapshot) -> Format:
    return FORMATS[script["format"]](script["settings"], snapshot)
