"""The judge server's buffer, mapped into this process and viewed as tensors."""

import ctypes
import mmap
from collections.abc import Sequence
from typing import TypedDict

import torch

from .driver import driver

DTYPES = {
    name: getattr(torch, torch_name)
    for name, torch_name in {
        "fp64": "float64",
        "fp32": "float32",
        "fp16": "float16",
        "bf16": "bfloat16",
        "fp8_e4m3": "float8_e4m3fn",
        "fp8_e5m2": "float8_e5m2",
        "i64": "int64",
        "i32": "int32",
        "i16": "int16",
        "i8": "int8",
        "u64": "uint64",
        "u32": "uint32",
        "u16": "uint16",
        "u8": "uint8",
        "bool": "bool",
    }.items()
    if hasattr(torch, torch_name)
}
LAZY_PEER_ACCESS = 1
# Kernels may assume this much alignment, so a stray read within it cannot be made to fault.
ALIGNMENT = 64


def span(shape: Sequence[int], strides: Sequence[int]) -> int:
    """The elements from the first to the last in memory, gaps included."""
    if 0 in shape:
        return 0
    return 1 + sum((extent - 1) * stride for extent, stride in zip(shape, strides, strict=True))


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


class Share(TypedDict):
    """`Share` in `hone-device`'s `memory.rs`. Only a GPU's buffer has a handle."""

    bytes: int
    cuda_handle: list[int] | None


class IpcHandle(ctypes.Structure):
    _fields_ = (("reserved", ctypes.c_ubyte * 64),)


class DeviceBytes:
    def __init__(self, address: int, count: int) -> None:
        self.__cuda_array_interface__ = {
            "shape": (count,),
            "typestr": "|u1",
            "data": (address, False),
            "version": 2,
        }


class Slots:
    def __init__(self, share: Share, descriptor: int | None) -> None:
        self.device = "cuda" if descriptor is None else "cpu"
        if descriptor is None:
            address = ctypes.c_uint64()
            handle = IpcHandle.from_buffer_copy(bytes(share["cuda_handle"] or ()))
            driver("cuIpcOpenMemHandle_v2", ctypes.byref(address), handle, LAZY_PEER_ACCESS)
            self.address = address.value
        else:
            self._mapping = mmap.mmap(descriptor, share["bytes"])

    def tensor(
        self, offset: int, dtype: torch.dtype, shape: Sequence[int], strides: Sequence[int]
    ) -> torch.Tensor:
        """A view with a storage of its own, so that torch sees no aliasing between arguments."""
        count = span(shape, strides) * dtype.itemsize
        if count == 0:
            return torch.empty_strided(shape, strides, dtype=dtype, device=self.device)
        if self.device == "cuda":
            raw = torch.as_tensor(DeviceBytes(self.address + offset, count), device="cuda")
        else:
            raw = torch.frombuffer(self._mapping, dtype=torch.uint8, count=count, offset=offset)
        return torch.empty(0, dtype=dtype, device=self.device).set_(
            raw.untyped_storage(), 0, shape, strides
        )


class SlotCopy(Slots):
    """The first `count` bytes of the slots, in memory of this process's own."""

    def __init__(self, slots: Slots, count: int) -> None:
        self.device = slots.device
        if self.device == "cuda":
            self._memory = torch.empty(count, dtype=torch.uint8, device="cuda")
            self.address = self._memory.data_ptr()
        else:
            self._mapping = mmap.mmap(-1, count)
        source = slots.tensor(0, torch.uint8, [count], [1])
        self.tensor(0, torch.uint8, [count], [1]).copy_(source)


def isolated(tensor: torch.Tensor, fence: str) -> torch.Tensor:
    """A copy in memory of its own. On the CPU, its `fence` end touches an inaccessible page."""
    count = tensor.untyped_storage().nbytes()
    if tensor.is_cuda or count == 0:
        storage = tensor.untyped_storage().clone()
    else:
        storage = fenced_storage(count, fence)
        storage.copy_(tensor.untyped_storage())
    return torch.empty(0, dtype=tensor.dtype, device=tensor.device).set_(
        storage, 0, tensor.shape, tensor.stride()
    )


def fenced_storage(count: int, fence: str) -> torch.UntypedStorage:
    """`count` bytes between two inaccessible pages, as near to the `fence` one as they can be."""
    page = mmap.PAGESIZE
    accessible = round_up(count, page)
    mapping = mmap.mmap(-1, accessible + 2 * page)
    padding = accessible - round_up(count, ALIGNMENT) if fence == "after" else 0
    raw = torch.frombuffer(mapping, dtype=torch.uint8, count=count, offset=page + padding)
    base = raw.data_ptr() - padding - page
    for address in (base, base + page + accessible):
        ctypes.CDLL(None).mprotect(ctypes.c_void_p(address), page, 0)
    return raw.untyped_storage()
