"""Keeping a kernel from the rest of the machine, and noticing if it changes the host around it."""

import ctypes
import struct
import sys
from collections.abc import Callable
from types import FunctionType
from typing import Any, TypedDict

SECCOMP_SET_MODE_FILTER = 1
SECCOMP_FILTER_FLAG_TSYNC = 1
WATCHED_PACKAGES = ("hone_host.", "hone_tasks.")


class Seal(TypedDict):
    """`Seal` in `hone-sandbox`: seccomp filters, and the number of the call that installs them."""

    system_call: int
    filters: list[list[list[int]]]


def apply_seal(seal: Seal) -> None:
    """Installs the filters on every thread of this process."""
    libc = ctypes.CDLL(None, use_errno=True)
    for instructions in seal["filters"]:
        packed = b"".join(struct.pack("HBBI", *instruction) for instruction in instructions)
        code = ctypes.create_string_buffer(packed)
        program = struct.pack("HP", len(instructions), ctypes.addressof(code))
        if libc.syscall(
            seal["system_call"], SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, program
        ):
            raise OSError(ctypes.get_errno(), "seccomp refused to seal the worker")


def watch_host() -> Callable[[], str | None]:
    """Records every function in the host's modules and classes.

    Returns a function that names one that has been replaced since, if any has.
    """
    modules = [module for name, module in sys.modules.items() if name.startswith(WATCHED_PACKAGES)]
    classes = [
        value
        for module in modules
        for value in vars(module).values()
        if isinstance(value, type) and value.__module__ == module.__name__
    ]
    owners: list[Any] = [*modules, *classes]
    known = [
        (owner, name, value, value.__code__ if isinstance(value, FunctionType) else None)
        for owner in owners
        for name, value in vars(owner).items()
        if callable(value)
    ]

    # This calls none of the host's other functions, since any of them may be the replaced one.
    def replaced_function() -> str | None:
        for owner, name, value, code in known:
            is_same_object = vars(owner).get(name) is value
            if not is_same_object or (code is not None and value.__code__ is not code):
                return f"{owner.__name__}.{name}"
        return None

    return replaced_function
