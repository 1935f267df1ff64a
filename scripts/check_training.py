#!/usr/bin/env python3
"""Checks that a small transformer trains as well with exported kernels as with Liger's.

It trains for 200 steps in bf16, three times from one seed: with the references of the four
`training/` tasks, with Liger's kernels, and with the packages that `hone export` wrote from runs of
those tasks. Without Liger or a GPU, the references in fp32 take Liger's place.

Rounding alone moves each loss curve away from the reference's, by a distance that varies by chance.
So it exits with 1 if the packages' distance is over twice Liger's, or if a package left any call
to its baseline.

Run it in a checkout, with a Python that has torch.
"""

import argparse
import functools
import importlib
import importlib.util
import runpy
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

TASKS = Path(__file__).resolve().parent.parent / "tasks" / "training"
KERNELS = ("rmsnorm", "swiglu", "rope", "linear_cross_entropy")
HEAD_WIDTH, QUERIES_PER_KEY, ROPE_BASE = 128, 4, 500_000
# Adam would hide a gradient that is wrong by a factor, so the optimizer is SGD.
LEARNING_RATE_TIMES_WIDTH, MOMENTUM = 1.0, 0.9
TOLERANCE = 2.0

Ops = dict[str, Callable[..., Any]]
Weights = dict[str, Tensor]


class Sizes(NamedTuple):
    tokens: int
    width: int
    intermediate: int
    heads: int
    vocabulary: int
    steps: int = 200
    layers: int = 2


# Those of the tasks' workloads, since a package serves no other widths.
SIZES = {"cuda": Sizes(4096, 4096, 14336, 32, 128256), "cpu": Sizes(8, 256, 256, 4, 500)}


def task_ops(file: str | None = None) -> Ops:
    """Each task's function in `file`, or else its reference."""
    ops = {}
    for kernel in KERNELS:
        path = TASKS / kernel.replace("_", "-") / (file or f"{kernel}.py")
        ops[kernel] = runpy.run_path(str(path))[kernel]
    return ops


def in_fp32(op: Callable[..., Any]) -> Callable[..., Any]:
    """It rounds only its results, as a fused kernel does."""

    def call(*args: Tensor) -> Any:
        returned = op(*(arg.float() if arg.is_floating_point() else arg for arg in args))
        if isinstance(returned, tuple):
            return tuple(result.bfloat16() for result in returned)
        return returned.bfloat16()

    return call


def rival(device: str) -> tuple[str, Ops]:
    if device == "cuda" and importlib.util.find_spec("liger_kernel"):
        return "Liger", task_ops("with_liger.py")
    return "the reference in fp32", {kernel: in_fp32(op) for kernel, op in task_ops().items()}


class Packages:
    """The exported kernels, with a count of their calls, and of those that took the fast path."""

    def __init__(self, folders: Sequence[Path], device: str) -> None:
        sys.path[:0] = map(str, folders)
        self.calls: Counter[str] = Counter()
        self.fast_calls: Counter[str] = Counter()
        self.ops: Ops = {kernel: self.load(kernel, device) for kernel in KERNELS}

    def load(self, kernel: str, device: str) -> Callable[..., Any]:
        name = f"{kernel}_kernel"
        if not importlib.util.find_spec(name):
            task = f"training/{kernel.replace('_', '-')}"
            raise SystemExit(
                f"error: there is no package `{name}`\n"
                f"hint: export a run of {task}, and give its folder"
            )
        package = importlib.import_module(name)
        contract = importlib.import_module(f"{name}._runtime").CONTRACT
        if contract["device"] != device:
            raise SystemExit(
                f"error: `{name}` is for {contract['device']}, and this would train on {device}\n"
                "hint: give --device, or export a run on this kind of device"
            )
        baseline = contract["baseline"] and sources(package, contract["baseline"])
        for variant in package._kernel.variants:
            for spec, part in zip(contract["kernels"], variant.parts, strict=True):
                # A dispatcher's part may be a copy of the baseline.
                if sources(package, spec) != baseline:
                    part.function = counted(part.function, self.fast_calls, kernel)
        return counted(getattr(package, kernel), self.calls, kernel)


def sources(package: Any, spec: Any) -> dict[Path, bytes]:
    folder = Path(package.__file__).parent / "kernels" / spec["folder"]
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*.py")}


def counted(op: Callable[..., Any], counts: Counter[str], name: str) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        counts[name] += 1
        return op(*args, **kwargs)

    return call


