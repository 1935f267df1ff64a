"""Compares the kernel with the baseline, to show that the package works where it is installed.

It is much coarser than the checks that the kernel has already passed.
"""

import functools
import unittest
from collections.abc import Callable
from typing import Any

import torch
from samples import (  # type: ignore[import-not-found]
    DEVICE,
    WORKLOADS,
    baseline,
    best,
    caller,
    copied,
    inputs,
    tensors_in,
    variant_of,
)

# The RMS difference may be this many unit roundoffs.
ROUNDINGS = 4
# A long sum in fp32 needs more than that.
MIN_TOLERANCE = 1e-4


def outputs(workload: Any, given: list[Any], returned: Any) -> list[torch.Tensor]:
    values = dict(zip(variant_of(workload).given, given, strict=False))
    values |= zip(variant_of(workload).returned, tensors_in(returned), strict=True)
    valid = (
        (index, arg["valid"])
        for index, arg in enumerate(workload["args"])
        if arg.get("valid") is not None
    )
    return [values[index][tuple(slice(extent) for extent in extents)] for index, extents in valid]


def in_a_graph(function: Callable[..., Any], *given: Any) -> Any:
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        function(*copied(list(given)))
    with torch.cuda.graph(graph, stream=stream):
        returned = function(*given)
    graph.replay()
    torch.cuda.synchronize()
    return returned


class Kernel(unittest.TestCase):
    def agrees_with_the_baseline(
        self, wrap: Callable[[Callable[..., Any]], Callable[..., Any]]
    ) -> None:
        for workload in WORKLOADS:
            with self.subTest(workload["name"]), torch.no_grad():
                torch.compiler.reset()
                given = inputs(workload)
                own = copied(given)
                ours = outputs(workload, own, wrap(caller(best, workload))(*own))
                theirs = outputs(workload, given, caller(baseline, workload)(*given))
                for actual, expected in zip(ours, theirs, strict=True):
                    self.assert_near(actual, expected, workload["roundoff"])

    def assert_near(self, actual: torch.Tensor, expected: torch.Tensor, roundoff: float) -> None:
        self.assertEqual((actual.shape, actual.dtype), (expected.shape, expected.dtype))
        if not expected.is_floating_point():
            # A quantised value may round the other way.
            off = (actual.long() - expected.long()).abs()
            self.assertLessEqual(off.max().item(), int(expected.dtype in (torch.int8, torch.uint8)))
            return
        tolerance = max(
            ROUNDINGS * max(roundoff, torch.finfo(expected.dtype).eps / 2), MIN_TOLERANCE
        )
        actual, expected = actual.float(), expected.float()
        differences = torch.where(actual == expected, 0, actual - expected)
        self.assertLessEqual(
            differences.norm().item(), tolerance * expected.nan_to_num(0, 0, 0).norm().item()
        )

    def test_eagerly(self) -> None:
        self.agrees_with_the_baseline(lambda function: function)

    def test_under_torch_compile(self) -> None:
        self.agrees_with_the_baseline(lambda function: torch.compile(function, fullgraph=True))

    @unittest.skipUnless(DEVICE == "cuda", "the kernel is for the CPU")
    def test_in_a_cuda_graph(self) -> None:
        self.agrees_with_the_baseline(lambda function: functools.partial(in_a_graph, function))


if __name__ == "__main__":
    unittest.main()
