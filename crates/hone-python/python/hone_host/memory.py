"""The oracle's buffer, mapped here and seen as tensors."""

import ctypes
import mmap
from collections.abc import Sequence

import torch

from .channel import Json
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
# Kernels may assume this much alignment, and a read within it cannot fault.
ALIGNMENT = 64


def span(shape: Sequence[int], strides: Sequence[int]) -> int:
    """The elements from the first to the last in memory, gaps included."""
    return (
        0
        if 0 in shape
        else 1 + sum((extent - 1) * stride for extent, stride in zip(shape, strides, strict=True))
    )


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
    def __init__(self, share: Json, descriptor: int | None) -> None:
        self.device = "cuda" if descriptor is None else "cpu"
        if descriptor is None:
            address = ctypes.c_uint64()
            handle = IpcHandle.from_buffer_copy(bytes(share["cuda_handle"]))
            driver("cuIpcOpenMemHandle_v2", ctypes.byref(address), handle, LAZY_PEER_ACCESS)
            self.address = address.value
        else:
            self._mapping = mmap.mmap(descriptor, share["bytes"])

    def tensor(
        self, offset: int, dtype: torch.dtype, shape: Sequence[int], strides: Sequence[int]
    ) -> torch.Tensor:
        """It has a storage of its own, so that torch does not take a call's tensors for aliases."""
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


def isolated(tensor: torch.Tensor, fence: str) -> torch.Tensor:
    """A copy in memory of its own. On the CPU, one of its ends touches a page that cannot be read."""
    count = tensor.untyped_storage().nbytes()
    if tensor.is_cuda or count == 0:
        storage = tensor.untyped_storage().clone()
    else:
        page, room = mmap.PAGESIZE, -(-count // mmap.PAGESIZE) * mmap.PAGESIZE
        mapping = mmap.mmap(-1, room + 2 * page)
        start = page + (room - -(-count // ALIGNMENT) * ALIGNMENT if fence == "after" else 0)
        storage = torch.frombuffer(
            mapping, dtype=torch.uint8, count=count, offset=start
        ).untyped_storage()
        storage.copy_(tensor.untyped_storage())
        for offset in (0, page + room):
            ctypes.CDLL(None).mprotect(
                ctypes.c_void_p(storage.data_ptr() - start + offset), page, 0
            )
    return torch.empty(0, dtype=tensor.dtype, device=tensor.device).set_(
        storage, 0, tensor.shape, tensor.stride()
    )
