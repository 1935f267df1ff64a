"""Calling a Python kernel as it was called when it was judged."""

import functools
import pickle
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import torch

from ._plans import decoded, rebuild
from ._settings import CallSettings, InitSettings
from ._shared import calls  # type: ignore[import-not-found]
from ._shared.autotune import pin_autotuners_in  # type: ignore[import-not-found]
from ._shared.modules import instantiate  # type: ignore[import-not-found]
from ._shared.precision import keeping_precision  # type: ignore[import-not-found]
from ._shared.tensors import state_of, tensors_in  # type: ignore[import-not-found]
from ._sources import HERE, Sources
from ._weighted import WeightedModule, without_side_effects

MAX_INSTANCES = 64
# The outline of a result that is a tensor.
TENSOR = {"result": "tensor"}


def is_tuple_of_tensors(value: Any, count: int) -> bool:
    is_tuple = type(value) is tuple and len(value) == count
    return is_tuple and all(isinstance(one, torch.Tensor) for one in value)


class Code:
    """A kernel's files, imported."""

    def __init__(self, spec: Any, device: str, from_scratch: bool) -> None:
        self.device = device
        self.from_scratch = from_scratch
        self.sources = Sources(HERE / "kernels" / spec["folder"], spec["edited_packages"])
        with keeping_precision():
            module = self.sources.module(spec["main"])
        if spec["pins"]:
            pin_autotuners_in(vars(module), spec["pins"])
        self.entry = getattr(module, spec["entry"])

    def maker(self, init: Any) -> Callable[[], Any]:
        return functools.partial(instantiate, self.entry, init, self.device)


class PythonKernel:
    """A kernel bound to one signature. The `baseline` supplies the initial weights."""

    def __init__(self, code: Code, spec: Any, baseline: "PythonKernel | None") -> None:
        self.code = code
        plan = spec["plan"]
        self.init: Any = rebuild(self.decoded(plan["init"]), [], {}) if plan else ((), {})
        self.make = code.maker(self.init)
        self.state: dict[str, int] = plan["state"] if plan else {}
        self.shapes = spec["weight_shapes"]
        self.weighted: WeightedModule | None = None
        if self.state:
            original = None if code.from_scratch else (baseline or self).make
            self.weighted = WeightedModule(
                self.make, self.shapes, original, plan.get("initial_weights")
            )
        self.function = self.weighted.module if self.weighted else without_side_effects(self.make)
        returned = [
            index
            for index, arg in enumerate(spec["args"])
            if arg["role"] == "out" and not arg["given"]
        ]
        self.flat_args = [calls.FlatArg(arg["name"], arg["role"]) for arg in spec["args"]]
        if plan:
            plan = calls.with_destinations(plan, self.function)
        else:
            plan = calls.declared_plan(self.flat_args, self.function)
        self.plan = plan
        self.args = self.decoded({"list": plan["args"]})
        self.kwargs = self.decoded({"dict": plan["kwargs"]})
        # Most kernels take only flat arguments, and return one tensor or a tuple of them.
        leaves = [arg.get("leaf") for arg in plan["args"]]
        self.leaves = None if None in leaves or plan["kwargs"] else leaves
        self.results: list[int | None] = plan["results"]
        self.has_results = any(index is not None for index in self.results)
        outline = plan.get("returns")
        self.may_return_a_tensor = len(self.results) == 1 and outline in (None, TENSOR)
        self.may_return_a_tuple = outline in (None, {"items": [TENSOR] * len(self.results)})
        self.specs: list[Any] = spec["args"]
        # The outputs that it is given to write into.
        self.written = [index for index in returned if index not in self.results]

    def decoded(self, plan: Any) -> Any:
        return decoded(plan, self.code.sources.unpickle)

    def weights(self, values: list[Any] | dict[int, Any]) -> dict[str, torch.Tensor]:
        return {name: values[index] for name, index in self.state.items()}

    def serves(self, values: dict[int, Any]) -> bool:
        if self.weighted is None or self.weighted.serves_any():
            return True
        return self.weighted.serves(self.weights(values))

    def __call__(self, values: list[Any]) -> None:
        """Puts what it returns among `values`."""
        if self.leaves is None:
            args = rebuild(self.args, values, {})
            kwargs = rebuild(self.kwargs, values, {})
        else:
            args = [values[index] for index in self.leaves]
            kwargs = {}
        if self.weighted:
            self.collect(self.weighted(self.weights(values), args, kwargs), values)
        else:
            self.collect(self.function(*args, **kwargs), values)

    def collect(self, returned: Any, values: list[Any]) -> None:
        if not self.has_results:
            return
        if self.may_return_a_tensor and isinstance(returned, torch.Tensor):
            results: Sequence[Any] = (returned,)
        elif self.may_return_a_tuple and is_tuple_of_tensors(returned, len(self.results)):
            results = returned
        else:
            results = calls.listed_results(self.plan, returned, self.flat_args, values)
        for result, index in zip(results, self.results, strict=True):
            if index is None:
                continue
            if not isinstance(result, torch.Tensor):
                dtype = getattr(torch, self.specs[index]["dtype"])
                result = torch.tensor(result, dtype=dtype, device=next(tensors_in(values)).device)
            values[index] = result


class PythonBaseline(PythonKernel):
    """Unlike the fast kernel, it takes settings, shapes and gradients that were not verified."""

    def __init__(self, code: Code, spec: Any, taken: Collection[str]) -> None:
        super().__init__(code, spec, None)
        self.call_settings = CallSettings(self.function, self.args["list"], self.kwargs["dict"])
        self.init_settings = InitSettings(
            code.entry, self.init, {*taken, *self.call_settings.values}
        )
        self.instances: dict[bytes, Any] = {}

    def has_weights_like(self, values: list[Any]) -> bool:
        return all(
            list(values[index].shape) == self.shapes[name] for name, index in self.state.items()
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
        if not isinstance(instance, WeightedModule):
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
            module = without_side_effects(make)
            own = {name: list(weight.shape) for name, weight in state_of(module).items()}
            # A constructor may derive anything from a size, so weights of other shapes need the
            # constructor arguments that go with them.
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
            self.instances[key] = WeightedModule(make, shapes, make, None) if shapes else module
        return self.instances[key]
