"""Calling a module with the weights that were passed, whatever it has made of its own."""

import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from ._shared.precision import keeping_precision  # type: ignore[import-not-found]
from ._shared.tensors import state_of  # type: ignore[import-not-found]
from ._shared.weights import Weights, initial_weights, tensors_held_by  # type: ignore[import-not-found]

Given = Mapping[str, torch.Tensor]


def without_side_effects(make: Callable[[], Any]) -> Any:
    """Builds a module without changing the caller's random state or TF32 switches."""
    generators = torch.random.fork_rng(range(torch.cuda.device_count()))
    with generators, keeping_precision(), torch.inference_mode(False), torch.no_grad():
        return make()


def are_equal(given: Given, kept: Given) -> bool:
    """By their values, since torch counts no write that is made through `.data` or by a kernel."""
    pairs = ((given[name], values) for name, values in kept.items())
    return all((a.dtype, a.device) == (b.dtype, b.device) and torch.equal(a, b) for a, b in pairs)


def is_capturing() -> bool:
    return torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()


def attributes_of(module: Any) -> list[Any]:
    parts = module.modules() if isinstance(module, torch.nn.Module) else ()
    return [leaf for part in parts for leaf in tree_leaves(vars(part))]


class WeightedModule:
    """Calls the module that `make` builds. `original`, if given, builds the reference module."""

    def __init__(
        self,
        make: Callable[[], Any],
        shapes: Mapping[str, list[int]],
        original: Callable[[], Any] | None,
        initial: Any,
    ) -> None:
        first = without_side_effects(original) if original else None
        first_state = state_of(first) if original else {}
        if original and first_state.keys() == shapes.keys():
            initial = without_side_effects(lambda: initial_weights(original, first))
        self.weights = without_side_effects(lambda: Weights(make, shapes, initial))
        self.module = self.weights.module
        self.held = self.weights.held_by(self.module)
        own_names = {id(tensor): name for name, tensor in state_of(self.module).items()}
        self.own_names = {name: own_names[id(tensor)] for name, tensor in self.held.items()}
        # The module has no counterpart of these, so it is right only for their initial values.
        self.assumed = {
            name: first_state[name].detach() for name in self.weights.unmatched & first_state.keys()
        }
        self.covers_all_weights = self.assumed.keys() == self.weights.unmatched
        # It holds something that was made from these, so it is built again for other values.
        self.watched = sorted(self.weights.folded | self.viewed())
        self.has_been_called = False
        self.own_data = {name: tensor.data for name, tensor in self.held.items()}
        self.built: dict[Any, tuple[Any, dict[str, torch.Tensor], list[Any]]] = {}
        self.lock = threading.RLock()

    def viewed(self) -> set[str]:
        """A view, such as a transpose, does not follow a weight that is swapped."""
        swapped = {id(tensor) for tensor in self.held.values()}
        views = {
            one.untyped_storage().data_ptr()
            for one in tensors_held_by(self.module)
            if id(one) not in swapped
        }
        return {
            name
            for name, tensor in self.held.items()
            if tensor.untyped_storage().data_ptr() in views
        }

    def serves_any(self) -> bool:
        """Whether it takes any weights, whatever their values."""
        return bool(self.covers_all_weights and not self.assumed and not self.watched)

    def serves(self, given: Given) -> bool:
        if not self.assumed and not self.watched:
            return bool(self.covers_all_weights)
        # A graph's replay would not notice that the weights have changed.
        return self.covers_all_weights and not is_capturing() and are_equal(given, self.assumed)

    def module_for(self, given: Given) -> Any:
        key = tuple(given[name].data_ptr() for name in self.watched)
        if key not in self.built or not are_equal(given, self.built[key][1]):
            # Each of a model's layers has one, for as long as its weights live.
            self.built = {
                at: entry
                for at, entry in self.built.items()
                if all(ref() is not None for ref in entry[2])
            }
            kept = {name: given[name].detach().clone() for name in self.watched}
            storages = [weakref.ref(given[name].untyped_storage()) for name in self.watched]
            self.built[key] = (without_side_effects(lambda: self.rebuilt(given)), kept, storages)
        return self.built[key][0]

    def rebuilt(self, given: Given) -> Any:
        module = self.weights.rebuilt(given)
        for name, tensor in self.weights.held_by(module).items():
            tensor.copy_(given[name])
        return module

    def __call__(self, given: Given, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """For inference."""
        with self.lock:
            module = self.module_for(given) if self.watched else self.module
            if module is self.module:
                held = self.held
                before = self.own_data
            else:
                held = self.weights.held_by(module)
                before = {name: tensor.data for name, tensor in held.items()}
            try:
                for name, tensor in held.items():
                    tensor.data = given[name]
                return self.noting_caches(module, lambda: module(*args, **kwargs))
            finally:
                for name, tensor in held.items():
                    tensor.data = before[name]

    def with_autograd(self, given: Given, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Gradients reach the weights, and torch.compile can trace it."""
        if self.watched:
            return self.with_derived_weights(given, args, kwargs)
        weights = {own_name: given[name] for name, own_name in self.own_names.items()}
        if torch.compiler.is_compiling():
            return torch.func.functional_call(self.module, weights, tuple(args), dict(kwargs))
        with self.lock:
            return self.noting_caches(
                self.module,
                lambda: torch.func.functional_call(self.module, weights, tuple(args), dict(kwargs)),
            )

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def with_derived_weights(
        self, given: Given, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        if torch.is_grad_enabled() and any(weight.requires_grad for weight in given.values()):
            raise RuntimeError(
                "the module keeps values made from its weights, which gradients cannot pass through"
            )
        return self(given, args, kwargs)

    def noting_caches(self, module: Any, call: Callable[[], Any]) -> Any:
        """What a module keeps from its first call may have been made from any of its weights."""
        if self.has_been_called:
            return call()
        before = attributes_of(module)
        result = call()
        if [id(leaf) for leaf in attributes_of(module)] != [id(leaf) for leaf in before]:
            self.watched = sorted({*self.watched, *self.held})
        self.has_been_called = True
        return result
