"""Finds where a script's time goes, among its modules and functions.

`watching.py` follows the script's calls, `attribution.py` gives them the profiler's times, and
`floors.py` estimates how fast they could be. This file is loaded before the script, so it must not
import torch.
"""

import atexit
import functools
import importlib
import inspect
import json
import os
import re
import sys
import sysconfig
import traceback
from collections.abc import Callable
from pathlib import Path
from types import FrameType
from typing import Any

from ..tracing import OnReturn, code_of, following

NOT_PLAIN_CALLS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR

SETUP = re.compile(r"(^|_)(init|initialize|load|pretrained)(_|$)")


class Scanner:
    def __init__(self, records: str) -> None:
        self.records = Path(records)
        self.is_compiled = False
        self.wants_graphs = False
        self.problem: str | None = None
        self.watch: Any = None
        # What to do when a frame begins, by its code's id. Holding the code keeps the id its own.
        self.steps: dict[int, tuple[Any, Callable[[FrameType], OnReturn | None] | None]] = {}

    def on_call(self, frame: FrameType, event: str, argument: Any) -> Callable[..., Any] | None:
        known = self.steps.get(id(frame.f_code))
        if known is None:
            known = self.steps[id(frame.f_code)] = (frame.f_code, self.guarded(self.step_of, frame))
        if known[1] is None:
            return None
        on_result = self.guarded(known[1], frame)
        return on_result and following(frame, functools.partial(self.guarded, on_result))

    def guarded(self, step: Callable[..., Any], *args: Any) -> Any:
        """Keeps an exception from the script, which is not to blame for it."""
        try:
            return None if self.problem else step(*args)
        except Exception as error:
            self.problem = f"{type(error).__name__}: {error}"
            return None

    def step_of(self, frame: FrameType) -> Callable[[FrameType], OnReturn | None] | None:
        code = frame.f_code
        if not code.co_flags & inspect.CO_NEWLOCALS or code.co_flags & NOT_PLAIN_CALLS:
            return None
        module = str(frame.f_globals.get("__name__"))
        if (module, code.co_name) == ("torch", "compile"):
            return self.note_compile
        if (module, code.co_name) == ("torch.nn.modules.module", "__init__"):
            return self.note_construction
        is_step = code.co_name == "step" and module.startswith("torch.optim.")
        if code.co_argcount and (code.co_name == "forward" or is_step):
            return self.note_method
        if module.partition(".")[0] in ("torch", "triton") or is_standard(code.co_filename):
            return None
        # Only a function that its module names can be a task's baseline.
        function = frame.f_globals.get(code.co_name)
        if isinstance(function, torch_class("nn", "Module")):
            # A decorator has made a module of it, as Hugging Face's `kernels` does.
            is_named = getattr(code, "co_qualname", None) == code.co_name
        else:
            is_named = callable(function) and code_of(function) is code
        return self.note_function if is_named else None

    def note_compile(self, frame: FrameType) -> None:
        given = frame.f_locals
        # Libraries wrap functions that are never called, so only a module or the script's own counts.
        model = given.get("model")
        is_own = getattr(model, "__module__", None) == "__main__"
        if is_own or isinstance(getattr(model, "__self__", model), torch_class("nn", "Module")):
            self.is_compiled = True
            self.wants_graphs |= given.get("mode") in ("reduce-overhead", "max-autotune")

    def note_construction(self, frame: FrameType) -> None:
        if self.watch is not None and not self.watch.has_modules:
            self.watch.is_stale = True

    def note_method(self, frame: FrameType) -> OnReturn | None:
        owner = frame.f_locals.get(frame.f_code.co_varnames[0])
        kind = ("nn", "Module") if frame.f_code.co_name == "forward" else ("optim", "Optimizer")
        return self.entered(frame, owner) if issubclass(type(owner), torch_class(*kind)) else None

    def note_function(self, frame: FrameType) -> OnReturn | None:
        tensor = torch_class("Tensor")
        takes_tensor = any(issubclass(type(value), tensor) for value in frame.f_locals.values())
        has_begun = self.watch is not None and self.watch.has_modules
        if not takes_tensor or (not has_begun and is_setting_up(frame)):
            return None
        return self.entered(frame, None)

    def entered(self, frame: FrameType, owner: Any) -> OnReturn | None:
        if self.watch is None:
            self.watch = importlib.import_module(f"{__name__}.watching").Watch()
            # Handlers run last to first, so this one runs while torch is still whole.
            atexit.register(self.save, os.getpid())
        on_return: OnReturn | None = self.watch.enter(frame, owner)
        return on_return

    def save(self, pid: int) -> None:
        sys.settrace(None)
        # A forked child has only a copy of its parent's calls.
        if os.getpid() != pid:
            return
        profile = self.guarded(self.watch.summary)
        if profile:
            profile["compiled"] = self.is_compiled
            profile["graphs"] |= self.wants_graphs and profile["on_gpu"]
        record = {"Err": self.problem} if self.problem else {"Ok": profile}
        (self.records / f"{pid}.json").write_text(json.dumps(record), encoding="utf-8")


def is_setting_up(frame: FrameType) -> bool:
    """Whether the call is part of building a model, or of loading its weights."""
    return any(SETUP.search(caller.f_code.co_name) for caller, _ in traceback.walk_stack(frame))


def torch_class(*path: str) -> Any:
    """Until torch has defined it, this is an empty tuple, of which nothing is an instance."""
    found: Any = sys.modules.get("torch")
    for name in path:
        found = getattr(found, "__dict__", {}).get(name)
    return found or ()


@functools.cache
def is_standard(file: str) -> bool:
    is_installed = "site-packages" in file or "dist-packages" in file
    return file.startswith(("<", sysconfig.get_path("stdlib"))) and not is_installed


def start() -> None:
    scanner = Scanner(**json.loads(os.environ["HONE_RECORD"]))
    # The profiler would otherwise log each start and stop.
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")
    # This reads files the first time, which is better not done in the middle of an import.
    is_standard("")
    sys.settrace(scanner.on_call)
    os.register_at_fork(after_in_child=lambda: sys.settrace(None))
