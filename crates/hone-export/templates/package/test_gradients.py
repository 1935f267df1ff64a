"""Compares the kernel's gradients with the baseline's, in each way that training may call it."""

import functools
import unittest
from collections.abc import Callable
from typing import Any

import test_kernel  # type: ignore[import-not-found]
import torch
from samples import (  # type: ignore[import-not-found]
    WORKLOADS,
    baseline,
    best,
    caller,
    copied,
    inputs,
    variant_of,
    with_backward,
    with_leaves,
)
from torch.utils.checkpoint import checkpoint


class Gradients(unittest.TestCase):
    assert_near = test_kernel.Kernel.assert_near

    def agree_with_the_baselines(
        self, wrap: Callable[[Callable[..., Any]], Callable[..., Any]]
    ) -> None:
        for workload in WORKLOADS:
            with self.subTest(workload["name"]):
                torch.compiler.reset()
                given = inputs(workload)
                ours = with_backward(wrap(caller(best, workload)), workload)
                theirs = with_backward(caller(baseline, workload), workload)
                for actual, expected in zip(ours(*copied(given)), theirs(*given), strict=True):
                    self.assert_near(actual, expected, workload["roundoff"])

    def test_eagerly(self) -> None:
        self.agree_with_the_baselines(lambda function: function)

    def test_under_torch_compile(self) -> None:
        self.agree_with_the_baselines(lambda function: torch.compile(function, fullgraph=True))

    def test_under_checkpointing(self) -> None:
        self.agree_with_the_baselines(
            lambda function: functools.partial(checkpoint, function, use_reentrant=False)
        )

    def test_the_op(self) -> None:
        workload = WORKLOADS[0]
        # Its other tests compare two calls more closely than a kernel with atomics allows.
        tests = ("test_schema", "test_autograd_registration", "test_faketensor")
        given = tuple(with_leaves(inputs(workload), workload))
        torch.library.opcheck(variant_of(workload).op, given, test_utils=tests)


if __name__ == "__main__":
    unittest.main()
