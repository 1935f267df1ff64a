"""A worker: it answers the oracle's requests, as `worker.rs` does for native code."""

import contextlib
import functools
import importlib
import sys
import warnings

import torch
from torch.utils._python_dispatch import _disable_current_modes

from . import faults, seal
from .channel import Channel, Json
from .clocks import CpuClock, GpuClock, Returned
from .describing import describe
from .driver import DEFAULT_STREAM, driver, produce_late
from .formats import format_of
from .habits import habits, operators
from .kernels import Kernel, role
from .launches import launches
from .memory import Slots
from .snapshots import Snapshot, syntax_of

# torch.compile falls back to eager, in silence, after eight shapes.
MOST_RECOMPILES = 4096


@functools.cache
def snapshot_at(path: str) -> Snapshot:
    return Snapshot(path)


class Worker:
    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        self.kernels: dict[int, Kernel] = {}
        self.clock = CpuClock()
        self.returned: Returned = {}

    def open(self, request: Json) -> None:
        if request["target"] == "cuda":
            self.clock = GpuClock()
            with contextlib.suppress(Exception):
                # Triton builds its driver's glue on first use. Now, this worker is not yet being waited for.
                importlib.import_module("triton").runtime.driver.active.get_current_target()
        self.slots = Slots(
            request["slots"],
            None if request["target"] == "cuda" else self.channel.take_descriptor(),
        )
        seal.put_on(request["seal"])

    def bind(self, request: Json) -> None:
        binding = request["binding"]
        self.kernels[request["id"]] = Kernel(binding, snapshot_at(binding["path"]), self.slots)

    def prepare(self, request: Json) -> None:
        self.clock.prepare(self.kernels[request["id"]], request["block"])

    def run(self, request: Json) -> Json:
        took, self.returned = self.clock.run()
        return took

    def run_behind(self, request: Json) -> None:
        """Calls the kernel on a stream that keeps no order with any other, as torch's own streams do not."""
        assert isinstance(self.clock, GpuClock)
        kernel, producer = self.kernels[request["id"]], request["producer"]
        kernel.prepare([0])
        pairs = zip(kernel.values(0), kernel.args, strict=True)
        outputs = [value for value, arg in pairs if role(arg) in ("out", "inout")]
        self.clock.poison_allocations(True)
        with torch.cuda.stream(torch.cuda.ExternalStream(self.clock.side_stream.value)):
            seen = [torch.empty_like(output) for output in outputs]
            stream = DEFAULT_STREAM if producer["on_default_stream"] else self.clock.side_stream
            produce_late(producer, self.slots.address + producer["offset"], stream)
            self.returned = {0: kernel.call(0)}
            self.copy_results(kernel)
            # What the next kernel on this stream would read is what is judged.
            for copy, output in zip(seen, outputs, strict=True):
                copy.copy_(output)
            self.clock.finish()
            for copy, output in zip(seen, outputs, strict=True):
                output.copy_(copy)
        self.clock.finish()

    def launches(self, request: Json) -> list[Json]:
        assert isinstance(self.clock, GpuClock)
        kernel = self.kernels[request["id"]]
        kernel.prepare([0])
        return launches(lambda: kernel.call(0), self.clock.stream)

    def start_counting(self, request: Json) -> None:
        driver("cuProfilerStart")

    def habits(self, request: Json) -> Json:
        found = habits(self.kernels[request["id"]], request["operators"])
        self.clock.finish()
        return found

    def operators(self, request: Json) -> list[str]:
        found = operators(self.kernels[request["id"]])
        self.clock.finish()
        return found

    def pins(self, request: Json) -> Json:
        return self.kernels[request["id"]].snapshot.chosen()

    def syntax(self, request: Json) -> Json:
        return syntax_of(request["path"])

    def collect(self, request: Json) -> str | None:
        """Returns what is wrong with an output's layout."""
        complaint = self.copy_results(self.kernels[request["id"]])
        self.clock.finish()
        self.clock.end_turn()
        return complaint

    def copy_results(self, kernel: Kernel) -> str | None:
        returned, self.returned = dict(self.returned), {}
        complaint = None
        # The last first: work that was left to a thread has had the least time for it. And no mode of the
        # kernel's may see the copy, or it could do its work then.
        with torch._C.DisableTorchFunction(), _disable_current_modes():
            while returned:
                complaint = kernel.collect(*returned.popitem()) or complaint
        return complaint

    def break_ties(self, request: Json) -> None:
        self.kernels[request["id"]].break_ties(request["seed"])
        self.clock.finish()

    def provide(self, request: Json) -> None:
        self.kernels[request["id"]].provide(request["seed"])
        self.clock.finish()

    def assess(self, request: Json) -> Json:
        return self.kernels[request["id"]].assess()

    def rest(self, request: Json) -> None:
        self.clock.rest()

    def load(self, request: Json) -> str | None:
        """Returns the package that it needs and this Python lacks, if there is one."""
        snapshot = snapshot_at(request["path"])
        try:
            format_of(request["script"], snapshot).load()
            snapshot.symbol(request["symbol"])
        except ModuleNotFoundError as error:
            if error.name is None:
                raise
            return error.name.partition(".")[0]
        return None

    def describe(self, request: Json) -> Json:
        snapshot = snapshot_at(request["path"])
        task, entry = format_of(request["script"], snapshot), snapshot.symbol(request["symbol"])
        description = describe(
            task, request["case"], entry, request["device"], request["precision"]
        )
        # The oracle's buffers come next.
        torch.cuda.empty_cache()
        return description


def serve(channel: Channel) -> None:
    warnings.simplefilter("ignore")
    sys.dont_write_bytecode = True
    torch.set_grad_enabled(False)
    config = importlib.import_module("torch._dynamo").config
    config.cache_size_limit = config.accumulated_cache_size_limit = MOST_RECOMPILES
    Snapshot.adopt_autotuners()
    worker, replaced = Worker(channel), seal.watch_host()
    while (request := channel.receive()) is not None:
        try:
            if request["do"] == "collect" and (name := replaced()):
                raise faults.Wrong(
                    f"the kernel has replaced `{name}`, which is part of the harness"
                )
            reply = {"Ok": getattr(worker, request["do"])(request)}
        except (Exception, SystemExit) as error:
            reply = faults.reply(error)
        sys.stdout.flush()
        channel.send(reply)
