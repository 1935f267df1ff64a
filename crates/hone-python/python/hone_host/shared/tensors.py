"""Finds the tensors in nested values and in modules."""

from collections.abc import Iterator
from typing import Any

import torch


def tensors_in(tree: Any) -> Iterator[torch.Tensor]:
    if isinstance(tree, torch.Tensor):
        yield tree
    elif isinstance(tree, list | tuple | dict):
        for item in tree.values() if isinstance(tree, dict) else tree:
            yield from tensors_in(item)


def state_of(module: Any) -> dict[str, torch.Tensor]:
    """A module's parameters and buffers, named as they are without torch.compile's wrapper."""
    if not isinstance(module, torch.nn.Module):
        return {}
    named = [*module.named_parameters(), *module.named_buffers()]
    return {name.replace("_orig_mod.", ""): tensor for name, tensor in named}
