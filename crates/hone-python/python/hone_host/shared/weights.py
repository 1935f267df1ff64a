"""Gives a module the reference's weights, however it names or packs them.

A kernel's constructor may concatenate, transpose or fold its weights, and then the module holds no
tensor that could be swapped for the reference's. But it is built from the same seed, so each of
the reference's initial weights appears at some step of its construction. To give it other weights,
it is built again with each one overwritten at that step, and all that is derived from it follows.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from .tensors import state_of

# A weight is recognized by this many leading values. Weights that are equal, such as the ones of
# two norms, are told apart by the order in which they are made.
LEADING_VALUES = 16
COPIES = {"_to_copy", "clone", "lift_fresh_copy"}
# Operators that do not read the values of their first argument.
OVERWRITES = {
    "copy_",
    "fill_",
    "zero_",
    "uniform_",
    "normal_",
    "ones_like",
    "zeros_like",
    "new_ones",
    "new_zeros",
}


def initial_weights(make: Callable[[], Any], module: Any) -> list[dict[str, Any]]:
    """A JSON fingerprint of each weight of the `module` that `make` built, in order of creation."""
    initial = [
        {
            "name": name,
            "dtype": str(tensor.dtype).removeprefix("torch."),
            "elements": tensor.numel(),
            "leading": leading_values(tensor, tensor.dtype),
            "is_parameter": isinstance(tensor, torch.nn.Parameter),
        }
        for name, tensor in state_of(module).items()
        if tensor.numel() and not tensor.is_meta
    ]
    if len({(weight["elements"], weight["leading"]) for weight in initial}) == len(initial):
        return initial
    with ConstructionTrace(initial) as trace:
        state = state_of(make())
    steps = {name: trace.step_that_made(tensor) or 0 for name, tensor in state.items()}
    return sorted(initial, key=lambda weight: steps[weight["name"]])


def leading_values(tensor: torch.Tensor, dtype: torch.dtype) -> str:
    return repr(tensor.detach().reshape(-1)[:LEADING_VALUES].to(dtype).double().tolist())


def storage_of(tensor: torch.Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)


@dataclass
class Origin:
    """Where the values in a storage came from."""

    # Kept, so that no other storage gets its address.
    tensor: torch.Tensor
    # The step at which they were found to be an initial weight's, if they were.
    step: int | None = None
    # The steps that made the weights from which they were computed.
    sources: frozenset[int] = frozenset()


@dataclass
class Match:
    """A tensor that looks like one of the initial weights `names`."""

    names: list[str]
    is_derived: bool


@dataclass(eq=False)
class ConstructionTrace(TorchDispatchMode):
    """Records the operators that build a module. Each is a step, numbered alike in every build.

    The tensor that a step in `replacements` makes is overwritten with the given values.
    """

    initial: list[dict[str, Any]]
    replacements: Mapping[int, torch.Tensor] = field(default_factory=dict)

    def __post_init__(self) -> None:
        super().__init__()
        self.steps = 0
        self.origins: dict[int, Origin] = {}
        self.matches: dict[int, Match] = {}
        # The steps whose tensors something was computed from.
        self.used: set[int] = set()

    def step_that_made(self, tensor: torch.Tensor) -> int | None:
        """The step that made this initial weight. It is None for a transpose or a slice of one."""
        origin = self.origins.get(storage_of(tensor))
        if origin is None or origin.tensor.numel() != tensor.numel():
            return None
        is_same = (origin.tensor.shape, origin.tensor.stride()) == (tensor.shape, tensor.stride())
        is_reshaped = origin.tensor.is_contiguous() and tensor.is_contiguous()
        return origin.step if is_same or is_reshaped else None

    def sources_of(self, tensor: torch.Tensor) -> frozenset[int]:
        origin = self.origins.get(storage_of(tensor))
        if origin is None:
            return frozenset()
        return origin.sources if origin.step is None else origin.sources | {origin.step}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        self.steps += 1
        name = func.overloadpacket.__name__
        if "empty" in name or (func.is_view and name != "lift_fresh"):
            return result
        read = strided_tensors((args[1:] if name in OVERWRITES else args, kwargs))
        is_copy = name in COPIES or (
            name == "copy_" and len(read) == 1 and self.is_whole(result, read[0].shape)
        )
        if is_copy and read and (step := self.step_that_made(read[0])) is not None:
            self.origins[storage_of(result)] = Origin(
                result, step, self.origins[storage_of(read[0])].sources
            )
            return result
        sources = frozenset().union(*map(self.sources_of, read))
        self.used |= sources
        for tensor in strided_tensors(result):
            if tensor is result and self.is_whole(tensor, tensor.shape):
                self.record(tensor, sources)
            else:
                # A part is written, as when weights are copied into a larger one.
                self.origins[storage_of(tensor)] = Origin(
                    tensor, None, self.sources_of(tensor) | sources
                )
        return result

    @staticmethod
    def is_whole(tensor: torch.Tensor, shape: torch.Size) -> bool:
        return (
            tensor.shape == shape
            and tensor.untyped_storage().nbytes() == tensor.numel() * tensor.element_size()
        )

    def record(self, tensor: torch.Tensor, sources: frozenset[int]) -> None:
        names = [weight["name"] for weight in self.initial if looks_like(tensor, weight)]
        before = self.origins.get(storage_of(tensor))
        if before is not None and before.step in self.matches:
            # The earlier match was premature if the tensor is filled again, or is clamped to
            # finish its draw.
            has_same_names = names == self.matches[before.step].names
            is_finished_now = has_same_names and sources == self.sources_of(tensor)
            if is_finished_now or before.step not in self.used:
                del self.matches[before.step]
                sources -= {before.step}
        if self.steps in self.replacements:
            tensor.detach().copy_(self.replacements[self.steps].reshape(tensor.shape))
        if names:
            self.matches[self.steps] = Match(names, is_derived=bool(sources))
        self.origins[storage_of(tensor)] = Origin(tensor, self.steps if names else None, sources)


def strided_tensors(tree: Any) -> list[torch.Tensor]:
    return [
        leaf
        for leaf in tree_leaves(tree)
        if isinstance(leaf, torch.Tensor) and leaf.layout == torch.strided
    ]


def looks_like(tensor: torch.Tensor, weight: dict[str, Any]) -> bool:
    """Compares in the weight's dtype, since a module may be built and packed in fp32 first."""
    dtype = getattr(torch, weight["dtype"])
    if tensor.is_meta or tensor.numel() != weight["elements"]:
        return False
    if tensor.is_floating_point() != dtype.is_floating_point:
        return False
    return bool(leading_values(tensor, dtype) == weight["leading"])


