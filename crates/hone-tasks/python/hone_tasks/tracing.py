"""Watches the user's script for calls of some functions or classes.

It traces frames, since replacing the function would miss one that the script itself defines. It is
loaded before the script, so it must not import torch.
"""

import atexit
import functools
import importlib
import inspect
import json
import os
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

from .read_modules import as_read

Named = list[tuple[str, Any]]
# What to do with a call's result, when it returns.
OnReturn = Callable[[Any], None]

METHODS = {"__init__", "__call__", "forward", "apply"}
# The function in which `copy` makes an instance without calling its constructor.
COPYING = "_reconstruct"


class Tracer:
    def __init__(self, file: str, name: str, records: str, callers: dict[int, "Tracer"]) -> None:
        # For each thread, the tracer whose call is under way. All tracers share it.
        self.callers = callers
        self.file = file
        self.name = name
        self.records = Path(records)
        self.names = {name, COPYING, *METHODS}
        self.is_in_file = functools.cache(lambda path: os.path.realpath(path) == file)
        # By id, since a class need not be hashable. Holding the class keeps its id from being used again.
        self.targets: dict[int, tuple[type, type | None]] = {}
        # The methods under way. One that is entered again, by a decorator or `super()`, is one call.
        self.running: set[tuple[int, int, str]] = set()
        self.problem: str | None = None
        self._recorder: Any = None

    @property
    def recorder(self) -> Any:
        if self._recorder is None:
            self._recorder = importlib.import_module(f"{__package__}.recording").Recorder(
                Path(self.file)
            )
        return self._recorder

    def guarded(self, step: Callable[..., Any], *args: Any) -> Any:
        """Keeps an exception for later. Raised here, the script might catch it and go on untraced."""
        try:
            return None if self.problem else step(*args)
        except Exception as error:
            self.problem = (
                str(error) if type(error) is ValueError else f"{type(error).__name__}: {error}"
            )
            return None

    def note(self, frame: FrameType) -> Any:
        code = frame.f_code
        if code.co_name == self.name and self.is_in_file(code.co_filename):
            return self.note_call(*function_arguments(frame))
        args, kwargs = arguments(frame)
        if not args:
            return None
        owner = args.pop(0)[1]
        if code.co_name == "apply":
            return self.note_apply(code, owner, args, kwargs)
        target = self.target_of(type(owner))
        if target is None:
            return None
        if code.co_name == COPYING:
            return functools.partial(self.recorder.note_copy, owner)
        call_method = "forward" if is_torch(target, "nn.Module") else "__call__"
        if code.co_name not in ("__init__", call_method):
            return None
        if is_torch_layer(target):
            # Libraries subclass these for layers of their own, which `apply` leaves alone.
            if type(owner) is not target:
                return None
            self.recorder.is_torch_layer = True
        # A subclass's own constructor and forward are no part of the kernel.
        if type(owner) is not target and code is not code_of(getattr(target, code.co_name)):
            return None
        return self.note_method(code.co_name, owner, args, kwargs)

    def note_call(self, args: Named, kwargs: dict[str, Any], owner: Any = None) -> OnReturn | None:
        """A call inside another tracer's belongs to that one's task, and is not recorded again."""
        thread = threading.get_ident()
        caller = self.callers.get(thread)
        if caller is not None and caller is not self and not caller.problem:
            return None
        on_result: OnReturn | None = self.recorder.note_call(args, kwargs, owner)
        if caller is self:
            return on_result
        self.callers[thread] = self

        def on_return(result: Any) -> None:
            del self.callers[thread]
            if on_result is not None:
                on_result(result)

        return on_return

    def note_method(
        self, method: str, owner: Any, args: Named, kwargs: dict[str, Any]
    ) -> OnReturn | None:
        key = (threading.get_ident(), id(owner), method)
        if key in self.running:
            return None
        self.running.add(key)
        note = self.recorder.note_init if method == "__init__" else self.note_call
        on_result = note(args, kwargs, owner)

        def on_return(result: Any) -> None:
            self.running.remove(key)
            if on_result is not None:
                on_result(result)

        return on_return

    def note_apply(self, code: CodeType, kind: Any, args: Named, kwargs: dict[str, Any]) -> Any:
        """An `autograd.Function` is watched here, since its `forward` always runs with gradients off."""
        if not is_torch(kind, "autograd.Function") or code is not code_of(
            sys.modules["torch"].autograd.Function.apply
        ):
            return None
        forward = inspect.unwrap(kind.forward)
        target = self.target_of(kind)
        if target is None and self.is_in_file(forward.__code__.co_filename):
            # As in `swish = Swish.apply`.
            target = getattr(forward.__globals__.get(self.name), "__self__", None)
        if getattr(target, "forward", None) is not kind.forward:
            return None
        return self.recorder.note_apply(kind, args, kwargs)

    def target_of(self, kind: type) -> type | None:
        """The class that is watched, if `kind` is that or inherits from it."""
        if id(kind) not in self.targets:
            bases = (
                base
                for base in kind.__mro__
                if base.__name__ == self.name and self.is_defined_here(base)
            )
            self.targets[id(kind)] = (kind, next(bases, None))
        return self.targets[id(kind)][1]

    def is_defined_here(self, kind: type) -> bool:
        # A file that was loaded by its path is not in `sys.modules`.
        paths = [code.co_filename for member in vars(kind).values() if (code := code_of(member))]
        paths.append(getattr(sys.modules.get(kind.__module__), "__file__", None) or "")
        return any(map(self.is_in_file, paths))

    def save(self) -> None:
        sys.settrace(None)
        summary = self.guarded(self._recorder.summary) if self._recorder is not None else None
        if self.problem or summary:
            record = {"Err": self.problem} if self.problem else {"Ok": summary}
            (self.records / f"{os.getpid()}.json").write_text(json.dumps(record), encoding="utf-8")


