"""What a kernel does that its results' values cannot show."""

from typing import Any

from torch.utils._python_dispatch import TorchDispatchMode

from .channel import Json
from .kernels import Kernel, role
from .shared.tensors import tensors_in


class Listing(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.operators: set[str] = set()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.operators.add(func.overloadpacket.__name__)
        return func(*args, **kwargs or {})


def operators(kernel: Kernel) -> list[str]:
    kernel.prepare([0])
    with Listing() as listing:
        kernel.call(0)
    return sorted(listing.operators)


def habits(kernel: Kernel, with_operators: bool) -> Json:
    kernel.prepare([0])
    given = {
        value.untyped_storage().data_ptr(): role(arg)
        for value, arg in zip(kernel.values(0), kernel.args, strict=True)
        if role(arg)
    }
    returned = [kernel.results.listed(kernel.call(0), kernel.values(0)) for _ in range(2)]
    first, second = ([one for one in tensors_in(results) if one.numel()] for results in returned)
    own = [
        {one.untyped_storage().data_ptr() for one in results} - given.keys()
        for results in (first, second)
    ]
    return {
        "shares_outputs": bool(own[0] & own[1]),
        "returns_views": any(
            given.get(one.untyped_storage().data_ptr()) == "in"
            or any(
                stride == 0 and extent > 1
                for extent, stride in zip(one.shape, one.stride(), strict=True)
            )
            for one in first
        ),
        "operators": operators(kernel) if with_operators else [],
    }
