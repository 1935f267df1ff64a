"""Takes a call as the program makes it, and gives it to the fast kernel or back to the program."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from . import _kernel  # type: ignore[attr-defined]
from ._forms import filled, form_of
from ._launch import Launch
from ._matching import VerifiedModule, follows, passes_an_object
from ._memory import has_strides
from ._runtime import DEVICE
from ._settings import defaults, named
from ._shared.calls import parameters_of, positional_names  # type: ignore[import-not-found]
from ._shared.tensors import state_of  # type: ignore[import-not-found]
from ._signature import PLAIN_TENSORS, is_observed, remember, signature_of
from ._training import TrainingVariant, is_plain_call
from ._variant import Variant, autocast_dtype, needs_gradients

# Why a call falls back. Of its signatures' reasons, that of the one that came closest is given.
Refusal = tuple[int, str]
OTHER_ARGUMENTS = (1, "its arguments are not those that were verified")
OTHER_SIZES = (2, "its sizes, dtypes, scalars or device were not verified")
OTHER_STRIDES = (3, "its strides were not verified")
OTHER_CONTEXT = (3, "autocast or the default dtype is not as it was verified")
OTHER_GPU = (3, "it was verified on another kind of GPU")
OTHER_GRADIENTS = (3, "it needs gradients that were not verified")
OTHER_WEIGHTS = (3, "the kernel cannot take these weights here")
NOT_PLAIN = (3, "it is of a tensor subclass, or under a transform")
UNKNOWN_FORM = "its results' containers are learnt from an eager call of your own code"


class StandIn:
    """`capability` is that of the GPU on which the kernel was judged."""

    def __init__(self, capability: list[int] | None) -> None:
        gpus = None
        if capability:
            found = map(torch.cuda.get_device_capability, range(torch.cuda.device_count()))
            gpus = [index for index, own in enumerate(found) if list(own) == capability]
        routes = [Route(variant, gpus) for variant in _kernel.variants]
        self.routes = [route for route in routes if route.obstacle is None]
        if not self.routes:
            raise ValueError(routes[0].obstacle)
        # By a module's id: the routes, with the one that last served it first.
        self.orders: dict[int, list[Route]] = {}
        # A compiled kernel is built now, so that a failure is no error in the program.
        if None in self.routes[0].variant.parts:
            self.routes[0].variant.library()

    def kernel_modules(self) -> Iterator[torch.nn.Module]:
        for route in self.routes:
            for part in route.variant.parts:
                if part is not None and isinstance(part.function, torch.nn.Module):
                    yield from part.function.modules()

    def call(self, original: Any, module: Any, args: Any, kwargs: Any) -> tuple[str | None, Any]:
        """Why the `original` was called in place of the kernel, if it was, and the result."""
        owner = () if module is None else (module,)
        closest = (-1, "")
        is_eager = not torch.compiler.is_compiling()
        routes = self.orders.get(id(module), self.routes) if is_eager else self.routes
        for route in routes:
            leaves: dict[int, Any] = {}
            refusal = route.read(module, args, kwargs, leaves)
            if refusal is None:
                refusal, launch = route.decide(leaves)
            if refusal is not None:
                closest = refusal if refusal[0] > closest[0] else closest
                continue
            if is_eager and route is not routes[0]:
                others = [other for other in routes if other is not route]
                remember(self.orders, id(module), [route, *others])
            form = route.form
            if form is None:
                returned = original(*owner, *args, **kwargs)
                form = route.learn(returned, leaves)
                # In a graph, the call above is dead code, unless it has updated an argument.
                if form is None or route.variant.updated or is_eager:
                    return UNKNOWN_FORM, returned
            return None, route.run(launch, leaves, form)
        return closest[1], original(*owner, *args, **kwargs)


class Route:
    """One signature of the kernel, as the program calls it."""

    def __init__(self, variant: Variant, gpus: list[int] | None) -> None:
        baseline = variant.baseline
        assert baseline is not None
        self.variant = variant
        self.gpus = gpus
        parameters = parameters_of(baseline.function)
        self.positional: list[str] = positional_names(parameters)
        self.defaults = defaults(parameters)
        self.plans = {name: {"json": value} for name, value in self.defaults.items()}
        passed = named(parameters, baseline.args["list"]) | baseline.kwargs["dict"]
        self.plans |= passed
        self.default_dtype = baseline.init_settings.context.get("default_dtype", torch.float32)
        self.module = None
        if isinstance(baseline.function, torch.nn.Module):
            state = state_of(baseline.function).items()
            leaves = {id(tensor): baseline.state[name] for name, tensor in state}
            self.module = VerifiedModule(baseline.function, leaves)
        plan = variant.spec["plan"]
        self.results: list[int | None] = plan["results"]
        self.form: Any = None
        if plan.get("returns") == {"result": "tensor"} and self.results != [None]:
            self.form = {"leaf": self.results[0]}
        elif plan.get("returns") == {"constant": "None"}:
            self.form = {"json": None}
        self.obstacle = None
        if passes_an_object({"dict": passed}):
            self.obstacle = "it is passed an object, which the call may change"
        elif len(variant.names) > len(variant.given):
            self.obstacle = "its arguments do not tell the sizes of its results"
        self.decisions: dict[Any, tuple[Refusal | None, Launch]] = {}

    def read(self, module: Any, args: Any, kwargs: Any, leaves: dict[int, Any]) -> Refusal | None:
        """Puts the call's flat arguments, with the module's weights, into `leaves`."""
        passed = dict(kwargs)
        for index, value in enumerate(args):
            name = self.positional[index] if index < len(self.positional) else f"arg{index}"
            if name in passed:
                return OTHER_ARGUMENTS
            passed[name] = value
        if not follows({**self.defaults, **passed}, {"dict": self.plans}, leaves):
            return OTHER_ARGUMENTS
        if self.module is not None and (path := self.module.difference(module, leaves)):
            return 1, f"its `{path}` is not as it was verified"
        return None

    def decide(self, leaves: dict[int, Any]) -> tuple[Refusal | None, Launch]:
        """An eager call's answer is remembered, since finding it takes longer than a small kernel."""
        variant = self.variant
        if torch.compiler.is_compiling():
            # In a CUDA graph, the op would run the baseline in place of a kernel that packs weights.
            for part in variant.parts:
                if part is not None and part.weighted and not part.weighted.serves_any():
                    return OTHER_WEIGHTS, self.through_the_op
            return self.refusal(leaves), self.through_the_op
        for part in variant.parts:
            if part is not None and not part.serves(leaves):
                return OTHER_WEIGHTS, self.through_the_op
        context = [torch.is_grad_enabled(), autocast_dtype(DEVICE), torch.get_default_dtype()]
        signature = None
        if not is_observed():
            signature = signature_of(leaves.values(), variant.alignment, context)
        if signature is None:
            return self.refusal(leaves), self.through_the_op
        decision = self.decisions.get(signature)
        if decision is None:
            refusal = self.refusal(leaves)
            shortcut = None if refusal else variant.shortcut(self.named(self.given(leaves)), False)
            decision = (refusal, shortcut or self.through_the_op)
            remember(self.decisions, signature, decision)
        return decision

    def refusal(self, leaves: Mapping[int, Any]) -> Refusal | None:
        variant = self.variant
        given = self.given(leaves)
        known = variant.rules.read(*given)
        if known is None or not variant.has_its_dtypes(known):
            return OTHER_SIZES
        if not variant.rules.is_verified(*known):
            return OTHER_SIZES
        layouts = variant.rules.layouts(*known)
        for index, value in leaves.items():
            role = variant.args[index]["role"]
            if role not in ("integer", "real"):
                if not has_strides(value, layouts[index][2]):
                    return OTHER_STRIDES
            elif not isinstance(value, int if role == "integer" else float) or (
                index not in variant.given and value != layouts[index]
            ):
                return OTHER_SIZES
        tensors = [tensor for _, tensor in variant.tensors(given)]
        if torch.compiler.is_compiling():
            is_plain = all(type(tensor) in PLAIN_TENSORS for tensor in tensors)
        else:
            is_plain = is_plain_call(given)
        if not is_plain:
            return NOT_PLAIN
        if autocast_dtype(DEVICE) != variant.autocast:
            return OTHER_CONTEXT
        if torch.get_default_dtype() != self.default_dtype:
            return OTHER_CONTEXT
        if self.gpus is not None and tensors[0].device.index not in self.gpus:
            return OTHER_GPU
        if needs_gradients(given) and not (
            isinstance(variant, TrainingVariant)
            and variant.kernel_to_train(self.named(given), given)
        ):
            return OTHER_GRADIENTS
        return None

    def given(self, leaves: Mapping[int, Any]) -> list[Any]:
        return [leaves[index] for index in self.variant.given]

    def named(self, given: Sequence[Any]) -> dict[str, Any]:
        return dict(zip(self.variant.names, given, strict=True))

    def through_the_op(self, given: Sequence[Any]) -> Any:
        return self.variant.call(self.named(given), False)

    def learn(self, returned: Any, leaves: Mapping[int, Any]) -> Any:
        form = form_of(returned, iter(self.results), leaves)
        if not torch.compiler.is_compiling():
            self.form = form
        return form

    def run(self, launch: Launch, leaves: dict[int, Any], form: Any) -> Any:
        results = launch(self.given(leaves))
        returned = self.variant.returned
        for place, index in enumerate(returned):
            leaves[index] = results if len(returned) == 1 else results[place]
        return filled(form, leaves)
