"""Calling the compiled kernels."""

import ctypes
import subprocess
from pathlib import Path
from typing import Any

import torch

HERE = Path(__file__).parent
# In the order of hone.h.
DTYPES = "float64 float32 float16 bfloat16 float8_e4m3fn float8_e5m2 int64 int32 int16 int8 uint64 uint32 uint16 uint8 bool"
MAX_WORKSPACES = 64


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

    def __call__(
        self, name: str, known: list[Any], args: list[Any], values: list[Any], device: torch.device
    ) -> None:
        """`known` holds the sizes and dtypes."""
        sizes = [
            ctypes.c_int(DTYPES.split().index(str(one).removeprefix("torch.")))
            if isinstance(one, torch.dtype)
            else ctypes.c_int64(one)
            for one in known
        ]
        stream = torch.cuda.current_stream(device).cuda_stream if device.type == "cuda" else None
        key = (name, device, stream, *known)
        if (workspace := self.workspaces.get(key)) is None:
            count = getattr(self.library, f"{name}_workspace_bytes")
            count.restype = ctypes.c_int64
            workspace = torch.zeros(count(*sizes), dtype=torch.uint8, device=device)
            # A cached workspace is never freed, since a CUDA graph may hold its address. One made
            # during a capture is not cached, because only a replay zeroes it.
            is_capturing = device.type == "cuda" and torch.cuda.is_current_stream_capturing()
            if len(self.workspaces) < MAX_WORKSPACES and not is_capturing:
                self.workspaces[key] = workspace
        raw = [
            ctypes.c_double(value) if arg["role"] == "real" else ctypes.c_void_p(value.data_ptr())
            for arg, value in zip(args, values, strict=True)
            if arg["role"] != "integer"
        ]
        last = (ctypes.c_void_p(workspace.data_ptr()), ctypes.c_void_p(stream))
        if status := getattr(self.library, name)(*sizes, *raw, *last):
            raise RuntimeError(f"{name} failed with status {status}")
