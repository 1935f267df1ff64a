"""Compiles a C or CUDA kernel, and calls it."""

import ast
import ctypes
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from ._build import build  # type: ignore[import-not-found]
from ._call import LAST_FIELDS, last_values  # type: ignore[import-not-found]
from ._cases import DEVICE, Case

Extents = ctypes.POINTER(ctypes.c_int64)


class Arg(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("dtype", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("data", ctypes.c_void_p),
        ("shape", Extents),
        ("strides", Extents),
        ("integer", ctypes.c_int64),
        ("number", ctypes.c_double),
    )


class Size(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("value", ctypes.c_int64))


class Call(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32),
        ("arg_count", ctypes.c_uint32),
        ("args", ctypes.POINTER(Arg)),
        ("size_count", ctypes.c_uint64),
        ("sizes", ctypes.POINTER(Size)),
        ("workspace", ctypes.c_void_p),
        ("workspace_bytes", ctypes.c_uint64),
        *LAST_FIELDS,
    )


class Launch:
    """What a case's calls have in common."""

    def __init__(self, spec: Any) -> None:
        self.args = (Arg * len(spec["args"]))()
        for raw, arg in zip(self.args, spec["args"], strict=True):
            raw.name, raw.dtype, raw.rank = arg["name"].encode(), arg["code"], -1
            if "shape" in arg:
                raw.rank = len(arg["shape"])
                raw.shape, raw.strides = (
                    (ctypes.c_int64 * raw.rank)(*arg[key]) for key in ("shape", "strides")
                )
            else:
                raw.integer, raw.number = int(arg["value"]), arg["value"]
        sizes = [Size(name.encode(), size) for name, size in spec["sizes"].items()]
        self.sizes = (Size * len(sizes))(*sizes)
        self.workspace = torch.zeros(spec["workspace"], dtype=torch.uint8, device=DEVICE)


class NativeKernel:
    def __init__(self, files: dict[str, str], command: list[str]) -> None:
        self.launches: dict[Case, Launch] = {}
        if DEVICE == "cuda":
            ctypes.CDLL("libcuda.so.1", ctypes.RTLD_GLOBAL)
        with tempfile.TemporaryDirectory() as folder:
            for path, text in files.items():
                Path(folder, path).parent.mkdir(parents=True, exist_ok=True)
                Path(folder, path).write_text(text, encoding="utf-8")
            self.launch = ctypes.CDLL(str(build(Path(folder), command))).hone_launch

    def serves(self, case: Case, weights: Any) -> bool:
        return True

    def __call__(self, case: Case, leaves: dict[int, Any], args: Any, weights: Any) -> Any:
        if case not in self.launches:
            self.launches[case] = Launch(case.spec)
        launch = self.launches[case]
        values = dict(leaves)
        for index, (raw, arg) in enumerate(zip(launch.args, case.args, strict=True)):
            if index not in values:
                dtype = getattr(torch, arg["dtype"])
                values[index] = torch.empty_strided(
                    arg["shape"], arg["strides"], dtype=dtype, device=DEVICE
                )
            if "shape" in arg:
                raw.data = values[index].data_ptr()
        scratch = (launch.workspace.data_ptr(), case.spec["workspace"])
        call = Call(
            1,
            len(launch.args),
            launch.args,
            len(launch.sizes),
            launch.sizes,
            *scratch,
            *last_values(),
        )
        if status := self.launch(ctypes.byref(call)):
            raise RuntimeError(f"the kernel failed with status {status}")
        results = [values[index] for index in case.spec["returned"]]
        for at, updated in enumerate(case.plan.get("updated", ())):
            if updated:
                whole = values[updated["leaf"]]
                shape, strides, offset = updated["view"]
                results[at] = whole.as_strided(shape, strides, whole.storage_offset() + offset)
        if outline := case.plan.get("returns"):
            return nested(outline, iter(results))
        return results[0] if len(results) == 1 else tuple(results)


def nested(outline: Any, results: Iterator[torch.Tensor]) -> Any:
    """The structure that the reference returns, with its numbers as Python's."""
    match outline:
        case {"result": "tensor"}:
            return next(results)
        case {"result": _}:
            return next(results).tolist()
        case {"fields": fields}:
            return {key: nested(part, results) for key, part in fields.items()}
        case {"items": items}:
            return tuple(nested(part, results) for part in items)
    text = outline["constant"]
    if text.startswith("device("):
        return torch.device(DEVICE)
    return (
        getattr(torch, text.removeprefix("torch."))
        if text.startswith("torch.")
        else ast.literal_eval(text)
    )
