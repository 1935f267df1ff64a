"""Blocks on both clocks, with fake kernels, a fake timer and a fake CUDA driver."""

import gc
import unittest
from typing import Any, cast
from unittest import mock

from hone_host import clocks
from hone_host.clocks import BlockJson, CpuClock, GpuClock, Method, SequenceJson
from hone_host.kernels import Kernel


def sequence(steps: list[tuple[int, int]], repeats: int = 1, rotation: int = 1) -> SequenceJson:
    return {
        "steps": [{"program": program, "slot": slot} for program, slot in steps],
        "repeats": repeats,
        "rotation": rotation,
    }


def block(warm_up: SequenceJson, timed: SequenceJson, method: Method = "eager") -> BlockJson:
    return {"warm_up": warm_up, "timed": timed, "method": method, "checked": False}


class FakeKernel:
    """Writes its name and slot into a log at each call."""

    def __init__(self, name: str, log: list[str]) -> None:
        self.name = name
        self.log = log
        self.prepared: set[int] = set()

    def prepare(self, slots: list[int], checked: bool = False) -> None:
        self.prepared.update(slots)

    def call(self, slot: int) -> int:
        assert slot in self.prepared
        assert not gc.isenabled() or "capture_begin" in self.log
        self.log.append(f"{self.name}{slot}")
        return len(self.log)


class ClockTest(unittest.TestCase):
    def setUp(self) -> None:
        self.log: list[str] = []
        self.kernels = cast(list[Kernel], [FakeKernel(name, self.log) for name in "ab"])
        # Everything that is logged takes one second.
        self.replace("perf_counter", lambda: float(len(self.log)))

    def replace(self, name: str, value: object) -> None:
        patcher = mock.patch.object(clocks, name, value)
        patcher.start()
        self.addCleanup(patcher.stop)


class CpuClockTest(ClockTest):
    def test_steps_run_in_order_and_only_the_timed_ones_are_counted(self) -> None:
        clock = CpuClock()
        timed = sequence([(0, 4), (1, 4)], repeats=3, rotation=2)
        clock.prepare(block(sequence([(1, 0)]), timed), self.kernels)
        self.assertEqual(self.log, [])
        reported, _ = clock.run()
        self.assertEqual(self.log, ["b0", "a4", "b4", "a5", "b5", "a4", "b4"])
        self.assertEqual(reported, {"seconds": 6, "host_seconds": 6})
        self.assertTrue(gc.isenabled())

    def test_the_last_result_of_each_timed_step_is_kept(self) -> None:
        clock = CpuClock()
        timed = sequence([(0, 1)], repeats=3, rotation=2)
        clock.prepare(block(sequence([(0, 0)]), timed), self.kernels)
        _, returned = clock.run()
        self.assertEqual({step.slot: result for step, result in returned.items()}, {1: 4, 2: 3})


class GpuClockTest(ClockTest):
    def setUp(self) -> None:
        super().setUp()
        torch = mock.Mock()
        torch.cuda.memory_reserved.return_value = 0
        graph = torch.cuda.CUDAGraph.return_value
        for method in ("capture_begin", "capture_end", "replay"):
            getattr(graph, method).side_effect = lambda name=method: self.log.append(name)
        self.replace("torch", torch)
        self.replace("driver", self.driver)
        self.replace("handle", mock.Mock())
        self.replace("carve_out", lambda: 0)
        self.replace("restore_carve_out", lambda _: self.log.append("restore_carve_out"))
        self.clock = GpuClock()

    def driver(self, function: str, *args: Any) -> None:
        self.log.append(function)
        if function == "cuEventElapsedTime":
            args[0]._obj.value = 250.0

    def test_eager_calls_are_waited_for_on_every_stream_before_the_stop_event(self) -> None:
        self.clock.prepare(block(sequence([(0, 0)]), sequence([(0, 1), (1, 1)])), self.kernels)
        reported, _ = self.clock.run()
        timed = ["cuEventRecord", "a1", "b1", "cuCtxSynchronize", "cuEventRecord"]
        after = ["cuCtxSynchronize", "cuEventElapsedTime", "restore_carve_out"]
        self.assertEqual(self.log, ["a0", *timed, *after])
        self.assertEqual(reported, {"seconds": 0.25, "host_seconds": 2})

    def test_a_graph_is_captured_once_and_outside_the_clock(self) -> None:
        graphed = block(sequence([(0, 0)]), sequence([(0, 1), (1, 1)]), "graph")
        self.clock.prepare(graphed, self.kernels)
        warm_up = ["capture_begin", "a0", "capture_end"]
        self.assertEqual(self.log, [*warm_up, "capture_begin", "a1", "b1", "capture_end"])
        self.clock.run()

        self.log.clear()
        self.clock.prepare(graphed, self.kernels)
        _, returned = self.clock.run()
        timed = ["cuEventRecord", "replay", "cuEventRecord"]
        after = ["cuCtxSynchronize", "cuEventElapsedTime", "restore_carve_out"]
        self.assertEqual(self.log, ["replay", *timed, *after])
        self.assertEqual(list(returned), [(kernel, 1) for kernel in self.kernels])

    def test_only_the_last_blocks_graphs_are_kept(self) -> None:
        for slot in (0, 1, 0):
            self.clock.prepare(block(sequence([]), sequence([(0, slot)]), "graph"), self.kernels)
        self.assertEqual(self.log.count("capture_begin"), 3)
