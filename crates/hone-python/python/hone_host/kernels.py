"""A Python kernel bound to one workload, to be called on that workload's slots.

A slot is the part of the judge's buffer that holds one call's tensors.
"""

import contextlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch

from .backward import Held, Passes
from .backward_costs import PassCosts, measure
from .backward_variations import Variations
from .channel import Json
from .flat_call import FIRST_SEED, make_call
from .formats import Format, format_of
from .memory import DTYPES, Slots, isolated
from .results import Float64Return, Results
from .shared.calls import FlatArg, declared_plan, with_destinations
from .shared.modules import instantiate
from .shared.precision import pin_precision
from .shared.returns import layout_of
from .shared.weights import Weights
from .snapshots import Snapshot
from .storage import distinct_index, have_same_bits
from .ties import TieBreaking
from .trees import rebuild, rebuild_call
from .widening import InFloat64


@dataclass
class Instance:
    """A function, or one build of a module."""

    function: Any
    # Each weight that is swapped for an argument before a call, with that argument's index.
    state: list[tuple[torch.Tensor, int]]
    # The values that it was built from, of the weights that it packs or folds.
    folded: dict[str, torch.Tensor] | None = None

    @cached_property
    def held(self) -> Held:
        return {index: weight for weight, index in self.state}


class Kernel:
    def __init__(self, binding: Json, snapshot: Snapshot, slots: Slots) -> None:
        self.binding = binding
        self.entry = binding["entry"]["python"]
        self.snapshot = snapshot
        self.slots = slots
        self.args: list[Json] = binding["args"]
        self.is_float64 = self.entry["purpose"] == "float64"
        self._values: dict[int, list[Any]] = {}
        self._calls: dict[int, tuple[list[Any], dict[str, Any]]] = {}
        self._ties: TieBreaking | None = None

        snapshot.pin(self.entry["pins"] or {})
        # A task that lists its arguments has no plan.
        plan = self.entry["plan"]
        self.weight_indices: dict[str, int] = plan["state"] if plan else {}
        shapes = {
            name: self.args[index]["tensor"]["shape"] for name, index in self.weight_indices.items()
        }
        self.weights = Weights(self._build, shapes, plan.get("initial_weights") if plan else None)
        # Timed calls use the default instance, which has the task's own weights.
        self.default_instance = self._instance_of(self.weights.module)
        self.instance = self.default_instance

        flat_args = [FlatArg(arg["name"], role(arg)) for arg in self.args]
        if plan and "backward" in plan:
            # Autograd cannot follow a write into a given output.
            self.plan = plan
        elif plan:
            self.plan = with_destinations(plan, self.instance.function)
        else:
            self.plan = declared_plan(flat_args, self.instance.function)
            outputs = [self.args[index]["tensor"] for index in self.plan["results"]]
            self.plan["layouts"] = [declared_layout(output) for output in outputs]
        self.results = Results(self.plan, flat_args, self.is_float64)
        self.passes: Passes | None = None
        if "backward" in self.plan:
            self.passes = Passes(self.plan, [arg.name for arg in flat_args], self.results.listed)

    def values(self, slot: int) -> list[Any]:
        """The flat arguments in a slot."""
        if slot not in self._values:
            start = slot * self.binding["slot_bytes"]
            self._values[slot] = [self._value(arg, start) for arg in self.args]
        return self._values[slot]

    def prepare(self, slots: list[int], checked: bool = False) -> None:
        """Does all that calls on these slots need, so that none of it is timed.

        For a `checked` call, the first slot already holds the inputs, and perhaps other weights.
        """
        self.snapshot.activate()
        self.instance = self.default_instance
        if checked:
            self._rebuild_if_weights_changed()
        if self.passes:
            self.passes.adopt(self.instance.held)
        pin_precision(self.entry["precision"])
        torch.manual_seed(FIRST_SEED)
        for slot in set(slots) - self._calls.keys():
            values = self.values(slot)
            self._calls[slot] = rebuild_call(self.plan["args"], self.plan["kwargs"], values)

    def call(self, slot: int) -> Any:
        self._swap_weights(slot)
        if not self.is_float64 and self._ties is None:
            return self._call(slot)
        float64 = InFloat64()
        ties = self._ties or contextlib.nullcontext()
        self._ties = None
        with float64 if self.is_float64 else contextlib.nullcontext(), ties:
            returned = self._call(slot)
        return Float64Return(returned, float64.unrounded) if self.is_float64 else returned

    def _swap_weights(self, slot: int) -> None:
        for weight, index in self.instance.state:
            weight.data = self._values[slot][index]

    def _call(self, slot: int) -> Any:
        if self.passes:
            return self.passes.both(self.instance.function, self._values[slot], self.instance.held)
        args, kwargs = self._calls[slot]
        return self.instance.function(*args, **kwargs)

    def call_varied(self, variation: str, fixed: list[int]) -> Any:
        """Both passes on the first slot, in the way of that method of `Variations`."""
        return getattr(Variations(*self._both_passes(), set(fixed)), variation)()

    def pass_costs(self, needs_peak: bool) -> PassCosts:
        return measure(*self._both_passes(), self.slots.device, needs_peak)

    def _both_passes(self) -> tuple[Passes, Any, list[Any], Held]:
        assert self.passes
        self.prepare([0], checked=True)
        self._swap_weights(0)
        return self.passes, self.instance.function, self.values(0), self.instance.held

    def collect(self, slot: int, returned: Any) -> str | None:
        return self.results.collect(returned, self.values(slot))

    def break_ties(self, seed: int) -> None:
        """Makes the next call prefer the indices that the first slot's outputs hold now."""
        outputs = self._named_values(0, "out").values()
        indices = [output.clone() for output in outputs if not output.is_floating_point()]
        self._ties = TieBreaking(indices, seed)

    def provide(self, seed: int) -> None:
        """Writes the task's own inputs, and the reference's weights, into the first slot."""
        values = self.values(0)
        # After a call, this kernel's own weights are views of the slot, so a new one is built.
        kernel = self._build()
        for attempt in (seed, FIRST_SEED):
            call = make_call(self._task(), self.entry["case"], kernel, self.slots.device, attempt)
            pairs = list(zip(call.leaves, values, strict=False))
            if all(is_alike(leaf.value, value) for leaf, value in pairs):
                break
        else:
            raise ValueError(
                "the task's inputs change their shapes from one call to the next, on the same seed"
            )
        for leaf, value in pairs:
            if isinstance(leaf.value, torch.Tensor) and value.numel():
                distinct = distinct_index(value)
                value[distinct].copy_(leaf.value[distinct])

    def assess(self) -> Json:
        """A checker's verdict on the outputs in the second slot, given the inputs in the first."""
        self.prepare([0])
        if self.entry["purpose"] == "checker":
            return self._assess_as_checker()
        return self._assess_by_format()

    def _assess_as_checker(self) -> Json:
        """This kernel is the task's own checker. It returns a complaint, a bool or None."""
        before = self._named_values(0, None, "in", "inout")
        after = self._named_values(1, "out", "inout")
        answer = self.instance.function(before, after)
        if isinstance(answer, str):
            return {"passed": not answer, "detail": answer}
        return {"passed": answer is None or bool(answer), "detail": "it returned False"}

    def _assess_by_format(self) -> Json:
        """This kernel is the reference, and the task's format has the checker."""
        compared = [index for index, arg in enumerate(self.args) if role(arg) in ("out", "inout")]
        in_place = (index for index in compared if role(self.args[index]) == "inout")
        returned = [next(in_place) if index is None else index for index in self.plan["results"]]
        indices = returned or compared
        actual = [self.values(1)[index] for index in indices]

        def expected() -> list[torch.Tensor]:
            results = self.results.listed(self.call(0), self.values(0))
            # A format's checker knows nothing of gradients.
            results = results[: len(self.plan["results"])]
            tensors = [torch.as_tensor(result, device=self.slots.device) for result in results]
            return tensors or [self.values(0)[index] for index in indices]

        args, _ = self._calls[0]
        return self._task().assess(self.entry["case"], args, actual, expected)

    def _task(self) -> Format:
        return format_of(self.entry["script"], self.snapshot)

    def _build(self) -> Any:
        """The function, or a new module with its initial weights."""
        entry = self.snapshot.symbol(self.entry["symbol"])
        plan = self.entry["plan"]
        init: Any = rebuild(plan["init"], []) if plan else ((), {})
        return instantiate(entry, init, self.slots.device)

    def _instance_of(self, function: Any) -> Instance:
        if self.is_float64 and isinstance(function, torch.nn.Module):
            function.double()
        held = self.weights.held_by(function).items()
        return Instance(function, [(tensor, self.weight_indices[name]) for name, tensor in held])

    def _rebuild_if_weights_changed(self) -> None:
        """Builds the module again if a weight that it folds has other values in the first slot.

        The first checked call has the task's own weights, so its build becomes the default.
        """
        given = {name: self.values(0)[self.weight_indices[name]] for name in self.weights.folded}
        if not given:
            return
        built_from = self.default_instance.folded
        if built_from and all(have_same_bits(given[name], built_from[name]) for name in given):
            return
        self.instance = self._instance_of(self.weights.rebuilt(given))
        if built_from is None:
            self.instance.folded = {name: tensor.clone() for name, tensor in given.items()}
            self.default_instance = self.instance

    def _value(self, arg: Json, slot_start: int) -> Any:
        if "scalar" in arg:
            return bool(arg["scalar"]) if arg["dtype"] == "bool" else arg["scalar"]
        tensor = arg["tensor"]
        value = self.slots.tensor(
            slot_start + tensor["offset"], DTYPES[arg["dtype"]], tensor["shape"], tensor["strides"]
        )
        return isolated(value, self.binding["isolated"]) if self.binding["isolated"] else value

    def _named_values(self, slot: int, *roles: str | None) -> dict[str, Any]:
        pairs = zip(self.args, self.values(slot), strict=True)
        return {arg["name"]: value for arg, value in pairs if role(arg) in roles}


def role(arg: Json) -> str | None:
    """A scalar has none."""
    return arg["tensor"]["role"] if "tensor" in arg else None


def is_alike(made: Any, given: Any) -> bool:
    """Whether two tensors have one shape and dtype, or two scalars one value."""
    if isinstance(made, torch.Tensor) and isinstance(given, torch.Tensor):
        return made.shape == given.shape and made.dtype == given.dtype
    if isinstance(made, torch.Tensor) or isinstance(given, torch.Tensor):
        return False
    return bool(made == given)


def declared_layout(tensor: Json) -> str | None:
    return layout_of(torch.empty_strided(tensor["shape"], tensor["strides"], device="meta"))
