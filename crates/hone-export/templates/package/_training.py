"""A signature whose backward pass was verified too.

An eager call runs the kernel under autograd, just as it was judged. A call that is traced goes
through the op. The op cannot hand on what the kernel has saved, so its registered backward is a
second op, which runs the forward pass again.
"""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.autograd import forward_ad

from ._launch import Launch, on_copies, packed
from ._library import HERE
from ._memory import ALIGNMENTS, cloned, has_strides, is_aligned
from ._plans import rebuild
from ._python import PythonKernel
from ._shared.tensors import tensors_in  # type: ignore[import-not-found]
from ._signature import PLAIN_TENSORS, acts_as_a_plain_tensor
from ._variant import Variant, needs_gradients


class TrainingVariant(Variant):
    def register(self, name: str, is_baseline: bool) -> Any:
        backward = self.spec["plan"]["backward"]
        # The places, among what a caller gives, of the tensors whose gradients were verified.
        self.trained = [self.given.index(index) for index in backward["leaves"]]
        self.overwritten: list[int] = backward["overwritten"]
        # For each result, the index that the judge gave its upstream gradient, if it has one.
        self.upstream: list[int | None] = backward["upstream"]
        op = super().register(name, is_baseline)
        backward_op = self.register_backward_op(f"{name}_backward", is_baseline)
        torch.library.register_autograd(
            op, functools.partial(self.backward, backward_op), setup_context=self.save
        )
        return op

    def register_backward_op(self, name: str, is_baseline: bool) -> Any:
        def run(*args: Any) -> list[torch.Tensor]:
            return self.gradients(args[:-1], args[-1], is_baseline)

        def fake(*args: Any) -> list[torch.Tensor]:
            return [args[place].new_empty(args[place].shape) for place in self.trained]

        parameters = self.spec["schema"].partition(") -> ")[0]
        schema = f"{parameters}, Tensor[] upstream_gradients) -> Tensor[]"
        op = torch.library.custom_op(f"{HERE.name}::{name}", run, mutates_args=(), schema=schema)
        op.register_fake(fake)
        return getattr(getattr(torch.ops, HERE.name), name).default

    def save(self, ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        for place in places_that_need_gradients(inputs):
            if place not in self.trained:
                raise RuntimeError(
                    f"the op has no gradient for `{self.names[place]}`; call `{self.name}` instead"
                )
        ctx.save_for_backward(*(one if torch.is_tensor(one) else None for one in inputs))
        ctx.scalars = [None if torch.is_tensor(one) else one for one in inputs]
        results = zip(tensors_in(output), self.upstream, strict=True)
        ctx.mark_non_differentiable(*(result for result, index in results if index is None))

    def backward(self, op: Any, ctx: Any, *upstream: torch.Tensor) -> tuple[Any, ...]:
        saved = zip(ctx.saved_tensors, ctx.scalars, strict=True)
        given = [scalar if tensor is None else tensor for tensor, scalar in saved]
        gradients = dict(zip(self.trained, op(*given, self.differentiable(upstream)), strict=True))
        return tuple(gradients.get(place) for place in range(len(given)))

    def differentiable(self, per_result: Sequence[Any]) -> list[Any]:
        pairs = zip(per_result, self.upstream, strict=True)
        return [one for one, index in pairs if index is not None]

    def gradients(
        self, given: Sequence[Any], upstream: Sequence[torch.Tensor], is_baseline: bool
    ) -> list[torch.Tensor]:
        """The backward op. It may neither change its arguments nor return their memory."""
        taken = [one.untyped_storage().data_ptr() for one in tensors_in((given, upstream))]
        device = upstream[0].device.type
        # An op runs below autograd, and leaving inference mode is what turns that on again.
        with (
            torch.inference_mode(False),
            torch.enable_grad(),
            torch.autocast(device, enabled=False),
        ):
            values = list(given)
            for place, index in enumerate(self.given):
                if torch.is_tensor(given[place]):
                    tensor = self.expendable(given[place], index)
                    values[place] = tensor.requires_grad_(place in self.trained)
            pairs = zip(upstream, self.differentiable(self.upstream), strict=True)
            upstream = [self.expendable(tensor, index) for tensor, index in pairs]
            kernel = None if is_baseline else self.kernel_for(values)
            if kernel is None:
                returned = super().call(dict(zip(self.names, values, strict=True)), True)
            else:
                returned = self.launch_with_autograd(kernel, values)(values)
            results = self.differentiable(list(tensors_in(returned)))
            found = torch.autograd.grad(
                results, [values[place] for place in self.trained], upstream
            )
        gradients = []
        for gradient in found:
            gradient = gradient.contiguous()
            if gradient.storage_offset() or gradient.untyped_storage().data_ptr() in taken:
                gradient = gradient.clone()
            taken.append(gradient.untyped_storage().data_ptr())
            gradients.append(gradient)
        return gradients

    def expendable(self, tensor: torch.Tensor, index: int) -> torch.Tensor:
        return cloned(tensor.detach()) if index in self.overwritten else tensor.detach()

    def call(self, named: Mapping[str, Any], is_baseline: bool) -> Any:
        given = [named[name] for name in self.names]
        if not is_baseline and (kernel := self.kernel_to_train(named, given)):
            if torch.compiler.is_compiling() or torch._C._len_torch_dispatch_stack():
                return self.op(*given)
            if is_plain_call(given):
                return self.launch_with_autograd(kernel, given)(given)
        return super().call(named, is_baseline)

    def shortcut(self, named: Mapping[str, Any], is_baseline: bool) -> Launch | None:
        given = [named[name] for name in self.names]
        kernel = None if is_baseline else self.kernel_to_train(named, given)
        if kernel is None:
            return super().shortcut(named, is_baseline)
        # A setting that is a tensor is compared by its values, which no signature holds.
        if any(torch.is_tensor(named[name]) for name in named.keys() - self.names):
            return None
        return self.launch_with_autograd(kernel, given)

    def kernel_to_train(
        self, named: Mapping[str, Any], given: Sequence[Any]
    ) -> PythonKernel | None:
        """The fast kernel, if the call needs just the gradients that were verified."""
        if not needs_gradients(given) or places_that_need_gradients(given) != self.trained:
            return None
        if self.changed(named) or not self.suits_the_op(given):
            return None
        return self.kernel_for(given)

    def kernel_for(self, given: Sequence[Any]) -> PythonKernel | None:
        known = self.known(given)
        if not self.rules.is_verified(*known):
            return None
        kernel = self.parts[self.rules.part(*known)]
        # What a module has made from its weights is out of date after one step.
        if kernel is None or (kernel.weighted and not kernel.weighted.serves_any()):
            return None
        return kernel

    def launch_with_autograd(self, kernel: PythonKernel, given: Sequence[Any]) -> Launch:
        layouts = self.rules.layouts(*self.known(given))
        copied = {
            self.given.index(index): layouts[index]
            for index, tensor in self.tensors(given)
            if not has_strides(tensor, layouts[index][2]) or not is_aligned(tensor)
        }

        def launch(given: Sequence[Any]) -> Any:
            # Only its first call shows whether a module keeps something made from its weights.
            if kernel.weighted and self.baseline and not kernel.weighted.serves_any():
                return self.call_baseline(self.baseline, given, {})
            values = layouts.copy()
            for index, value in zip(self.given, given, strict=False):
                values[index] = float(value) if self.args[index]["role"] == "real" else value
            args = rebuild(kernel.args, values, {})
            kwargs = rebuild(kernel.kwargs, values, {})
            with torch.cuda.device_of(given[self.trained[0]]):
                if kernel.weighted:
                    returned = kernel.weighted.with_autograd(kernel.weights(values), args, kwargs)
                else:
                    returned = kernel.function(*args, **kwargs)
            kernel.collect(returned, values)
            results = [values[index] for index in self.returned]
            for result in results:
                if result.grad_fn is not None:
                    result.grad_fn.register_prehook(self.before_backward)
            return packed(results)

        return on_copies(launch, copied, ())

    def before_backward(self, upstream: Sequence[Any]) -> tuple[Any, ...]:
        if torch.is_grad_enabled():
            raise RuntimeError(
                f"only the first derivatives of {self.name} were verified; "
                "with `create_graph=True`, call `baseline`"
            )
        return tuple(map(as_verified, upstream))


def as_verified(gradient: Any) -> Any:
    """No upstream gradient was expanded, as that of `sum` is, or unaligned, as that of `cat` may be."""
    if gradient is None or gradient.layout != torch.strided:
        return gradient
    offset = gradient.storage_offset() * gradient.element_size()
    if 0 in gradient.stride() or offset % ALIGNMENTS[gradient.device.type]:
        return gradient.clone(memory_format=torch.contiguous_format)
    return gradient


def places_that_need_gradients(given: Sequence[Any]) -> list[int]:
    return [place for place, one in enumerate(given) if torch.is_tensor(one) and one.requires_grad]


def is_plain_call(given: Sequence[Any]) -> bool:
    """Whether it is of ordinary tensors, and under no transform that the kernel never met."""
    if torch._C._is_tracing() or torch._C._are_functorch_transforms_active():
        return False
    return forward_ad._current_level < 0 and all(
        type(one) in PLAIN_TENSORS or acts_as_a_plain_tensor(one) for one in tensors_in(given)
    )
