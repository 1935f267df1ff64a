"""Calling a Python kernel as it was called when it was judged."""

import functools
import pickle
from collections.abc import Callable, Collection, Mapping
from typing import Any

import torch

from ._modules import instantiate  # type: ignore[import-not-found]
from ._pinning import pin_autotuner  # type: ignore[import-not-found]
from ._plans import decoded, rebuild, tensors_in
from ._precision import keeping_precision  # type: ignore[import-not-found]
from ._returns import Mismatch, fields_of, outline_of, results_in  # type: ignore[import-not-found]
from ._settings import CallSettings, InitSettings, parameters_of, positional_names
from ._sources import HERE, Sources
from ._weighted import Weighted, quietly
from ._weights import state_of  # type: ignore[import-not-found]

MAX_INSTANCES = 64


class Code:
    """A kernel's files, imported."""

    def __init__(self, spec: Any, device: str, from_scratch: bool) -> None:
        self.device = device
        self.from_scratch = from_scratch
        self.sources = Sources(HERE / "kernels" / spec["folder"], spec["edited_packages"])
        with keeping_precision():
            module = self.sources.module(spec["main"])
        for tuner in list(vars(module).values()) if spec["pins"] else []:
            while hasattr(tuner, "fn") and not hasattr(tuner, "configs"):
                tuner = tuner.fn
            if type(tuner).__name__ == "Autotuner":
                pin_autotuner(tuner, spec["pins"])
        self.entry = getattr(module, spec["entry"])

    def maker(self, init: Any) -> Callable[[], Any]:
        return functools.partial(instantiate, self.entry, init, self.device)


class PythonKernel:
    """Its code, tied to one signature. The baseline's module shows what the weights are at first."""

    def __init__(self, code: Code, spec: Any, baseline: "PythonKernel | None") -> None:
        self.code = code
        plan = spec["plan"]
        self.init: Any = rebuild(self.decoded(plan["init"]), [], {}) if plan else ((), {})
        self.make = code.maker(self.init)
        self.state: dict[str, int] = plan["state"] if plan else {}
        self.shapes = spec["weight_shapes"]
        self.weighted: Weighted | None = None
        if self.state:
            original = None if code.from_scratch else (baseline or self).make
            self.weighted = Weighted(self.make, self.shapes, original, plan.get("initial_weights"))
        self.function = self.weighted.module if self.weighted else quietly(self.make)
        parameters = parameters_of(self.function)
        names = positional_names(parameters)
        required = [
            one.name for one in parameters if one.name in names and one.default is one.empty
        ]
        returned = [
            place
            for place, arg in enumerate(spec["args"])
            if arg["role"] == "out" and not arg["given"]
        ]
        plan = (
            with_destinations(plan, required, returned)
            if plan
            else declared_plan(spec["args"], names, required)
        )
        self.args = self.decoded({"list": plan["args"]})
        self.kwargs = self.decoded({"dict": plan["kwargs"]})
        self.results: list[int | None] = plan["results"]
        self.outline = plan.get("returns")
        self.specs: list[Any] = spec["args"]
        # The outputs that it is given to write into.
        self.written = [place for place in returned if place not in self.results]

    def decoded(self, plan: Any) -> Any:
        return decoded(plan, self.code.sources.unpickle)

    def weights(self, values: list[Any] | dict[int, Any]) -> dict[str, torch.Tensor]:
        return {name: values[place] for name, place in self.state.items()}

    def serves(self, values: dict[int, Any]) -> bool:
        return self.weighted is None or self.weighted.serves(self.weights(values))

    def __call__(self, values: list[Any]) -> None:
        """Puts what it returns among `values`."""
        args = rebuild(self.args, values, {})
        kwargs = rebuild(self.kwargs, values, {})
        if self.weighted:
            self.collect(self.weighted(self.weights(values), args, kwargs), values)
        else:
            self.collect(self.function(*args, **kwargs), values)

    def collect(self, returned: Any, values: list[Any]) -> None:
        if all(place is None for place in self.results):
            return
        results = (
            results_in(returned, self.outline)
            if self.outline
            else self.without_outline(returned, values)
        )
        for result, place in zip(results, self.results, strict=True):
            if place is None:
                continue
            if not isinstance(result, torch.Tensor):
                dtype = getattr(torch, self.specs[place]["dtype"])
                result = torch.tensor(result, dtype=dtype, device=next(tensors_in(values)).device)
            values[place] = result

    def without_outline(self, returned: Any, values: list[Any]) -> list[Any]:
        """Where a task only lists its outputs, they are returned in order or by name."""
        names = [self.specs[place]["name"] for place in self.results if place is not None]
        fields = fields_of(returned)
        if fields is not None and sorted(fields) == sorted(names):
            returned = [fields[name] for name in names]
        results: list[Any] = list(tensors_in(returned))
        if len(results) < len(names):
            results = results_in(returned, outline_of(returned))
        if len(results) == len(self.results):
            return results
        # It may also hand back, or keep to itself, the arguments that it updated in place.
        updated = {
            it.data_ptr()
            for it, spec in zip(values, self.specs, strict=True)
            if spec["role"] == "inout"
        }
        results = [
            one
            for one in results
            if not isinstance(one, torch.Tensor) or one.data_ptr() not in updated
        ]
        if len(results) != len(names):
            raise Mismatch(
                f"it returned {len(results)} new tensors, and should return {len(names)}"
            )
        return [None if place is None else results.pop(0) for place in self.results]


