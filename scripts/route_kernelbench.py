#!/usr/bin/env python3
"""Checks `hone knowledge route` on KernelBench's tasks against what each task does when it is run.

hone reads a task's code. This runs it on torch's meta device instead, and labels it with the torch functions that its
forward pass calls. Each call is priced by an H100's roofline, to tell the costliest operator.
"""

import argparse
import collections
import json
import re
import runpy
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import FlopCounterMode

FLOPS_PER_SECOND = 67e12
BYTES_PER_SECOND = 3.35e12

# The first pattern that a function's name matches gives its topic. Any other function that writes a tensor is
# elementwise.
TOPICS = {
    "attention": r"attention",
    "recurrent": r"^(lstm|gru|rnn)",
    "loss": r"loss|cross_entropy|kl_div",
    "convolution": r"^conv",
    "matmul-gemm": r"matmul|^linear$|mm$|einsum",
    "scan": r"^cum",
    "batch-norm": r"(batch|group|instance)_norm",
    "normalization": r"(layer|rms)_norm|softmax|logsumexp|normalize",
    "pooling": r"pool",
    "reduction": r"^(sum|mean|norm|a?max|a?min|argmax|argmin)$",
}

# Model-labelled: the tasks that spell an operator out in simpler ones, which a trace cannot show.
SPELT_OUT = {
    "normalization": ["1/36", "1/37", "1/38", "1/39"],
    "loss": ["1/94", "1/100"],
    "recurrent": ["3/33", "3/34", "3/48", "3/49"],
    "attention": ["3/30", "3/43", "3/44", "3/50"],
}


class Trace(TorchFunctionMode):
    def __init__(self, counter: FlopCounterMode) -> None:
        super().__init__()
        self.counter = counter
        self.seconds: dict[str, float] = collections.defaultdict(float)

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        inputs = [leaf for leaf in tree_leaves(args) if isinstance(leaf, torch.Tensor)]
        versions = [tensor._version for tensor in inputs]
        before = self.counter.get_total_flops()
        result = function(*args, **(kwargs or {}))
        outputs = [leaf for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor)]
        name = function.__name__
        topic = next((topic for topic, pattern in TOPICS.items() if re.search(pattern, name)), None)
        is_in_place = versions != [tensor._version for tensor in inputs]
        is_new = any(
            not output._is_view() and all(output is not it for it in inputs) for output in outputs
        )
        if topic or is_in_place or is_new:
            flops = self.counter.get_total_flops() - before
            moved = sum(tensor.nbytes for tensor in inputs + outputs)
            self.seconds[topic or "activation-fusion"] += max(
                flops / FLOPS_PER_SECOND, moved / BYTES_PER_SECOND
            )
        return result


def traced(task: Path) -> list[str]:
    """The topics of the functions that the task calls, the costliest first."""
    # A meta tensor has no values. Two tasks ask for one, as a rate of dropout.
    with (
        torch.device("meta"),
        torch.no_grad(),
        mock.patch.object(torch.Tensor, "item", lambda _: 0.0),
    ):
        names = runpy.run_path(str(task))
        model = names["Model"](*names["get_init_inputs"]())
        inputs = names["get_inputs"]()
        with FlopCounterMode(display=False) as counter, Trace(counter) as trace:
            model(*inputs)
    return sorted(trace.seconds, key=lambda topic: -trace.seconds[topic])


def routed(task: Path, name: str, hone: str) -> list[str]:
    """The topics of the pages that hone names for a copy of the task called `name`."""
    with tempfile.TemporaryDirectory() as folder:
        copy = shutil.copy(task, Path(folder, name))
        command = [hone, "knowledge", "route", str(copy), "--target", "cuda", "--json"]
        pages = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)["pages"]
    return [Path(page["key"]).stem for page in pages if page["key"].startswith("routing/topics/")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the folder that holds level1, level2 and level3")
    parser.add_argument("--hone", default="hone")
    options = parser.parse_args()
    tallies: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    for task in sorted(options.folder.glob("level[123]/*.py")):
        number = f"{task.parent.name[-1]}/{task.name.split('_')[0]}"
        called = traced(task)
        spelt = [topic for topic, numbers in SPELT_OUT.items() if number in numbers]
        costliest = called[:1] + spelt
        for way, name in [("as it is", task.name), ("with its name hidden", "problem.py")]:
            given = routed(task, name, options.hone)
            # Algebra is a technique, and no operator.
            is_own = all(topic in [*called, *spelt, "algebra"] for topic in given)
            tally = tallies[way]
            tally["tasks"] += 1
            tally["given nothing"] += not given
            tally["given only its own operators"] += bool(given) and is_own
            tally["given its costliest operator"] += any(topic in costliest for topic in given)
            tally["given that first"] += any(topic in costliest for topic in given[:1])
            if not given or not is_own:
                print(f"{number} {task.stem}, {way}: given {given}, but calls {called}")
    print(json.dumps(tallies, indent=2))


if __name__ == "__main__":
    main()
