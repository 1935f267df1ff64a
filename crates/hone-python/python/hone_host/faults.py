"""Turning exceptions into replies that say what is needed to fix the code, and no more."""

import contextlib
import os
import re
import traceback

import torch

from .channel import Json

# A JIT builds during the first call, so its errors come from a call. They are recognized by the
# names of their classes, and never by their text.
BUILD_ERRORS = {
    "CompilationError",
    "OutOfResources",
    "PTXASError",
    "BackendCompilerFailed",
    "InductorError",
}
MAX_FRAMES = 4
MAX_CHARACTERS = 1800
# With less GPU memory free than this, libraries fail with errors that do not mention memory.
MIN_FREE_BYTES = 256 << 20
DRIVER_OUT_OF_MEMORY = re.compile(r"(CUDA error|Triton Error \[CUDA\]): out of memory")


class Wrong(Exception):
    """The kernel ran, and returned something that cannot be the answer."""


def explain(error: BaseException) -> str:
    """The exception, and the frames that are in the user's files."""
    snapshots = os.path.join(os.environ["HOME"], "files-")
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if frame.filename.startswith(snapshots)
    ]
    text = f"{type(error).__name__}: {error}".strip()
    if error.__cause__ is not None and str(error.__cause__) not in text:
        text += f"\n{type(error.__cause__).__name__}: {error.__cause__}"
    if len(text) > MAX_CHARACTERS:
        text = f"{text[: MAX_CHARACTERS // 3]}\n…\n{text[-MAX_CHARACTERS * 2 // 3 :]}"
    for frame in frames[-MAX_FRAMES:]:
        path = frame.filename.removeprefix(snapshots).partition("/")[2]
        text += f"\n  {path}:{frame.lineno}: {frame.line}"
    return text


def is_out_of_memory(error: BaseException) -> bool:
    """torch.compile wraps such an error in one of its own, and the driver's has no class."""
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, torch.cuda.OutOfMemoryError) or DRIVER_OUT_OF_MEMORY.match(str(cause)):
            return True
        cause = cause.__context__
    return False


def memory_headroom(error: BaseException) -> Json | None:
    """If the GPU's memory has run out, how much of it there was for this process."""
    # After a kernel has faulted, this query fails too.
    with contextlib.suppress(RuntimeError):
        if torch.cuda.is_initialized():
            free, total = torch.cuda.mem_get_info()
            if free < MIN_FREE_BYTES or is_out_of_memory(error):
                return {"available": free + torch.cuda.memory_reserved(), "total": total}
    return None


def reply(error: BaseException) -> Json:
    """The `WorkerReply` for an exception. `hone-judge`'s `worker/protocol.rs` defines it."""
    if isinstance(error, Wrong):
        return {"Rejected": {"failure": "wrong", "reason": str(error)}}
    is_build_error = BUILD_ERRORS & {kind.__name__ for kind in type(error).__mro__}
    if is_build_error and not is_out_of_memory(error):
        return {"Rejected": {"failure": "build_failed", "reason": explain(error)}}
    hint = None
    if isinstance(error, ModuleNotFoundError) and error.name:
        package = error.name.partition(".")[0]
        hint = f"install `{package}`, or name an interpreter that has it with `--python`"
    fault = {"blame": "input", "message": explain(error), "hint": hint}
    if headroom := memory_headroom(error):
        return {"OutOfMemory": {"error": fault, **headroom}}
    return {"Err": fault}
