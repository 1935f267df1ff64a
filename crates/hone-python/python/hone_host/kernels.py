"""A Python kernel tied to one workload: calling it on a slot, and moving what it returns into that slot."""

import contextlib
from dataclasses import dataclass
from typing import Any

import torch

from .channel import Json
from .describing import FIRST_SEED, as_bytes, flatten
from .formats import Format, format_of
from .memory import DTYPES, Slots, isolated
from .results import Results, Unrounded
from .shared.calls import FlatArg, declared_plan, with_destinations
from .shared.modules import instantiate
from .shared.precision import pin_precision
from .shared.returns import layout_of
from .shared.weights import Weights
from .snapshots import Snapshot
from .ties import TieBreaking
from .trees import constant, rebuild
from .widening import InFloat64


@dataclass
class Instance:
    """A function or a module, with each of its tensors that stands for an argument, and that argument's place."""

    function: Any
    state: list[tuple[torch.Tensor, int]]
    # The values that the weights which it packs or folds had when it was built.
    folded: dict[str, torch.Tensor] | None = None


class Kernel:
    def __init__(self, binding: Json, snapshot: Snapshot, slots: Slots) -> None:
        self.binding, self.entry = binding, binding["entry"]["python"]
        self.snapshot, self.slots = snapshot, slots
        self.args: list[Json] = binding["args"]
        self.wide = self.entry["purpose"] == "float64"
        self._values: dict[int, list[Any]] = {}
        self._calls: dict[int, tuple[list[Any], dict[str, Any]]] = {}

        snapshot.pin(self.entry["pins"] or {})
        plan = self.entry["plan"]
        self.places: dict[str, int] = plan["state"] if plan else {}
        shapes = {name: self.args[place]["tensor"]["shape"] for name, place in self.places.items()}
        self.weights = Weights(self.fresh, shapes, plan.get("initial_weights") if plan else None)
        self.usual = self.instance = self.instance_of(self.weights.module)
        function = self.instance.function
        flat_args = [FlatArg(arg["name"], role(arg)) for arg in self.args]
        if plan:
            self.plan = with_destinations(plan, function)
        else:
            self.plan = declared_plan(flat_args, function)
            outputs = [self.args[index]["tensor"] for index in self.plan["results"]]
            self.plan["layouts"] = [declared_layout(output) for output in outputs]
        self.results = Results(self.plan, flat_args, self.wide)
        self.ties: contextlib.AbstractContextManager[Any] | None = None

    def instance_of(self, function: Any) -> Instance:
        if self.wide and isinstance(function, torch.nn.Module):
            function.double()
        held = self.weights.held_by(function)
        return Instance(function, [(tensor, self.places[name]) for name, tensor in held.items()])

    def follow_weights(self) -> None:
        """Builds the module again if a weight that it packs has other values in the first slot.

        A kernel's first call has the task's own weights, and so do all timed calls.
        """
        given = {name: self.values(0)[self.places[name]] for name in self.weights.folded}
        built = self.usual.folded
        if not given or (
            built
            and all(torch.equal(as_bytes(given[name]), as_bytes(built[name])) for name in given)
        ):
            return
        self.instance = self.instance_of(self.weights.rebuilt(given))
        if built is None:
            self.usual = self.instance
            self.usual.folded = {name: tensor.clone() for name, tensor in given.items()}

    def fresh(self) -> Any:
        """The function, or a new module with its initial weights."""
        init = self.entry["plan"]["init"] if self.entry["plan"] else constant(((), {}))
        return instantiate(
            self.snapshot.symbol(self.entry["symbol"]), rebuild(init, []), self.slots.device
        )

    def values(self, slot: int) -> list[Any]:
        """The flat arguments in a slot."""
        if slot not in self._values:
            self._values[slot] = [
                self._value(arg, slot * self.binding["slot_bytes"]) for arg in self.args
            ]
        return self._values[slot]

    def _value(self, arg: Json, base: int) -> Any:
        if "scalar" in arg:
            return bool(arg["scalar"]) if arg["dtype"] == "bool" else arg["scalar"]
        tensor = arg["tensor"]
        value = self.slots.tensor(
            base + tensor["offset"], DTYPES[arg["dtype"]], tensor["shape"], tensor["strides"]
        )
        return isolated(value, self.binding["isolated"]) if self.binding["isolated"] else value

    def prepare(self, slots: list[int], checked: bool = False) -> None:
        """Does, before the clock starts, all that calls on these slots need. A `checked` call's inputs are there."""
        self.snapshot.activate()
        self.instance = self.usual
        if checked:
            self.follow_weights()
        pin_precision(self.entry["precision"])
        torch.manual_seed(FIRST_SEED)
        for slot in set(slots) - self._calls.keys():
            self._calls[slot] = self.arguments(slot)

    def arguments(self, slot: int) -> tuple[list[Any], dict[str, Any]]:
        values = self.values(slot)
        return rebuild({"list": self.plan["args"]}, values), rebuild(
            {"dict": self.plan["kwargs"]}, values
        )

    def call(self, slot: int) -> Any:
        args, kwargs = self._calls[slot]
        for weight, place in self.instance.state:
            weight.data = self._values[slot][place]
        if not self.wide and self.ties is None:
            return self.instance.function(*args, **kwargs)
        widening = InFloat64()
        ties, self.ties = self.ties, None
        with widening if self.wide else contextlib.nullcontext(), ties or contextlib.nullcontext():
            returned = self.instance.function(*args, **kwargs)
        return Unrounded(returned, widening.unrounded) if self.wide else returned

    def break_ties(self, seed: int) -> None:
        """Has the next call prefer the indices that the first slot's outputs hold now."""
        outputs = [
            value
            for value, arg in zip(self.values(0), self.args, strict=True)
            if role(arg) == "out"
        ]
        self.ties = TieBreaking(
            [output.clone() for output in outputs if not output.is_floating_point()], seed
        )

    def collect(self, slot: int, returned: Any) -> str | None:
        return self.results.collect(returned, self.values(slot))

    def task(self) -> Format:
        return format_of(self.entry["script"], self.snapshot)

    def provide(self, seed: int) -> None:
        """Writes the task's own inputs, and the reference's weights, into the first slot."""
        # Once called, this kernel's own weights are the slot's.
        values, kernel = self.values(0), self.fresh()
        for attempt in (seed, FIRST_SEED):
            leaves = flatten(
                self.task(), self.entry["case"], kernel, self.slots.device, attempt
            ).flattener.leaves
            pairs = list(zip(leaves, values, strict=False))
            if all(is_alike(leaf.value, value) for leaf, value in pairs):
                break
        else:
            raise ValueError(
                "the task's inputs change their shapes from one call to the next, on the same seed"
            )
        for leaf, value in pairs:
            if isinstance(leaf.value, torch.Tensor) and value.numel():
                # An expanded tensor is written through one element of each that it repeats.
                distinct = tuple(slice(1 if stride == 0 else None) for stride in value.stride())
                value[distinct].copy_(leaf.value[distinct])

    def assess(self) -> Json:
        """A checker's verdict on the outputs in the second slot, given the inputs in the first."""
        self.prepare([0])
        if self.entry["purpose"] == "checker":
            before, after = (
                {
                    arg["name"]: value
                    for arg, value in zip(self.args, self.values(slot), strict=True)
                    if role(arg) in roles
                }
                for slot, roles in enumerate([(None, "in", "inout"), ("out", "inout")])
            )
            said = self.instance.function(before, after)
            passed = not said if isinstance(said, str) else said is None or bool(said)
            return {
                "passed": passed,
                "detail": said if isinstance(said, str) else "it returned False",
            }
        compared = [place for place, arg in enumerate(self.args) if role(arg) in ("out", "inout")]
        in_place = iter(place for place in compared if role(self.args[place]) == "inout")
        places = [
            next(in_place) if place is None else place for place in self.plan["results"]
        ] or compared
        actual = [self.values(1)[place] for place in places]

        def expected() -> list[torch.Tensor]:
            results = self.results.listed(self.call(0), self.values(0))
            tensors = [torch.as_tensor(result, device=self.slots.device) for result in results]
            return tensors or [self.values(0)[place] for place in places]

        return self.task().assess(self.entry["case"], self._calls[0][0], actual, expected)


def role(arg: Json) -> str | None:
    return arg["tensor"]["role"] if "tensor" in arg else None


def is_alike(made: Any, given: Any) -> bool:
    if isinstance(made, torch.Tensor) and isinstance(given, torch.Tensor):
        return made.shape == given.shape and made.dtype == given.dtype
    return (
        not isinstance(made, torch.Tensor) and not isinstance(given, torch.Tensor) and made == given
    )


def declared_layout(tensor: Json) -> str | None:
    return layout_of(torch.empty_strided(tensor["shape"], tensor["strides"], device="meta"))