def initial_weights(sizes: Sizes) -> Weights:
    def matrix(rows: int, columns: int) -> Tensor:
        return torch.randn(rows, columns).mul_(columns**-0.5)

    width, queries = sizes.width, sizes.heads * HEAD_WIDTH
    weights = {
        "embedding": torch.randn(sizes.vocabulary, width),
        "gain": torch.ones(width),
        "head": matrix(sizes.vocabulary, width),
    }
    for layer in range(sizes.layers):
        weights |= {
            f"{layer}.attention_gain": torch.ones(width),
            f"{layer}.query": matrix(queries, width),
            f"{layer}.key": matrix(queries // QUERIES_PER_KEY, width),
            f"{layer}.value": matrix(queries // QUERIES_PER_KEY, width),
            f"{layer}.output": matrix(width, queries),
            f"{layer}.mlp_gain": torch.ones(width),
            f"{layer}.gate": matrix(sizes.intermediate, width),
            f"{layer}.up": matrix(sizes.intermediate, width),
            f"{layer}.down": matrix(width, sizes.intermediate),
        }
    return weights


def sequences(sizes: Sizes) -> Tensor:
    """One for each step. Tokens follow Zipf's law, and each pair is said twice."""
    pairs = sizes.tokens // 4 + 1
    frequencies = 1 / torch.arange(1, sizes.vocabulary + 1)
    drawn = torch.multinomial(frequencies, sizes.steps * pairs * 2, replacement=True)
    return drawn.view(sizes.steps, pairs, 2).repeat(1, 1, 2).flatten(1)[:, : sizes.tokens + 1]


@functools.cache
def rotations(tokens: int, device: torch.device) -> tuple[Tensor, Tensor]:
    half = HEAD_WIDTH // 2
    angles = torch.outer(torch.arange(tokens), ROPE_BASE ** (-torch.arange(half) / half))
    return angles.cos().to(device, torch.bfloat16), angles.sin().to(device, torch.bfloat16)


def attention(ops: Ops, weights: Weights, layer: int, x: Tensor) -> Tensor:
    q, k, v = (
        functional.linear(x, weights[f"{layer}.{name}"]).unflatten(1, (-1, HEAD_WIDTH))
        for name in ("query", "key", "value")
    )
    q, k = ops["rope"](q, k, *rotations(len(x), x.device))
    q, k, v = (tensor.transpose(0, 1).unsqueeze(0) for tensor in (q, k, v))
    mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
    return functional.linear(mixed[0].transpose(0, 1).flatten(1), weights[f"{layer}.output"])


def mlp(ops: Ops, weights: Weights, layer: int, x: Tensor) -> Tensor:
    gate = functional.linear(x, weights[f"{layer}.gate"])
    up = functional.linear(x, weights[f"{layer}.up"])
    return functional.linear(ops["swiglu"](gate, up), weights[f"{layer}.down"])


def hidden_states(ops: Ops, weights: Weights, layers: int, tokens: Tensor) -> Tensor:
    norm = ops["rmsnorm"]
    x: Tensor = functional.embedding(tokens, weights["embedding"])
    for layer in range(layers):
        x = x + attention(ops, weights, layer, norm(x, weights[f"{layer}.attention_gain"]))
        x = x + mlp(ops, weights, layer, norm(x, weights[f"{layer}.mlp_gain"]))
    normalized: Tensor = norm(x, weights["gain"])
    return normalized


def train(ops: Ops, sizes: Sizes, seed: int, device: str) -> Tensor:
    """Returns the loss at each step. The optimizer keeps the weights in fp32."""
    torch.manual_seed(seed)
    masters = {name: it.to(device).requires_grad_() for name, it in initial_weights(sizes).items()}
    rate = LEARNING_RATE_TIMES_WIDTH / sizes.width
    optimizer = torch.optim.SGD(masters.values(), lr=rate, momentum=MOMENTUM)
    losses = []
    for sequence in sequences(sizes).to(device):
        weights = {name: master.bfloat16() for name, master in masters.items()}
        targets = sequence[1:].clone()
        targets[7::8] = -100
        x = hidden_states(ops, weights, sizes.layers, sequence[:-1])
        # The task returns its loss in bf16, whose steps are wider than the differences sought here.
        with torch.no_grad():
            losses.append(functional.cross_entropy(x.float() @ weights["head"].float().T, targets))
        ops["linear_cross_entropy"](x, weights["head"], targets).backward()
        optimizer.step()
        optimizer.zero_grad()
    return torch.stack(losses).cpu()


def distance(losses: Tensor, reference: Tensor) -> float:
    """The RMS over the steps."""
    return float((losses - reference).square().mean().sqrt())


def check(packages: Packages, sizes: Sizes, seed: int, device: str) -> list[str]:
    """Prints how closely each side follows the reference, and returns what is wrong."""
    rival_name, rival_ops = rival(device)
    reference = train(task_ops(), sizes, seed, device)
    print(f"{sizes.steps} steps on {torch.cuda.get_device_name() if device == 'cuda' else 'a CPU'}")
    print(f"the reference's loss goes from {reference[0]:.4f} to {reference[-1]:.4f}")
    distances = []
    for name, ops in (rival_name, rival_ops), ("the packages", packages.ops):
        losses = train(ops, sizes, seed, device)
        distances.append(distance(losses, reference))
        print(
            f"{name:22} last loss {losses[-1]:.4f}, off by {distances[-1]:.2e} (RMS) "
            f"and {(losses - reference).abs().max():.2e} at most"
        )
    faults = []
    for kernel in KERNELS:
        fast, calls = packages.fast_calls[kernel], packages.calls[kernel]
        print(f"{kernel:22} {fast} of {calls} calls took the fast path")
        if fast != calls:
            faults.append(f"`{kernel}` left {calls - fast} calls to its baseline")
    theirs, ours = distances
    # A NaN fails this too.
    if not ours <= TOLERANCE * theirs:
        faults.append(f"the packages are over {TOLERANCE:g} times as far off as {rival_name}")
    return faults


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="*", type=Path, help="exports that are not installed")
    default_device = "cuda" if torch.cuda.is_available() else "cpu"
    parser.add_argument("--device", choices=("cuda", "cpu"), default=default_device)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    sizes = SIZES[options.device]
    faults = check(Packages(options.folders, options.device), sizes, options.seed, options.device)
    for fault in faults:
        print(f"FAILS: {fault}")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
