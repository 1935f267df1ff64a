"""Loads the kernels, and finds which of the task's signatures a call has."""

import functools
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from ._launch import Launch
from ._library import HERE, Library
from ._memory import ALIGNMENTS
from ._plans import is_same
from ._python import Code, PythonBaseline, PythonKernel
from ._rules import Rules
from ._signature import is_observed, remember, signature_of
from ._training import TrainingVariant
from ._variant import Variant, autocast_dtype

CONTRACT = json.loads((HERE / "contract.json").read_text(encoding="utf-8"))
DEVICE = CONTRACT["device"]


class Kernel:
    def __init__(self, name: str, rules: Sequence[Rules]) -> None:
        self.name = name
        from_scratch = CONTRACT["from_scratch"]
        codes = [Code(spec, DEVICE, from_scratch) if spec else None for spec in CONTRACT["kernels"]]
        # Last, so that whatever both register under one name is left as the baseline has it.
        baseline_code = (
            Code(CONTRACT["baseline"], DEVICE, from_scratch) if CONTRACT["baseline"] else None
        )
        library = functools.cache(lambda: Library(DEVICE))
        taken = {name for spec in CONTRACT["signatures"] for name in spec["names"]}
        self.variants: list[Variant] = []
        for spec, own_rules in zip(CONTRACT["signatures"], rules, strict=True):
            baseline = PythonBaseline(baseline_code, spec, taken) if baseline_code else None
            parts = [PythonKernel(code, spec, baseline) if code else None for code in codes]
            kind = TrainingVariant if "backward" in (spec["plan"] or {}) else Variant
            self.variants.append(
                kind(name, spec, own_rules, parts, baseline, library, from_scratch, DEVICE)
            )
        self.routes: dict[Any, tuple[Variant, Launch | None]] = {}

    def call(self, named: Mapping[str, Any], is_baseline: bool = False) -> Any:
        """A call that nothing watches skips the dispatcher, which is slower than a small kernel."""
        signature = None
        if not torch.compiler.is_compiling() and not is_observed():
            context = [is_baseline, torch.is_grad_enabled(), autocast_dtype(DEVICE), *named]
            signature = signature_of(named.values(), ALIGNMENTS[DEVICE], context)
        if signature is None:
            return self.choose(named).call(named, is_baseline)
        route = self.routes.get(signature)
        if route is None:
            variant = self.choose(named)
            route = (variant, variant.shortcut(named, is_baseline))
            remember(self.routes, signature, route)
        variant, shortcut = route
        if shortcut is None:
            return self.choose(named).call(named, is_baseline)
        return shortcut([named[name] for name in variant.names])

    def choose(self, named: Mapping[str, Any]) -> Variant:
        if len(self.variants) == 1:
            return self.variants[0]
        variants = [
            one for one in self.variants if all(named.get(name) is not None for name in one.names)
        ]
        if not variants:
            wanted = " or ".join(f"({', '.join(one.names)})" for one in self.variants)
            raise TypeError(f"{self.name} takes {wanted}")
        longest = max(len(one.names) for one in variants)
        variants = narrowed(variants, lambda one: len(one.names) == longest)
        self.require(named, variants, lambda one: one.call_settings)
        # A module's weights tell which of several it is, as a tensor's shape can never tell a flag.
        variants = narrowed(variants, lambda one: has_its_weights(one, named))
        variants = narrowed(variants, lambda one: not one.changed(named))
        self.require(named, variants, lambda one: one.settings)
        variants = narrowed(variants, lambda one: one.autocast == autocast_dtype(DEVICE))
        if len(variants) == 1:
            return variants[0]
        known = [(one, one.rules.read(*[named[name] for name in one.names])) for one in variants]
        readable = [(one, sizes) for one, sizes in known if sizes is not None]
        verified = [one for one, sizes in readable if one.rules.is_verified(*sizes)]
        return (verified or [one for one, _ in readable] or variants)[0]

    def require(
        self,
        named: Mapping[str, Any],
        variants: list[Variant],
        settings_of: Callable[[Variant], Any],
    ) -> None:
        """A setting that was verified with several values has no default."""
        first = settings_of(variants[0])
        for other in variants[1:]:
            for name, value in settings_of(other).items():
                if name not in named and name in first and not is_same(value, first[name]):
                    raise TypeError(
                        f"{self.name} needs the keyword `{name}`, such as {name}={value!r}"
                    )


def narrowed(variants: list[Variant], test: Callable[[Variant], bool]) -> list[Variant]:
    return [one for one in variants if test(one)] or variants


def has_its_weights(variant: Variant, named: Mapping[str, Any]) -> bool:
    state = variant.spec["plan"]["state"]
    weights = {
        name: named[variant.names[variant.given.index(index)]] for name, index in state.items()
    }
    shapes = variant.spec["weight_shapes"]
    return all(
        isinstance(it, torch.Tensor) and list(it.shape) == shapes[name]
        for name, it in weights.items()
    )
