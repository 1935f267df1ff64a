"""Tells a call's activations, which have just been written, from its weights and caches."""

import weakref
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import torch
from hone_host.storage import as_bytes, storage_of

# One activation may feed several calls, as it does a layer's query, key and value projections.
MIN_SHARE_OF_FRESH_CALLS = 1 / 4
# A KV cache gets a few new rows between two calls, and a static buffer all new values.
MIN_SHARE_REWRITTEN = 1 / 2
PROBES_PER_AXIS = 4
MAX_WATCHED_TENSORS = 4096


@dataclass
class Watched:
    storage: weakref.ref[Any]
    probe: torch.Tensor
    # The argument that it first was, until that call has been counted.
    first_path: str | None


class Activations:
    """An argument is fresh in a call if it was made for it, or rewritten since it was last seen.

    A tensor that is seen for the first time may as well be the next layer's weight. It was made for
    the call only if autograd says so, or if it is freed while the calls go on.
    """

    def __init__(self) -> None:
        self.watched: dict[Hashable, Watched] = {}
        self.fresh: Counter[str] = Counter()
        self.unchanged: Counter[str] = Counter()

    def note_call(self, tensors: dict[str, torch.Tensor]) -> None:
        self.count_freed()
        # A tensor that is given twice is one argument of the task.
        distinct = {identity_of(tensor): (path, tensor) for path, tensor in tensors.items()}
        for key, (path, tensor) in distinct.items():
            if is_parameter(tensor) or not tensor.numel():
                continue
            probe = probe_of(tensor)
            if known := self.watched.get(key):
                counts = self.fresh if is_rewritten(known.probe, probe) else self.unchanged
                counts[path] += 1
                known.probe = probe
            elif len(self.watched) < MAX_WATCHED_TENSORS:
                is_computed = tensor.grad_fn is not None
                self.fresh[path] += is_computed
                storage = weakref.ref(tensor.untyped_storage())
                self.watched[key] = Watched(storage, probe, None if is_computed else path)

    def count_freed(self) -> None:
        for key in [key for key, known in self.watched.items() if known.storage() is None]:
            if path := self.watched.pop(key).first_path:
                self.fresh[path] += 1

    def paths(self) -> set[str]:
        """It is empty if the script shows none, as when it calls once, or loops on the same inputs."""
        return {
            path
            for path, fresh in self.fresh.items()
            if fresh and fresh >= MIN_SHARE_OF_FRESH_CALLS * (fresh + self.unchanged[path])
        }


def identity_of(tensor: torch.Tensor) -> Hashable:
    return storage_of(tensor), tensor.storage_offset(), tensor.shape


def is_parameter(tensor: torch.Tensor) -> bool:
    return any(isinstance(one, torch.nn.Parameter) for one in (tensor, tensor._base))


def probe_of(tensor: torch.Tensor) -> torch.Tensor:
    """The bytes of a few elements from all over it, a row for each."""
    index = tuple(slice(None, None, max(extent // PROBES_PER_AXIS, 1)) for extent in tensor.shape)
    return as_bytes(tensor.detach()[index]).view(-1, tensor.element_size()).to("cpu", copy=True)


def is_rewritten(before: torch.Tensor, now: torch.Tensor) -> bool:
    return int((before != now).any(1).sum()) > MIN_SHARE_REWRITTEN * len(now)
