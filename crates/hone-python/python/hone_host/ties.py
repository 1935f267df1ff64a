"""Runs a reference with its ties broken another way, since torch promises no order among them."""

from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

aten = torch.ops.aten

RETURN_VALUES_AND_INDICES = (
    aten.topk.default,
    aten.sort.default,
    aten.sort.stable,
    aten.max.dim,
    aten.min.dim,
)
RETURN_INDICES = (aten.argmax.default, aten.argmin.default)


class TieBreaking(TorchDispatchMode):
    """Among equal keys, takes the `preferred` indices first, and the rest in a random order.

    Only equal keys change places, so the answer is always one that the reference could have given.
    """

    def __init__(self, preferred: list[torch.Tensor], seed: int) -> None:
        super().__init__()
        self.preferred = preferred
        self.generator = torch.Generator().manual_seed(seed)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        gives_values = func in RETURN_VALUES_AND_INDICES
        if not gives_values and func not in RETURN_INDICES:
            return result
        given = {argument.name: argument.default_value for argument in func._schema.arguments}
        given |= {**dict(zip(given, args, strict=False)), **(kwargs or {})}
        keys = given["self"]
        if given.get("stable") or keys.numel() < 2:
            return result
        if given["dim"] is None:
            keys = keys.flatten()
        axis = given["dim"] or 0
        indices = result[1] if gives_values else result
        count = indices.numel() * keys.shape[axis] // keys.numel()
        descending = given.get("largest", given.get("descending", "max" in func.__name__))
        chosen = self.choose(keys, axis, count, descending, is_ordered=given.get("sorted", True))
        indices.copy_(chosen.reshape(indices.shape))
        if gives_values:
            result[0].copy_(keys.gather(axis, chosen).reshape(indices.shape))
        return result

    def choose(
        self, keys: torch.Tensor, axis: int, count: int, descending: bool, is_ordered: bool
    ) -> torch.Tensor:
        rows = keys.movedim(axis, -1)
        length = rows.shape[-1]
        # Among equal keys the lowest rank wins. Preferred indices get ranks below `length`.
        shuffled = torch.randperm(length, generator=self.generator, device="cpu").to(keys.device)
        ranks = (length + shuffled).expand(rows.shape).clone()
        for wanted in self.preferred_for(rows, axis, count, descending):
            ranks.scatter_(
                -1, wanted, torch.arange(wanted.shape[-1], device=keys.device).expand(wanted.shape)
            )
        if count == 1:
            best = rows.amax(-1, keepdim=True) if descending else rows.amin(-1, keepdim=True)
            ranks.masked_fill_(rows != best, 2 * length)
            return ranks.argmin(-1, keepdim=True).movedim(-1, axis)
        by_rank = ranks.argsort(dim=-1)
        by_key = rows.gather(-1, by_rank).argsort(dim=-1, descending=descending, stable=True)
        chosen = by_rank.gather(-1, by_key)
        chosen = chosen[..., :count]
        if not is_ordered:
            chosen = chosen.gather(-1, ranks.gather(-1, chosen).argsort(dim=-1))
        return chosen.movedim(-1, axis)

    def preferred_for(
        self, rows: torch.Tensor, axis: int, count: int, descending: bool
    ) -> list[torch.Tensor]:
        """The preferred outputs that seem to be this operator's indices, or the first few of them.

        An output counts if at least half of its indices point to the right keys.
        """
        best = rows.topk(count, largest=descending).values
        found = []
        for output in self.preferred:
            width, rest = divmod(output.numel() * rows.shape[-1], rows.numel())
            if rest or not 0 < width <= count:
                continue
            wanted = output.movedim(axis, -1) if output.dim() == rows.dim() else output
            wanted = wanted.reshape(*rows.shape[:-1], width).long().clamp(0, rows.shape[-1] - 1)
            named = rows.gather(-1, wanted).sort(dim=-1, descending=descending).values
            if 2 * int((named == best[..., :width]).sum()) >= named.numel():
                found.append(wanted)
        return found
