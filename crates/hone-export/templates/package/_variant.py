"""One signature of the function: its custom ops, and the choice of kernel or baseline."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from ._library import HERE, Library
from ._memory import are_apart, conformed, has_strides, made
from ._plans import is_same
from ._python import PythonBaseline, PythonKernel
from ._rules import Rules
from ._shared.returns import Mismatch  # type: ignore[import-not-found]
from ._shared.tensors import tensors_in  # type: ignore[import-not-found]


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
    ) -> None:
        # Then `baseline` only shows which settings there are, and is never called.
        self.from_scratch = from_scratch
        self.name = name
        self.spec = spec
        self.rules = rules
        self.parts = parts
        self.baseline = baseline
        self.library = library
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
        def run(*given: Any) -> Any:
            device = next(tensors_in(given)).device
            with torch.cuda.device(device.index if device.type == "cuda" else -1):
                return self.run(given, device, is_baseline)

        def fake(*given: Any) -> Any:
            layouts = self.rules.layouts(*self.known(given))
            return packed(
                [made(layouts[index], next(tensors_in(given)).device) for index in self.returned]
            )

        mutated = [self.names[self.given.index(index)] for index in self.updated]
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
        given = [named[name] for name in self.names]
        changed = self.changed(named)
        needs_gradients = torch.is_grad_enabled() and any(
            tensor.requires_grad for tensor in tensors_in(given)
        )
        if self.baseline is None:
            if changed:
                raise TypeError(f"{self.name} cannot take {changed}; its README says what it takes")
            # Backward through the op's result raises an error, but an argument that it has updated
            # would silently get wrong gradients.
            if needs_gradients and self.updated:
                raise RuntimeError(f"{self.name} has no backward; call it under torch.no_grad()")
        elif changed or needs_gradients or not self.suits_the_op(given):
            return self.call_baseline(self.baseline, given, changed)
        return self.baseline_op(*given) if is_baseline else self.op(*given)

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
        self, given: Sequence[Any], layouts: Sequence[Any], kernel: PythonKernel | None
    ) -> list[Any]:
        """Every argument. An output that a Python kernel returns is left to it."""
        values = list(layouts)
        for index, arg in enumerate(self.args):
            if arg["given"]:
                values[index] = given[self.given.index(index)]
            elif arg["role"] == "workspace":
                values[index] = made(layouts[index], next(tensors_in(given)).device).zero_()
            elif arg["role"] == "out" and (kernel is None or index in kernel.written):
                values[index] = made(layouts[index], next(tensors_in(given)).device)
        return values

    def run(self, given: Sequence[Any], device: torch.device, is_baseline: bool) -> Any:
        known = self.known(given)
        layouts = self.rules.layouts(*known)
        tensors = self.tensors(given)
        is_apart = are_apart(
            [tensor for index, tensor in tensors if index in self.updated],
            [tensor for index, tensor in tensors if index not in self.updated],
        )
        is_baseline = is_baseline or not is_apart or not self.rules.is_verified(*known)
        kernel = self.baseline if is_baseline else self.parts[self.rules.part(*known)]
        if kernel and not is_baseline and not kernel.serves(dict(tensors)):
            is_baseline = True
            kernel = self.baseline
        if is_baseline:
            self.require_baseline(given)
        values = self.values(given, layouts, kernel)
        for index, tensor in tensors:
            # Copying would separate arguments that share memory. Nor can arbitrary values be copied
            # into strides that repeat elements.
            if is_apart and (
                not self.args[index]["repeats"] or has_strides(tensor, layouts[index][2])
            ):
                values[index] = conformed(tensor, layouts[index])
            elif (kernel is None or not is_baseline) and not has_strides(tensor, layouts[index][2]):
                raise self.refusal(given, " with these strides")
        if kernel is None:
            name = HERE.name + self.spec["suffix"] + ("_baseline" if is_baseline else "")
            self.library()(name, known[: self.spec["size_count"]], self.args, values, device)
        elif is_baseline and not kernel.serves(dict(tensors)):
            raise RuntimeError("the baseline cannot be given these weights here")
        else:
            kernel(values)
        for index, tensor in tensors:
            if index in self.updated and values[index] is not tensor:
                tensor.copy_(values[index])
        return packed(self.results(values, layouts, [tensor for _, tensor in tensors]))

    def results(
        self, values: list[Any], layouts: list[Any], arguments: list[torch.Tensor]
    ) -> list[torch.Tensor]:
        """An op's results may share no memory with its arguments, or with each other."""
        taken = {tensor.untyped_storage().data_ptr() for tensor in arguments}
        results = []
        for index in self.returned:
            result = values[index]
            # Outside the verified sizes, the baseline's result may not have the inferred shape.
            if result.shape == layouts[index][1]:
                result = conformed(result, layouts[index])
            results.append(
                result.clone() if result.untyped_storage().data_ptr() in taken else result
            )
            taken.add(results[-1].untyped_storage().data_ptr())
        return results


def autocast_dtype(device: str) -> torch.dtype | None:
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else None


def packed(results: list[torch.Tensor]) -> Any:
    return results[0] if len(results) == 1 else tuple(results) or None