class Weights:
    """Pairs the reference's weights, given by their `shapes`, with those of `make`'s module.

    `initial` is from `initial_weights`. Without it, only names and order pair weights.
    """

    def __init__(
        self,
        make: Callable[[], Any],
        shapes: Mapping[str, list[int]],
        initial: list[dict[str, Any]] | None,
    ) -> None:
        self._make, self._shapes, self._initial = make, shapes, initial or []
        self.module = make()
        trace = ConstructionTrace(self._initial)
        # Even a module whose weights all match by name may have derived something from them, which
        # only a trace shows. The first build is never traced: it may do more than later ones, such
        # as fill a cache, and torch.compile gives up on code that it first meets under a trace.
        if self._initial and isinstance(self.module, torch.nn.Module):
            with trace:
                self.module = make()
        self._step_count = trace.steps
        own = state_of(self.module)
        # The step at which each of the reference's weights is made.
        self._steps: dict[str, int] = {}
        # The module's own name for each of them that it keeps unchanged.
        self._own_names: dict[str, str] = {}
        self._pair_by_name(own, trace)
        self._pair_by_values(own, trace)
        self._pair_in_order(own, trace)
        # A view of a weight is among the others, since it would not follow a swap.
        held = {id(own[name]) for name in self._own_names.values()}
        others = [tensor for tensor in tensors_held_by(self.module) if id(tensor) not in held]
        used = trace.used.union(*map(trace.sources_of, others))
        # If one of these changes, the module must be built again, since it derives values from it.
        self.folded = {name for name, step in self._steps.items() if step in used}
        # The module has no counterpart of these, so it is right only for their initial values.
        self.unmatched = set(shapes) - self.folded - set(self._own_names)

    def held_by(self, module: Any) -> dict[str, torch.Tensor]:
        """By the reference's names, the tensors that can simply be swapped for its weights."""
        own = state_of(module)
        return {name: own[own_name] for name, own_name in self._own_names.items()}

    def rebuilt(self, given: Mapping[str, torch.Tensor]) -> Any:
        """A new module derived from `given`. The weights in `held_by` must still be swapped."""
        with ConstructionTrace(
            [], {self._steps[name]: given[name] for name in self.folded}
        ) as trace:
            module = self._make()
        if trace.steps != self._step_count:
            raise RuntimeError(
                "the module packs its weights, and must then be built the same way every time"
            )
        return module

    def _pair(self, name: str, own_name: str | None, step: int | None) -> None:
        if own_name is not None:
            self._own_names[name] = own_name
        if step is not None:
            self._steps[name] = step

    def _pair_by_name(self, own: dict[str, torch.Tensor], trace: ConstructionTrace) -> None:
        for name, tensor in own.items():
            step = trace.step_that_made(tensor)
            is_derived = step is None and trace.sources_of(tensor)
            if list(tensor.shape) == self._shapes.get(name) and not is_derived:
                self._pair(name, name, step)

    def _pair_by_values(self, own: dict[str, torch.Tensor], trace: ConstructionTrace) -> None:
        kept = {trace.step_that_made(tensor): name for name, tensor in own.items()}
        is_parameter = {weight["name"]: weight["is_parameter"] for weight in self._initial}
        # Derived tensors come last, since one may match by chance, as a folded bias of zeros does.
        for step, match in sorted(trace.matches.items(), key=lambda item: item[1].is_derived):
            names = [
                name
                for name in match.names
                if name not in self._steps and name not in self._own_names
            ]
            if not names or step in self._steps.values():
                continue
            if step not in kept:
                self._pair(names[0], None, step)
                continue
            tensor = own[kept[step]]
            same_kind = [
                name
                for name in names
                if is_parameter[name] == isinstance(tensor, torch.nn.Parameter)
            ]
            same_name = [
                name for name in names if name.rpartition(".")[2] == kept[step].rpartition(".")[2]
            ]
            name = (same_name or same_kind or names)[0]
            self._pair(name, kept[step] if list(tensor.shape) == self._shapes[name] else None, step)

    def _pair_in_order(self, own: dict[str, torch.Tensor], trace: ConstructionTrace) -> None:
        """Pairs weights that were both renamed and initialized differently, if all shapes agree."""
        paired = set(self._steps.values())
        names = [
            name for name in self._shapes if name not in self._steps and name not in self._own_names
        ]
        own_names = [
            name
            for name, tensor in own.items()
            if name not in self._own_names.values() and not trace.sources_of(tensor) & paired
        ]
        if [list(own[name].shape) for name in own_names] == [self._shapes[name] for name in names]:
            for name, own_name in zip(names, own_names, strict=True):
                self._pair(name, own_name, trace.step_that_made(own[own_name]))


def load_weights(module: Any, weights: Mapping[str, torch.Tensor]) -> None:
    """Puts `weights` into a module that is already built, pairing them by name or else in order."""
    shapes = {name: list(weight.shape) for name, weight in weights.items()}
    pairing = Weights(lambda: module, shapes, None)
    if pairing.unmatched:
        raise ValueError(
            f"the module does not have all of the loaded weights: {', '.join(weights)}"
        )
    for name, tensor in pairing.held_by(module).items():
        tensor.data = weights[name].to(tensor.device)


def tensors_held_by(module: Any) -> list[torch.Tensor]:
    """Its parameters and buffers, and the tensors among its plain attributes."""
    parts = module.modules() if isinstance(module, torch.nn.Module) else ()
    return [tensor for part in parts for tensor in strided_tensors(vars(part))]
