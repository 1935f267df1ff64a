"""The kernel that runs between timed calls. `hone-device`'s `neighbour.rs` sets it up."""

import ctypes

from .channel import Json
from .driver import function_in, launch
from .memory import Slots


class Neighbour:
    """It is a step of a block, as a `Kernel` is, but has no arguments or results of torch's."""

    def __init__(self, binding: Json, slots: Slots, stream: ctypes.c_void_p) -> None:
        kernel = binding["entry"]["kernel"]
        self.function = function_in(binding["path"], kernel["symbol"])
        self.blocks: int = kernel["geometry"]["grid"][0]
        self.threads: int = kernel["geometry"]["block"][0]
        # The first parameter is the slot's address.
        self.numbers: list[int] = [param["bits"] for param in kernel["params"][1:]]
        self.slot_bytes: int = binding["slot_bytes"]
        self.address = slots.address
        self.stream = stream

    def call(self, slot: int) -> None:
        values = [self.address + slot * self.slot_bytes, *self.numbers]
        launch(self.function, self.blocks, self.threads, self.stream, values)
