"""What a kernel does that the values of its results cannot show."""

from typing import Any, TypedDict

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from .kernels import Kernel, role
from .shared.tensors import tensors_in


class Behavior(TypedDict):
    """`Behavior` in `hone-judge`'s `worker/protocol.rs`."""

    shares_outputs: bool
    returns_views: bool
    operators: list[str]


class OperatorRecorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.operators: set[str] = set()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.operators.add(func.overloadpacket.__name__)
        return func(*args, **kwargs or {})


def operators(kernel: Kernel) -> list[str]:
    """The torch operators that one call runs."""
    kernel.prepare([0])
    with OperatorRecorder() as recorder:
        kernel.call(0)
    return sorted(recorder.operators)


def observe(kernel: Kernel, with_operators: bool) -> Behavior:
    """Calls the kernel twice on the first slot, and looks at the memory behind its results."""
    kernel.prepare([0])
    roles = {
        storage_of(value): role(arg)
        for value, arg in zip(kernel.values(0), kernel.args, strict=True)
        if role(arg)
    }
    # A backward pass may hand an upstream gradient on, as that of an addition does.
    for index in kernel.passes.upstream if kernel.passes else ():
        if index is not None:
            roles[storage_of(kernel.values(0)[index])] = "upstream"
    # The first results are still held during the second call, so torch cannot reuse their memory.
    first = returned_tensors(kernel)
    second = returned_tensors(kernel)
    shared = set(map(storage_of, first)) & set(map(storage_of, second))
    return {
        "shares_outputs": bool(shared - roles.keys()),
        "returns_views": any(
            roles.get(storage_of(tensor)) == "in" or is_expanded(tensor) for tensor in first
        ),
        "operators": operators(kernel) if with_operators else [],
    }


def returned_tensors(kernel: Kernel) -> list[torch.Tensor]:
    results = kernel.results.listed(kernel.call(0), kernel.values(0))
    return [tensor for tensor in tensors_in(results) if tensor.numel()]


def storage_of(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def is_expanded(tensor: torch.Tensor) -> bool:
    axes = zip(tensor.shape, tensor.stride(), strict=True)
    return any(stride == 0 and extent > 1 for extent, stride in axes)
