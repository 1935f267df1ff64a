"""Getting the GPU to ourselves before a kernel's own autotuner times anything.

Timed beside other processes' work, Inductor or `triton.autotune` may choose a slow configuration.
Every autotuner makes events for timing, so that is when the judge server is told.
"""

from typing import Any

import torch

from .channel import Channel


class AutotunerWatch:
    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        # A new binding tunes in its first call. Later calls are timed, and must not wait.
        self.is_expecting = False
        make_event = torch.cuda.Event.__new__

        def new_event(cls: Any, enable_timing: bool = False, *args: Any, **kwargs: Any) -> Any:
            if enable_timing and self.is_expecting:
                self._wait_for_the_gpu()
            return make_event(cls, enable_timing, *args, **kwargs)

        torch.cuda.Event.__new__ = staticmethod(new_event)  # type: ignore[method-assign]

    def _wait_for_the_gpu(self) -> None:
        """The GPU stays ours until the current request is answered."""
        self.is_expecting = False
        self.channel.send("Autotuning")
        self.channel.receive()
