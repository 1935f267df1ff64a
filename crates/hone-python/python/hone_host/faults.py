"""Turning exceptions into replies that say what is needed to mend the code, and no more."""

import contextlib
import os
import traceback

import torch

from .channel import Json

# Told by their class, never by their text. They are raised at a first call, since that is when a JIT builds.
BUILD_ERRORS = {
    "CompilationError",
    "OutOfResources",
    "PTXASError",
    "BackendCompilerFailed",
    "InductorError",
}
MOST_FRAMES = 4
MOST_CHARACTERS = 1800
# With less free, libraries fail under names of their own.
LEAST_FREE_BYTES = 256 << 20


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
    if len(text) > MOST_CHARACTERS:
        text = f"{text[: MOST_CHARACTERS // 3]}\n…\n{text[-MOST_CHARACTERS * 2 // 3 :]}"
    for frame in frames[-MOST_FRAMES:]:
        path = frame.filename.removeprefix(snapshots).partition("/")[2]
        text += f"\n  {path}:{frame.lineno}: {frame.line}"
    return text


def shortage(error: BaseException) -> Json | None:
    """How much of the GPU's memory there was for this process, if it has run out."""
    # After a kernel's fault, asking fails too.
    with contextlib.suppress(RuntimeError):
        if torch.cuda.is_initialized():
            free, total = torch.cuda.mem_get_info()
            if free < LEAST_FREE_BYTES or isinstance(error, torch.cuda.OutOfMemoryError):
                return {"room": free + torch.cuda.memory_reserved(), "total": total}
    return None


def reply(error: BaseException) -> Json:
    if isinstance(error, Wrong):
        return {"Rejected": {"failure": "wrong", "reason": str(error)}}
    if BUILD_ERRORS & {kind.__name__ for kind in type(error).__mro__}:
        return {"Rejected": {"failure": "build_failed", "reason": explain(error)}}
    missing = error.name if isinstance(error, ModuleNotFoundError) else None
    hint = (
        f"install `{missing.partition('.')[0]}`, or name an interpreter that has it with `--python`"
        if missing
        else None
    )
    fault = {"blame": "input", "message": explain(error), "hint": hint}
    return (
        {"Starved": {"error": fault, **amounts}} if (amounts := shortage(error)) else {"Err": fault}
    )
