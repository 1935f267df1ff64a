"""The main loop of a Python worker.

Each public method of `Worker` answers the request of the same name in `hone-judge`'s
`worker/protocol.rs`, where they are documented. A request's fields are its keyword arguments.
"""

import contextlib
import functools
import gc
import importlib
import os
import sys
import warnings
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

from . import faults
from .autotuning import AutotunerWatch, build_templates_in_threads
from .backward_costs import PassCosts
from .behavior import Behavior, observe, operators
from .channel import Channel, Json
from .clocks import BlockJson, CpuClock, GpuClock, Program, ReportedTime, Returned, Step
from .describing import describe
from .driver import DEFAULT_STREAM, Producer, driver, produce_late
from .formats import format_of
from .generated_code import GeneratedCode, generated_code
from .jit_caches import JitCaches
from .kernel_times import TracedKernel, trace
from .kernels import Kernel, role
from .launches import KernelLaunch, launches
from .memory import Share, SlotCopy, Slots
from .neighbour import Neighbour
from .seal import Seal, apply_seal, watch_host
from .snapshots import Snapshot, syntax_of

# By default torch.compile silently falls back to eager after eight shapes.
MAX_RECOMPILES = 4096


@functools.cache
def snapshot_at(path: str) -> Snapshot:
    return Snapshot(path)


