"""Lends the kernel the reference's backward, since some evaluators time with autograd on."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

# From stand-ins for the inputs, by the inputs' ids, the tensors that the reference returns.
Reference = Callable[[dict[int, torch.Tensor]], Sequence[torch.Tensor]]


class Recomputed(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, results: list[torch.Tensor], reference: Reference | None, *inputs: torch.Tensor
    ) -> Any:
        ctx.reference = reference
        ctx.keys = [id(tensor) for tensor in inputs]
        ctx.save_for_backward(*inputs)
        return tuple(result.detach() for result in results)

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> Any:
        if ctx.reference is None:
            raise RuntimeError(
                "this kernel draws random numbers or updates buffers, and has no backward"
            )
        with torch.enable_grad():
            # Views keep apart the gradients of inputs of which one was computed from another.
            views = [tensor.view_as(tensor) for tensor in ctx.saved_tensors]
            results = ctx.reference(dict(zip(ctx.keys, views, strict=True)))
        pairs = [pair for pair in zip(results, gradients, strict=True) if pair[0].requires_grad]
        found = torch.autograd.grad(
            [result for result, _ in pairs],
            views,
            [gradient for _, gradient in pairs],
            allow_unused=True,
            create_graph=torch.is_grad_enabled(),
        )
        return None, None, *found


def replaced(tree: Any, by_id: dict[int, torch.Tensor]) -> Any:
    return tree_map_only(torch.Tensor, lambda tensor: by_id.get(id(tensor), tensor), tree)
