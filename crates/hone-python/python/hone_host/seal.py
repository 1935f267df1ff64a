"""Keeping a kernel from the rest of the machine, and noticing if it changes the host around it."""

import ctypes
import struct
import sys
from collections.abc import Callable
from types import FunctionType
from typing import Any

from .channel import Json

SET_MODE_FILTER = ALL_THREADS = 1


def put_on(seal: Json) -> None:
    """As `process/filters.rs` does for native code."""
    libc = ctypes.CDLL(None, use_errno=True)
    for instructions in seal["filters"]:
        code = ctypes.create_string_buffer(
            b"".join(struct.pack("HBBI", *one) for one in instructions)
        )
        program = struct.pack("HP", len(instructions), ctypes.addressof(code))
        if libc.syscall(seal["system_call"], SET_MODE_FILTER, ALL_THREADS, program):
            raise OSError(ctypes.get_errno(), "seccomp refused to seal the worker")


def watch_host() -> Callable[[], str | None]:
    """Returns a function that names a function of the host's that has been replaced since, if any has."""
    owners: list[Any] = [
        module for name, module in sys.modules.items() if name.startswith(f"{__package__}.")
    ]
    owners += [
        one
        for module in owners
        for one in vars(module).values()
        if isinstance(one, type) and one.__module__ == module.__name__
    ]
    known = [
        (owner, name, value, value.__code__ if isinstance(value, FunctionType) else None)
        for owner in owners
        for name, value in vars(owner).items()
        if callable(value)
    ]

    def replaced() -> str | None:
        for owner, name, value, code in known:
            if vars(owner).get(name) is not value or (
                code is not None and value.__code__ is not code
            ):
                return f"{owner.__name__}.{name}"
        return None

    return replaced
