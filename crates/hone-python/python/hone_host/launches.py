"""Listing the kernels that a call launches, by capturing it in a graph.

`hone-device`'s `cuda/launches.rs` does the same for native code.
"""

import ctypes
import math
from collections.abc import Callable
from ctypes import byref, c_int, c_size_t, c_uint, c_void_p
from typing import TypedDict

import torch

from .driver import driver, handle

KERNEL_NODE = 0
# Values of `CUfunction_attribute`.
SHARED_BYTES = 1
LOCAL_BYTES = 3
REGISTERS = 4


class KernelLaunch(TypedDict):
    """`Kernel` in `hone-core`'s `profile.rs`, without its code and counters."""

    name: str
    launch: dict[str, float]


class NodeParams(ctypes.Structure):
    """`CUDA_KERNEL_NODE_PARAMS_v2`."""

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


def launches(call: Callable[[], object], stream: c_void_p) -> list[KernelLaunch]:
    capture = torch.cuda.CUDAGraph()
    capture.capture_begin()
    try:
        call()
        # Torch does not expose a finished graph, so this one is read during its capture.
        status = c_int()
        graph = c_void_p()
        count = c_size_t()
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


def describe(node: c_void_p) -> KernelLaunch:
    params = NodeParams()
    driver("cuGraphKernelNodeGetParams_v2", node, byref(params))
    if params.function:
        function = c_void_p(params.function)
    else:
        function = handle("cuKernelGetFunction", c_void_p(params.kernel))
    name = ctypes.c_char_p()
    driver("cuFuncGetName", byref(name), function)
    threads = math.prod(params.block)
    resident_blocks = number(
        "cuOccupancyMaxActiveBlocksPerMultiprocessor", function, threads, c_size_t(params.shared)
    )
    threads_per_sm = torch.cuda.get_device_properties(0).max_threads_per_multi_processor
    launch = {
        "blocks": math.prod(params.grid),
        "threads": threads,
        "registers": number("cuFuncGetAttribute", REGISTERS, function),
        "local_bytes": number("cuFuncGetAttribute", LOCAL_BYTES, function),
        "shared_bytes": number("cuFuncGetAttribute", SHARED_BYTES, function) + params.shared,
        "occupancy": resident_blocks * threads / threads_per_sm,
    }
    return {"name": (name.value or b"").decode(errors="replace"), "launch": launch}
