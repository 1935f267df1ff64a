"""One signature of the function: its custom ops, and the choice of kernel or baseline."""

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from ._launch import Choice, Launch, compiled_launch, on_copies, packed, python_launch
from ._library import HERE, Library
from ._memory import ALIGNMENTS, has_strides, is_aligned, made
from ._plans import is_same
from ._python import PythonBaseline, PythonKernel
from ._rules import Rules
from ._shared.returns import Mismatch  # type: ignore[import-not-found]
from ._shared.tensors import tensors_in  # type: ignore[import-not-found]
from ._signature import remember, signature_of


class Variant:
    """A kernel that is None is compiled, and is called through the `library`."""

    def __init__(
        self,
        name: str,
        spec: Any,
        rules: Rules,
        parts: Sequence[PythonKernel | None],
        baseline: PythonBaseline | None,
        library: Callable[[], Library],
        from_scratch: bool,
        device: str,
    ) -> None:
        # Then `baseline` only shows which settings there are, and is never called.
        self.from_scratch = from_scratch
        self.name = name
        self.spec = spec
        self.rules = rules
        self.parts = parts
        self.baseline = baseline
        self.library = library
        self.alignment = ALIGNMENTS[device]
        self.args: list[Any] = spec["args"]
        # Of the flat arguments that a caller gives, and then of the sizes that no shape tells.
        self.names: list[str] = spec["names"]
        self.given = [index for index, arg in enumerate(self.args) if arg["given"]]
        self.returned = [
            index
            for index, arg in enumerate(self.args)
            if arg["role"] == "out" and not arg["given"]
        ]
        self.updated = [
            index
            for index in self.given
            if self.args[index]["role"] in ("out", "inout", "workspace")
        ]
        self.updated_places = [self.given.index(index) for index in self.updated]
        # The scalars that the task fixes or derives from sizes. A caller may give them by keyword.
        scalars = [
            index for index, arg in enumerate(self.args) if arg["role"] in ("integer", "real")
        ]
        self.derived = {
            self.args[index]["name"]: index for index in scalars if index not in self.given
        }
        self.call_settings = baseline.call_settings.values if baseline else {}
        self.settings = self.call_settings | (baseline.init_settings.values if baseline else {})
        self.autocast = baseline.init_settings.context.get("autocast") if baseline else None
        self.op = self.register(name + spec["suffix"], is_baseline=False)
        self.baseline_op = self.register(f"{name}{spec['suffix']}_baseline", is_baseline=True)

    def register(self, name: str, is_baseline: bool) -> Any:
        choices: dict[Any, Choice] = {}

        def run(*given: Any) -> Any:
            signature = signature_of(given, self.alignment, [])
            choice = choices.get(signature)
            if choice is None:
                choice = self.choice(given, is_baseline)
                if signature:
                    remember(choices, signature, choice)
            return choice.run(given)

        def fake(*given: Any) -> Any:
            layouts = self.rules.layouts(*self.known(given))
            return packed(
                [made(layouts[index], next(tensors_in(given)).device) for index in self.returned]
            )

        mutated = [self.names[place] for place in self.updated_places]
        op = torch.library.custom_op(
            f"{HERE.name}::{name}", run, mutates_args=mutated, schema=self.spec["schema"]
        )
        op.register_fake(fake)
        return getattr(getattr(torch.ops, HERE.name), name).default

    def changed(self, named: Mapping[str, Any]) -> dict[str, Any]:
        """The settings that are not as they were verified."""
        passed = {name: value for name, value in named.items() if name not in self.names}
        if passed and self.baseline:
            passed = {
                name: self.baseline.code.sources.adopted(value) for name, value in passed.items()
            }
        settings = self.settings
        if any(name in self.derived for name in passed):
            layouts = self.rules.layouts(*self.agreed([named[name] for name in self.names]))
            settings = settings | {name: layouts[index] for name, index in self.derived.items()}
        return {
            name: it
            for name, it in passed.items()
            if name not in settings or not is_same(it, settings[name])
        }

    def call(self, named: Mapping[str, Any], is_baseline: bool) -> Any:
        """Through the op, so that whatever traces or watches the call sees it."""
        given = [named[name] for name in self.names]
        changed = self.changed(named)
        if baseline := self.baseline_for(given, changed):
            return self.call_baseline(baseline, given, changed)
        return self.baseline_op(*given) if is_baseline else self.op(*given)

    def shortcut(self, named: Mapping[str, Any], is_baseline: bool) -> Launch | None:
        """What `call` comes to for every call of this signature, without the dispatcher."""
        given = [named[name] for name in self.names]
        # A setting that is a tensor is compared by its values, which no signature holds.
        if any(isinstance(named[name], torch.Tensor) for name in named.keys() - self.names):
            return None
        changed = self.changed(named)
        if baseline := self.baseline_for(given, changed):
            return functools.partial(self.call_baseline, baseline, changed=changed)
        # The op records that it has no backward, and converts or refuses the other scalars.
        if needs_gradients(given) or not self.has_plain_scalars(given):
            return None
        return self.choice(given, is_baseline).run

    def has_plain_scalars(self, given: Sequence[Any]) -> bool:
        roles = [self.args[index]["role"] for index in self.given]
        pairs = itertools.zip_longest(given, roles, fillvalue="integer")
        plain = {"integer": (int,), "real": (int, float)}
        return all(type(value) in plain[role] for value, role in pairs if role in plain)

    def baseline_for(
        self, given: Sequence[Any], changed: Mapping[str, Any]
    ) -> PythonBaseline | None:
        """The Python baseline, if the call is not for the op."""
        if self.baseline is not None:
            suits = not changed and not needs_gradients(given) and self.suits_the_op(given)
            return None if suits else self.baseline
        if changed:
            raise TypeError(f"{self.name} cannot take {changed}; its README says what it takes")
        # Backward through the op's result raises an error, but an argument that it has updated
        # would silently get wrong gradients.
        if self.updated and needs_gradients(given):
            raise RuntimeError(f"{self.name} has no backward; call it under torch.no_grad()")
        return None

    def suits_the_op(self, given: Sequence[Any]) -> bool:
        """Whether the op can say beforehand what the baseline would return."""
        known = self.rules.read(*given)
        if known is None or not self.has_its_dtypes(known):
            return False
        if autocast_dtype(next(tensors_in(given)).device.type) not in (None, self.autocast):
            return False
        if not self.spec["needs_its_strides"]:
            return True
        layouts = self.rules.layouts(*known)
        return all(has_strides(tensor, layouts[index][2]) for index, tensor in self.tensors(given))

    def call_baseline(
        self, baseline: PythonBaseline, given: Sequence[Any], changed: Mapping[str, Any]
    ) -> Any:
        """Outside any op, as the user's own code would."""
        self.require_baseline(given)
        layouts: list[Any] = [None] * len(self.args)
        if baseline.written or not self.spec["plan"]:
            layouts = self.rules.layouts(*self.agreed(given))
        values = self.values(given, layouts, baseline)
        for name, index in self.derived.items():
            values[index] = changed.get(name, values[index])
        returned = baseline.call_freely(
            values, {name: it for name, it in changed.items() if name not in self.derived}
        )
        try:
            baseline.collect(returned, values)
        except Mismatch:
            # Another setting may ask for other results.
            return returned
        return packed([values[index] for index in self.returned])

    def require_baseline(self, given: Sequence[Any]) -> None:
        if self.from_scratch:
            raise self.refusal(
                given,
                ": the call is not as it was verified, and there is no baseline to fall back on",
            )

    def has_its_dtypes(self, known: list[Any]) -> bool:
        return tuple(one for one in known if isinstance(one, torch.dtype)) in self.rules.dtypes

    def agreed(self, given: Sequence[Any]) -> list[Any]:
        known = self.rules.read(*given)
        if known is None:
            raise self.refusal(given)
        return known

    def known(self, given: Sequence[Any]) -> list[Any]:
        known = self.agreed(given)
        if not self.has_its_dtypes(known):
            raise self.refusal(given)
        return known

    def refusal(self, given: Sequence[Any], why: str = "") -> ValueError:
        found = ", ".join(
            f"{one.dtype}{list(one.shape)} on {one.device}" for one in tensors_in(given)
        )
        return ValueError(f"{self.name} cannot take {found}{why}; its README says what it takes")

    def tensors(self, given: Sequence[Any]) -> list[tuple[int, torch.Tensor]]:
        return [
            (index, one)
            for index, one in zip(self.given, given, strict=False)
            if isinstance(one, torch.Tensor)
        ]

    def values(
        self, given: Sequence[Any], layouts: Sequence[Any], kernel: PythonKernel
    ) -> list[Any]:
        """Every argument. An output that the kernel returns is left to it."""
        values = list(layouts)
        for index, arg in enumerate(self.args):
            if arg["given"]:
                values[index] = given[self.given.index(index)]
            elif arg["role"] == "workspace":
                values[index] = made(layouts[index], next(tensors_in(given)).device).zero_()
            elif index in kernel.written:
                values[index] = made(layouts[index], next(tensors_in(given)).device)
        return values

    def choice(self, given: Sequence[Any], is_baseline: bool) -> Choice:
        known = self.known(given)
        is_baseline = is_baseline or not self.rules.is_verified(*known)
        part = None if is_baseline else self.parts[self.rules.part(*known)]
        serves = functools.partial(self.serves, part) if part and part.weighted else None
        prepare = functools.partial(self.launch, known, part)
        return Choice(given, self.updated_places, is_baseline, serves, prepare)

    def serves(self, kernel: PythonKernel, given: Sequence[Any]) -> bool:
        return kernel.serves(dict(zip(self.given, given, strict=False)))

    def launch(
        self,
        known: list[Any],
        part: PythonKernel | None,
        given: Sequence[Any],
        is_baseline: bool,
        is_apart: bool,
    ) -> Launch:
        if is_baseline:
            self.require_baseline(given)
        kernel = self.baseline if is_baseline else part
        layouts = self.rules.layouts(*known)
        copied = {}
        for index, tensor in self.tensors(given):
            is_laid_out = has_strides(tensor, layouts[index][2])
            # Copying would separate arguments that share memory. Nor can arbitrary values be copied
            # into strides that repeat elements.
            if is_apart and (is_laid_out or not self.args[index]["repeats"]):
                if not is_laid_out or not is_aligned(tensor):
                    copied[self.given.index(index)] = layouts[index]
            elif (kernel is None or not is_baseline) and not is_laid_out:
                raise self.refusal(given, " with these strides")
        device = next(tensors_in(given)).device
        if kernel is None:
            name = HERE.name + self.spec["suffix"] + ("_baseline" if is_baseline else "")
            sizes = known[: self.spec["size_count"]]
            function = self.library().function(name, sizes, self.args, device)
            launch = compiled_launch(function, self.args, layouts, device)
        else:
            launch = python_launch(kernel, self.args, layouts, device)
            if is_baseline and kernel.weighted:
                launch = functools.partial(self.launch_if_served, kernel, launch)
        return on_copies(launch, copied, self.updated_places)

    def launch_if_served(self, baseline: PythonKernel, launch: Launch, given: Sequence[Any]) -> Any:
        if not self.serves(baseline, given):
            raise RuntimeError("the baseline cannot be given these weights here")
        return launch(given)


def needs_gradients(given: Sequence[Any]) -> bool:
    return torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors_in(given))


def autocast_dtype(device: str) -> torch.dtype | None:
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else None
