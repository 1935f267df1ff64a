"""Having the GPU to ourselves while a kernel's own autotuner times something, and no longer.

Timed beside other processes' work, Inductor or `triton.autotune` may choose a slow configuration.
Each compiles a configuration, makes events to time it, and drops them before it compiles the next.
So the GPU is ours for as long as any such event lives.
"""

import importlib
import os
import weakref
from typing import Any

import torch

from .channel import Channel

MAX_BUILD_THREADS = 8
# An autotuner that makes this many events is about to time many short calls.
MANY_EVENTS = 64
# About 4 ms.
HEAD_START_CYCLES = 8_000_000


def build_templates_in_threads() -> None:
    """Lets max-autotune build a GEMM's twenty or so configurations side by side.

    A worker starts with this variable at 1, because Inductor's pool of processes cannot run in the
    sandbox. Inductor's settings read it only once, but its pool of threads does so at each use.
    """
    importlib.import_module("torch._inductor.config")
    threads = min(len(os.sched_getaffinity(0)), MAX_BUILD_THREADS)
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = str(threads)


class Turn:
    """One time with the GPU. Each event that is made during it holds a reference to it."""

    def __init__(self) -> None:
        self.events = 0

    def count_event(self) -> None:
        """Gives the host a head start on short calls. If the GPU had to wait for each launch, the
        autotuner would time the host, and on a busy one choose by chance.
        """
        self.events += 1
        if self.events == MANY_EVENTS:
            torch.cuda._sleep(HEAD_START_CYCLES)


class AutotunerWatch:
    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        # A new binding tunes in its first call. Later calls are timed, and must not wait.
        self.is_expecting = False
        self._turn: weakref.ref[Turn] | None = None
        make_event = torch.cuda.Event.__new__

        def new_event(cls: Any, enable_timing: bool = False, *args: Any, **kwargs: Any) -> Any:
            turn = self._take_turn() if enable_timing and self.is_expecting else None
            event = make_event(cls, enable_timing, *args, **kwargs)
            vars(event)["_hone_turn"] = turn
            return event

        torch.cuda.Event.__new__ = staticmethod(new_event)  # type: ignore[method-assign]

    def forget_turn(self) -> None:
        """To be called before each reply, which ends a turn even if its events live on."""
        self._turn = None

    def _take_turn(self) -> Turn:
        turn = self._turn() if self._turn else None
        if turn is None:
            self.channel.send("Autotuning")
            self.channel.receive()
            turn = Turn()
            self._turn = weakref.ref(turn, lambda _: self.channel.send("Measured"))
        turn.count_event()
        return turn
