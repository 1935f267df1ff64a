"""The kernel that runs before each call in context, and writes that call's activations.

`neighbour.cu` and the numbers in `samples.json` are those with which the kernel was judged.
"""

import ctypes
import functools
import os
import tempfile
from pathlib import Path
from typing import Any

import torch

from .driver import driver, function_in, launch  # type: ignore[import-not-found]
from .slots import gpu

CLOCK_RATE_ATTRIBUTE = 13


def nvrtc() -> ctypes.CDLL:
    """The copy that torch was installed with, or else the CUDA toolkit's."""
    name = f"libnvrtc.so.{str(torch.version.cuda).partition('.')[0]}"
    installed = Path(torch.__file__).parents[1].glob(f"nvidia/*/lib/{name}")
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda")).glob(f"lib*/{name}")
    path = next(installed, None) or next(toolkit, None)
    if path is None:
        return ctypes.CDLL(name)
    # NVRTC opens its builtins by name alone, which finds them only if they are loaded already.
    for builtins in path.parent.glob("libnvrtc-builtins.so.*"):
        ctypes.CDLL(str(builtins), ctypes.RTLD_GLOBAL)
    return ctypes.CDLL(str(path))


def compiled(source: bytes, architecture: str) -> bytes:
    library = nvrtc()

    def call(function: str, *args: Any) -> None:
        if status := getattr(library, function)(*args):
            raise RuntimeError(f"{function} failed with status {status}")

    program = ctypes.c_void_p()
    call("nvrtcCreateProgram", ctypes.byref(program), source, b"neighbour.cu", 0, None, None)
    flags = (ctypes.c_char_p * 1)(f"--gpu-architecture={architecture}".encode())
    call("nvrtcCompileProgram", program, len(flags), flags)
    size = ctypes.c_size_t()
    call("nvrtcGetCUBINSize", program, ctypes.byref(size))
    cubin = ctypes.create_string_buffer(size.value)
    call("nvrtcGetCUBIN", program, cubin)
    return cubin.raw


@functools.cache
def function_named(symbol: str) -> Any:
    source = Path(__file__).with_name("neighbour.cu").read_bytes()
    with tempfile.NamedTemporaryFile() as file:
        file.write(compiled(source, f"sm_{gpu().major}{gpu().minor}"))
        file.flush()
        return function_in(file.name, symbol)


def cycles_per_nanosecond() -> float:
    device = ctypes.c_int()
    driver("cuCtxGetDevice", ctypes.byref(device))
    kilohertz = ctypes.c_int()
    driver("cuDeviceGetAttribute", ctypes.byref(kilohertz), CLOCK_RATE_ATTRIBUTE, device)
    return kilohertz.value / 1e6


class Neighbour:
    """It launches on the stream that was current when it was made."""

    def __init__(self, spec: Any) -> None:
        self.function = function_named(spec["symbol"])
        self.blocks: int = gpu().multi_processor_count
        self.threads: int = spec["threads"]
        cycles = [int(time * cycles_per_nanosecond()) for time in spec["nanoseconds"]]
        self.numbers: list[int] = [*cycles, *spec["spans"]]
        self.stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)

    def launch(self, slot_address: int) -> None:
        launch(self.function, self.blocks, self.threads, self.stream, [slot_address, *self.numbers])