def is_torch(kind: Any, base: str) -> bool:
    """Whether `kind` inherits from that class of torch's, which may not be imported yet."""
    package, _, name = base.partition(".")
    found = getattr(sys.modules.get(f"torch.{package}"), name, None)
    return found is not None and issubclass(type(kind), type) and issubclass(kind, found)


def is_torch_layer(kind: type) -> bool:
    """Whether it is one of the classes that `torch.nn` names, such as `Linear`."""
    is_named = getattr(sys.modules.get("torch.nn"), kind.__name__, None) is kind
    return is_named and kind.__module__.startswith("torch.nn.modules.")


def code_of(function: Any) -> CodeType | None:
    return getattr(inspect.unwrap(function), "__code__", None)


def arguments(frame: FrameType) -> tuple[Named, dict[str, Any]]:
    """Positional ones with their names, and those that can be given only by keyword."""
    # A generator is entered again each time that it resumes, and by then may have rebound its arguments.
    if frame.f_code.co_flags & (
        inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
    ):
        return [], {}
    names, rest, keywords, values = inspect.getargvalues(frame)
    count = frame.f_code.co_argcount
    args = [(name, values[name]) for name in names[:count]]
    args += [
        (f"arg{count + index}", value) for index, value in enumerate(values[rest] if rest else ())
    ]
    return args, {
        **{name: values[name] for name in names[count:]},
        **(values[keywords] if keywords else {}),
    }


def function_arguments(frame: FrameType) -> tuple[Named, dict[str, Any]]:
    """As a task passes them: of a module, only what the function reads."""
    args, kwargs = arguments(frame)
    code = frame.f_code
    return (
        [(name, as_read(code, name, value)) for name, value in args],
        {name: as_read(code, name, value) for name, value in kwargs.items()},
    )


def following(frame: FrameType, on_return: OnReturn) -> Callable[..., Any]:
    """The frame's own trace function, which waits for its result."""
    frame.f_trace_lines = False

    def on_event(frame: FrameType, event: str, argument: Any) -> Any:
        if event == "return":
            on_return(argument)
        # Naming itself would make a cycle, which would keep the call's tensors from being freed.
        return frame.f_trace

    return on_event


def trace_function(tracers: list[Tracer]) -> Callable[..., Any]:
    names = {name for tracer in tracers for name in tracer.names}

    def on_call(frame: FrameType, event: str, argument: Any) -> Callable[..., Any] | None:
        code = frame.f_code
        if code.co_name not in names or not code.co_flags & inspect.CO_NEWLOCALS:
            return None
        noted = [
            (tracer, on_result)
            for tracer in tracers
            if code.co_name in tracer.names and (on_result := tracer.guarded(tracer.note, frame))
        ]

        def on_return(result: Any) -> None:
            for tracer, on_result in noted:
                tracer.guarded(on_result, result)

        return following(frame, on_return) if noted else None

    return on_call


def start() -> None:
    callers: dict[int, Tracer] = {}
    tracers = [Tracer(**one, callers=callers) for one in json.loads(os.environ["HONE_RECORD"])]
    on_call = trace_function(tracers)
    sys.settrace(on_call)
    threading.settrace(on_call)
    for tracer in tracers:
        atexit.register(tracer.save)
