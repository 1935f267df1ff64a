"""The CUDA driver, called directly.

Going around torch means that a kernel gains nothing by replacing torch's events or `synchronize`.
"""

import ctypes
import functools
from pathlib import Path
from typing import Any, TypedDict

PERSISTING_L2_LIMIT = 6
DEFAULT_STREAM = ctypes.c_void_p()
NON_BLOCKING = 1


class Producer(TypedDict):
    """`Producer` in `hone-device`'s `host/native.rs`."""

    cubin: str
    offset: int
    bytes: int
    delay_nanoseconds: int
    calls_on_side_stream: bool
    on_default_stream: bool


@functools.cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def driver(function: str, *args: Any) -> None:
    if status := getattr(_library(), function)(*args):
        text = ctypes.c_char_p()
        _library().cuGetErrorString(status, ctypes.byref(text))
        raise RuntimeError(f"{function} failed: {(text.value or b'unknown error').decode()}")


def handle(function: str, *args: Any) -> ctypes.c_void_p:
    """Calls a function that returns a handle through its first parameter."""
    made = ctypes.c_void_p()
    driver(function, ctypes.byref(made), *args)
    return made


def carve_out() -> int:
    """The bytes of L2 that are set aside for persisting accesses, or 0 without that feature."""
    size = ctypes.c_size_t()
    _library().cuCtxGetLimit(ctypes.byref(size), PERSISTING_L2_LIMIT)
    return size.value


def restore_carve_out(size: int) -> None:
    """Keeps a kernel from holding its own inputs in L2, or leaving its opponents less of it."""
    _library().cuCtxResetPersistingL2Cache()
    if carve_out() != size:
        _library().cuCtxSetLimit(PERSISTING_L2_LIMIT, ctypes.c_size_t(size))


@functools.cache
def function_in(cubin: str, symbol: str) -> ctypes.c_void_p:
    module = handle("cuModuleLoadData", Path(cubin).read_bytes())
    return handle("cuModuleGetFunction", module, symbol.encode())


def launch(
    function: ctypes.c_void_p, blocks: int, threads: int, stream: ctypes.c_void_p, args: list[int]
) -> None:
    """Launches a kernel whose parameters all have 64 bits."""
    values = [ctypes.c_uint64(arg) for arg in args]
    params = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
    driver("cuLaunchKernel", function, blocks, 1, 1, threads, 1, 1, 0, stream, params, None)


def produce_late(producer: Producer, address: int, stream: ctypes.c_void_p) -> None:
    """Scrambles some bytes, and queues the kernel that will restore them."""
    function = function_in(producer["cubin"], "hone_late_producer")
    for delay in (0, producer["delay_nanoseconds"]):
        driver("cuCtxSynchronize")
        launch(function, 1, 256, stream, [address, producer["bytes"], delay])
