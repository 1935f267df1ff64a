"""What a call launches, read from a capture of it, as `cuda/launches.rs` does for native code."""

import ctypes
import math
from collections.abc import Callable
from ctypes import byref, c_int, c_size_t, c_uint, c_void_p

import torch

from .channel import Json
from .driver import driver, handle

KERNEL_NODE = 0
SHARED_BYTES, LOCAL_BYTES, REGISTERS = 1, 3, 4


class NodeParams(ctypes.Structure):
    _fields_ = (
        ("function", c_void_p),
        ("grid", c_uint * 3),
        ("block", c_uint * 3),
        ("shared", c_uint),
        ("params", c_void_p),
        ("extra", c_void_p),
        ("kernel", c_void_p),
        ("context", c_void_p),
    )


def launches(call: Callable[[], object], stream: c_void_p) -> list[Json]:
    capture = torch.cuda.CUDAGraph()
    capture.capture_begin()
    try:
        call()
        # Torch keeps a finished graph to itself.
        status, graph, count = c_int(), c_void_p(), c_size_t()
        driver("cuStreamGetCaptureInfo_v2", stream, byref(status), None, byref(graph), None, None)
        driver("cuGraphGetNodes", graph, None, byref(count))
        nodes = (c_void_p * count.value)()
        if count.value:
            driver("cuGraphGetNodes", graph, nodes, byref(count))
        return [describe(node) for node in map(c_void_p, nodes) if kind_of(node) == KERNEL_NODE]
    finally:
        capture.capture_end()


def kind_of(node: c_void_p) -> int:
    kind = c_int()
    driver("cuGraphNodeGetType", node, byref(kind))
    return kind.value


def number(function: str, *args: object) -> int:
    value = c_int()
    driver(function, byref(value), *args)
    return value.value


def describe(node: c_void_p) -> Json:
    params, name = NodeParams(), ctypes.c_char_p()
    driver("cuGraphKernelNodeGetParams_v2", node, byref(params))
    function = (
        c_void_p(params.function)
        if params.function
        else handle("cuKernelGetFunction", c_void_p(params.kernel))
    )
    driver("cuFuncGetName", byref(name), function)
    threads = math.prod(params.block)
    resident = number(
        "cuOccupancyMaxActiveBlocksPerMultiprocessor", function, threads, c_size_t(params.shared)
    )
    launch = {
        "blocks": math.prod(params.grid),
        "threads": threads,
        "registers": number("cuFuncGetAttribute", REGISTERS, function),
        "local_bytes": number("cuFuncGetAttribute", LOCAL_BYTES, function),
        "shared_bytes": number("cuFuncGetAttribute", SHARED_BYTES, function) + params.shared,
        "occupancy": resident
        * threads
        / torch.cuda.get_device_properties(0).max_threads_per_multi_processor,
    }
    return {"name": (name.value or b"").decode(errors="replace"), "launch": launch}
