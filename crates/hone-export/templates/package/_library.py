"""Calling the compiled kernels."""

import ctypes
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

HERE = Path(__file__).parent
# In the order of hone.h.
DTYPES = "float64 float32 float16 bfloat16 float8_e4m3fn float8_e5m2 int64 int32 int16 int8 uint64 uint32 uint16 uint8 bool"
MAX_WORKSPACES = 64

# Takes each tensor's address and each real number, in the order of the arguments.
Function = Callable[[list[Any]], None]


class Library:
    def __init__(self, device: str) -> None:
        path = HERE / "native" / f"lib{HERE.name}.so"
        # It has not been installed, and is imported from where it was written.
        if not path.exists():
            subprocess.run(["sh", path.with_name("build.sh")], check=True)
        if device == "cuda":
            ctypes.CDLL("libcuda.so.1", ctypes.RTLD_GLOBAL)
        self.library = ctypes.CDLL(str(path))
        self.workspaces: dict[Any, torch.Tensor] = {}

    def workspace(self, key: Any, size: int, device: torch.device) -> torch.Tensor:
        if (workspace := self.workspaces.get(key)) is None:
            workspace = torch.zeros(size, dtype=torch.uint8, device=device)
            # A cached workspace is never freed, since a CUDA graph may hold its address. One made
            # during a capture is not cached, because only a replay zeroes it.
            is_capturing = device.type == "cuda" and torch.cuda.is_current_stream_capturing()
            if len(self.workspaces) < MAX_WORKSPACES and not is_capturing:
                self.workspaces[key] = workspace
        return workspace

    def function(
        self, name: str, known: list[Any], args: list[Any], device: torch.device
    ) -> Function:
        """`known` holds the sizes and dtypes. `device` must be the current one."""
        sizes = [
            ctypes.c_int(DTYPES.split().index(str(one).removeprefix("torch.")))
            if isinstance(one, torch.dtype)
            else ctypes.c_int64(one)
            for one in known
        ]
        count = getattr(self.library, f"{name}_workspace_bytes")
        count.restype = ctypes.c_int64
        workspace_bytes = count(*sizes)
        kinds = [
            ctypes.c_double if arg["role"] == "real" else ctypes.c_void_p
            for arg in args
            if arg["role"] != "integer"
        ]
        entry = self.library[name]
        entry.argtypes = [*map(type, sizes), *kinds, ctypes.c_void_p, ctypes.c_void_p]
        key = (name, device, *known)
        gpu = device.index if device.type == "cuda" else None

        def function(raw: list[Any]) -> None:
            # As Triton and Inductor ask for it. `current_stream` takes as long as a launch.
            stream = None if gpu is None else torch._C._cuda_getCurrentRawStream(gpu)
            address = None
            if workspace_bytes:
                workspace = self.workspace((key, stream), workspace_bytes, device)
                address = workspace.data_ptr()
            if status := entry(*sizes, *raw, address, stream):
                raise RuntimeError(f"{name} failed with status {status}")

        return function