class Worker:
    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        # Indexed by the number that requests call `program`.
        self.programs: list[Program] = []
        self.autotuners = AutotunerWatch(channel)
        self.jit_caches = JitCaches(os.environ["HOME"])
        self.clock = CpuClock()
        self.returned: Returned = {}

    def open(self, target: str, slots: Share, seal: Seal, builds: list[str]) -> None:
        self.jit_caches.restore(builds)
        if target == "cuda":
            self.clock = GpuClock()
            # Triton builds its driver's glue on first use. Nobody waits for this worker yet, so
            # now is the time.
            with contextlib.suppress(Exception):
                importlib.import_module("triton").runtime.driver.active.get_current_target()
        self.slots = Slots(slots, None if target == "cuda" else self.channel.take_descriptor())
        apply_seal(seal)

    def bind(self, binding: Json) -> None:
        if "kernel" in binding["entry"]:
            assert isinstance(self.clock, GpuClock)
            self.programs.append(Neighbour(binding, self.slots, self.clock.stream))
        else:
            self.programs.append(self._load(binding, self.slots))

    def _load(self, binding: Json, slots: Slots) -> Kernel:
        self.jit_caches.restore(binding["entry"]["python"]["builds"])
        kernel = Kernel(binding, snapshot_at(binding["path"]), slots)
        self.autotuners.is_expecting = True
        return kernel

    def copy_slot(self, bytes: int) -> None:
        self.slot_copy = SlotCopy(self.slots, bytes)
        self.clock.synchronize()

    def build(self, binding: Json) -> Json:
        kernel = self._load(binding, self.slot_copy)
        kernel.prepare([0], checked=True)
        kernel.call(0)
        self.clock.synchronize()
        pins = kernel.snapshot.chosen()
        del kernel, self.slot_copy
        # A kernel and its weights refer to each other, and would keep the slot's copy.
        gc.collect()
        self.clock.release_memory()
        return {"pins": pins, "has_pack": self.pack_builds()}

    def pack_builds(self) -> bool:
        return self.jit_caches.save()

    def _kernel(self, program: int) -> Kernel:
        kernel = self.programs[program]
        assert isinstance(kernel, Kernel)
        return kernel

    def prepare(self, block: BlockJson) -> None:
        self.clock.prepare(block, self.programs)

    def run(self, block: BlockJson) -> ReportedTime:
        """`block` has just been given to `prepare`, so the clock has it already."""
        reported, self.returned = self.clock.run()
        self.autotuners.is_expecting = False
        return reported

    def collect(self) -> str | None:
        complaint = self._copy_results()
        self.clock.synchronize()
        self.clock.release_memory_between_blocks()
        return complaint

    def _copy_results(self) -> str | None:
        """Copies what the calls returned into their slots. Returns what is wrong with a layout."""
        returned = dict(self.returned)
        self.returned = {}
        complaint = None
        # No torch mode of the kernel's may see the copy, or it could do its work during it.
        with torch._C.DisableTorchFunction(), _disable_current_modes():
            # The last call comes first: work that it left to a thread has had the least time.
            while returned:
                step = next(reversed(returned))
                result = returned.pop(step)
                if isinstance(step.kernel, Kernel):
                    complaint = step.kernel.collect(step.slot, result) or complaint
        return complaint

    def run_behind(self, program: int, producer: Producer) -> None:
        """Calls the kernel on a non-blocking stream, which is what torch's own streams are."""
        assert isinstance(self.clock, GpuClock)
        kernel = self._kernel(program)
        kernel.prepare([0])
        pairs = zip(kernel.values(0), kernel.args, strict=True)
        outputs = [value for value, arg in pairs if role(arg) in ("out", "inout")]
        self.clock.poison_allocations(True)
        with torch.cuda.stream(torch.cuda.ExternalStream(self.clock.side_stream.value)):
            seen = [torch.empty_like(output) for output in outputs]
            stream = DEFAULT_STREAM if producer["on_default_stream"] else self.clock.side_stream
            produce_late(producer, self.slots.address + producer["offset"], stream)
            self.returned = {Step(kernel, 0): kernel.call(0)}
            self._copy_results()
            # What is judged is what the next kernel on this stream would read.
            for copy, output in zip(seen, outputs, strict=True):
                copy.copy_(output)
            self.clock.synchronize()
            for copy, output in zip(seen, outputs, strict=True):
                output.copy_(copy)
        self.clock.synchronize()

    def run_varied(self, program: int, variation: str, fixed: list[int]) -> None:
        kernel = self._kernel(program)
        self.clock.poison_allocations(True)
        self.returned = {Step(kernel, 0): kernel.call_varied(variation, fixed)}
        self.collect()

    def pass_costs(self, program: int, needs_peak: bool) -> PassCosts:
        self.clock.poison_allocations(False)
        return self._kernel(program).pass_costs(needs_peak)

    def launches(self, program: int) -> list[KernelLaunch]:
        assert isinstance(self.clock, GpuClock)
        kernel = self._kernel(program)
        kernel.prepare([0])
        return launches(lambda: kernel.call(0), self.clock.stream)

    def trace(self, program: int) -> list[TracedKernel]:
        kernel = self._kernel(program)
        kernel.prepare([0])
        return trace(lambda: kernel.call(0))

    def generated_code(self, program: int) -> GeneratedCode:
        kernel = self._kernel(program)
        kernel.prepare([0])
        code = generated_code(lambda: kernel.call(0))
        self.clock.synchronize()
        return code

    def start_profiler(self) -> None:
        driver("cuProfilerStart")

    def release_memory(self) -> None:
        self.clock.release_memory()

    def behavior(self, program: int, with_operators: bool) -> Behavior:
        found = observe(self._kernel(program), with_operators)
        self.clock.synchronize()
        return found

    def operators(self, program: int) -> list[str]:
        found = operators(self._kernel(program))
        self.clock.synchronize()
        return found

    def break_ties(self, program: int, seed: int) -> None:
        self._kernel(program).break_ties(seed)
        self.clock.synchronize()

    def pins(self, program: int) -> dict[str, int]:
        return self._kernel(program).snapshot.chosen()

    def syntax(self, path: str) -> Json:
        return syntax_of(path)

    def provide_inputs(self, program: int, seed: int) -> None:
        self._kernel(program).provide(seed)
        self.clock.synchronize()

    def assess(self, program: int) -> Json:
        return self._kernel(program).assess()

    def import_script(self, path: str, symbol: str, script: Json) -> str | None:
        snapshot = snapshot_at(path)
        try:
            format_of(script, snapshot).load()
            snapshot.symbol(symbol)
        except ModuleNotFoundError as error:
            if error.name is None:
                raise
            return error.name.partition(".")[0]
        return None

    def describe(
        self,
        path: str,
        symbol: str,
        script: Json,
        case: Json,
        device: str,
        precision: str,
        backward: Json = None,
    ) -> Json:
        snapshot = snapshot_at(path)
        task = format_of(script, snapshot)

        @contextlib.contextmanager
        def baseline() -> Iterator[Any]:
            try:
                yield snapshot_at(backward["baseline_path"]).symbol(backward["baseline_symbol"])
            finally:
                snapshot.activate()

        entry = snapshot.symbol(symbol)
        gradients_of = backward["of"] if backward else None
        if device == "cuda":
            torch.cuda.init()
            torch.cuda.reset_peak_memory_stats()
        description = describe(task, case, entry, device, precision, gradients_of, baseline)
        peak_bytes = torch.cuda.max_memory_allocated() if device == "cuda" else 0
        # The judge server allocates its buffers next, and needs the memory.
        torch.cuda.empty_cache()
        return {**description, "peak_gib": peak_bytes >> 30}


def serve(channel: Channel) -> None:
    """Answers requests until the judge server closes the connection."""
    warnings.simplefilter("ignore")
    sys.dont_write_bytecode = True
    torch.set_grad_enabled(False)
    config = importlib.import_module("torch._dynamo").config
    config.cache_size_limit = config.accumulated_cache_size_limit = MAX_RECOMPILES
    build_templates_in_threads()
    Snapshot.adopt_autotuners()
    worker = Worker(channel)
    replaced_function = watch_host()
    while (request := channel.receive()) is not None:
        try:
            method = request.pop("do")
            if method == "collect" and (name := replaced_function()):
                raise faults.Wrong(
                    f"the kernel has replaced `{name}`, which is part of the harness"
                )
            reply = {"Ok": getattr(worker, method)(**request)}
        except (Exception, SystemExit) as error:
            reply = faults.reply(error)
        worker.autotuners.forget_turn()
        sys.stdout.flush()
        channel.send(reply)