class PythonBaseline(PythonKernel):
    """It also takes settings, shapes and gradients that nothing was verified with."""

    def __init__(self, code: Code, spec: Any, taken: Collection[str]) -> None:
        super().__init__(code, spec, None)
        self.call_settings = CallSettings(self.function, self.args["list"], self.kwargs["dict"])
        self.init_settings = InitSettings(
            code.entry, self.init, {*taken, *self.call_settings.values}
        )
        self.instances: dict[bytes, Any] = {}

    def has_weights_like(self, values: list[Any]) -> bool:
        return all(
            list(values[place].shape) == self.shapes[name] for name, place in self.state.items()
        )

    def call_freely(self, values: list[Any], changed: Mapping[str, Any]) -> Any:
        """Returns what the baseline does."""
        init = {name: value for name, value in changed.items() if name in self.init_settings.values}
        args = rebuild(self.args, values, changed)
        kwargs = rebuild(self.kwargs, values, changed)
        for name, value in changed.items():
            if name not in init and name not in self.call_settings.in_plan:
                kwargs[name] = value
        weights = self.weights(values)
        if init or not self.has_weights_like(values):
            instance = self.instance(init, weights)
        else:
            instance = self.weighted or self.function
        if not isinstance(instance, Weighted):
            return instance(*args, **kwargs)
        if not instance.serves(weights):
            raise RuntimeError("the baseline cannot be given these weights here")
        return instance.with_autograd(weights, args, kwargs)

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def instance(self, init: dict[str, Any], weights: Mapping[str, torch.Tensor]) -> Any:
        """The module as the caller built theirs."""
        shapes = {name: list(weight.shape) for name, weight in weights.items()}
        key = pickle.dumps((sorted(init.items()), shapes))
        if key not in self.instances:
            make = self.code.maker(self.init_settings.init(init))
            module = quietly(make)
            own = {name: list(weight.shape) for name, weight in state_of(module).items()}
            # A constructor may work out anything from a size, so other weights need the arguments that go with them.
            if sorted(own.values()) != sorted(shapes.values()) or any(
                own.get(n, s) != s for n, s in shapes.items()
            ):
                built = ", ".join(
                    f"{name}={value!r}"
                    for name, value in (self.init_settings.values | init).items()
                )
                raise ValueError(
                    f"the weights have the shapes {shapes}, but a module built with {built} has {own}; "
                    "pass your module's constructor arguments by keyword"
                )
            if len(self.instances) == MAX_INSTANCES:
                self.instances.clear()
            self.instances[key] = Weighted(make, shapes, make, None) if shapes else module
        return self.instances[key]


def with_destinations(plan: Any, required: list[str], returned: list[int]) -> Any:
    if not returned or plan["kwargs"] or len(required) != len(plan["args"]) + len(returned):
        return plan
    return {
        **plan,
        "args": [*plan["args"], *({"leaf": place} for place in returned)],
        "results": [],
    }


def declared_plan(args: list[Any], names: list[str], required: list[str]) -> Any:
    places = {arg["name"]: place for place, arg in enumerate(args)}
    named = [name for name in names if name in places]
    if required and named == names[: len(named)] and set(required) <= set(named):
        passed = [places[name] for name in named]
    else:
        wanted = [
            place for place, arg in enumerate(args) if arg["role"] not in ("out", "workspace")
        ]
        passed = list(places.values()) if len(required) == len(args) else wanted
    results = [
        place for place, arg in enumerate(args) if arg["role"] == "out" and place not in passed
    ]
    return {"args": [{"leaf": place} for place in passed], "kwargs": {}, "results": results}
