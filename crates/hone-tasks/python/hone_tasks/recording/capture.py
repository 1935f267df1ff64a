"""Writes Python that makes a call's arguments again, from stored values and `replay.py`."""

import base64
import ctypes
import hashlib
import math
import pickle
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import torch
from hone_host.channel import Json
from hone_host.storage import as_bytes
from hone_host.trees import Flattener

from ..read_modules import stands_for_a_module
from ..tracing import Named
from . import structure
from .masks import with_other_masks
from .structure import computable, distinct_part, rows_of

# Both limits are after compression. `Script::MAX_RECORDED_BYTES` is the total in base64.
MAX_TENSOR_BYTES = 8 << 20
MAX_TOTAL_BYTES = 64 << 20
# Of a larger tensor of floats, only some rows are stored.
MAX_SAMPLE_ELEMENTS = 1 << 16
# A value this many times the median is a mask's, or an outlier, and stays where it is.
MIN_OUTLIER_RATIO = 1024
CHUNK_BYTES = 1 << 22


@dataclass
class Arguments:
    tensors: dict[str, torch.Tensor]
    # The body of a function that returns the arguments.
    body: str
    # If that returns the same values every time, another body that varies them.
    varied_body: str | None
    # If there is a mask among them, a body that returns another mask.
    remasked_body: str | None


@dataclass
class Capture:
    # The name under which the kernel's file is imported.
    kernel_module: str
    # Compressed values, by their hashes.
    blobs: dict[str, bytes] = field(default_factory=dict)
    # For each tensor of floats that is not constant, whether input families would take it out of its domain.
    has_domain: dict[str, bool] = field(default_factory=dict)

    def arguments(self, args: Named, kwargs: dict[str, Any]) -> Arguments:
        flattener = Flattener((args, kwargs))
        plans = {name: flattener.plan(value, name) for name, value in [*args, *kwargs.items()]}
        call = {"dict": plans} if kwargs else {"list": list(plans.values())}
        # In a dict, where an argument's name cannot hide a function's.
        returned = self.rendered(call, [f"made[{leaf.name!r}]" for leaf in flattener.leaves])
        tensors = {
            leaf.name: leaf.value
            for leaf in flattener.leaves
            if isinstance(leaf.value, torch.Tensor)
        }
        made: dict[str, str] = {}
        kinds: dict[str, str] = {}
        for name, tensor in tensors.items():
            made[name], kinds[name] = self.values(tensor)
        self.note_domains(tensors, kinds)

        def body(values: dict[str, str]) -> str:
            whole = {name: laid_out(values[name], tensor) for name, tensor in tensors.items()}
            lines = [
                f"    {leaf.name!r}: {whole.get(leaf.name) or literal(leaf.value)},"
                for leaf in flattener.leaves
            ]
            return indented([*(["made = {", *lines, "}"] if lines else []), f"return {returned}"])

        varied_body = None
        exact = [name for name in tensors if kinds[name] == "exact"]
        if exact and not {"drawn", "ordered"} & set(kinds.values()):
            largest = max(exact, key=lambda name: tensors[name].numel())
            varied_body = body({**made, largest: varying(made[largest], tensors[largest])})
        remasked = with_other_masks(tensors, made)
        return Arguments(tensors, body(made), varied_body, body(remasked) if remasked else None)

    def weights(self, weights: dict[str, torch.Tensor]) -> str:
        """The body of a function that returns them."""
        lines = [
            f"    {name!r}: {laid_out(self.values(weight)[0], weight)},"
            for name, weight in weights.items()
        ]
        return indented(["return {", *lines, "}"])

    def note_domains(self, tensors: dict[str, torch.Tensor], kinds: dict[str, str]) -> None:
        for name, tensor in tensors.items():
            if tensor.is_floating_point() and kinds[name] != "constant":
                # A script's only floats may be in order because it made them with `linspace`.
                is_ordered = kinds[name] == "ordered" and "drawn" in kinds.values()
                is_never_negative = not (computable(distinct_part(tensor)) < 0).any()
                self.has_domain[name] = kinds[name] == "exact" or is_ordered or is_never_negative

    def values(self, tensor: torch.Tensor) -> tuple[str, str]:
        """Python that makes the values, and how: `constant`, `exact`, `drawn` or `ordered`."""
        tensor = distinct_part(tensor)
        values = computable(tensor)
        shape = list(tensor.shape)
        if not values.numel():
            return f"torch.zeros({shape})", "constant"
        if values.min() == values.max() or values.isnan().all():
            return (
                f"torch.full({shape}, {literal(values.max().item())}, dtype={values.dtype})",
                "constant",
            )
        if not values.is_floating_point() or structure.is_mask(values):
            return self.discrete(tensor)
        if structure.is_symmetric(values) and values.isfinite().all():
            return f"rescaled({self.stored(tensor)})", "ordered"
        made = self.floats(tensor)
        if tensor.element_size() > 2 and (values == values.round()).all():
            made = f"{made}.round()"
        if structure.sums_to_one(values):
            made = f"normalised({made})"
        if structure.is_sorted(values):
            return (
                f"{made}.sort(descending={structure.order_of(values) == 'descending'}).values",
                "ordered",
            )
        return made, "drawn"

    def discrete(self, tensor: torch.Tensor) -> tuple[str, str]:
        if made := self.stored_within(tensor, MAX_TENSOR_BYTES):
            return made, "exact"
        values = computable(tensor)
        rows = rows_of(values)
        sample = sample_of(rows)
        if structure.order_of(values) or not (
            tensor.element_size() == 1 or structure.has_repeats(sample.flatten())
        ):
            return self.stored(tensor), "exact"
        # Bulk data, such as quantised weights. Only its padding stays in place.
        kept = structure.constant_rows(rows)[:, None].expand(rows.shape)
        padding = rows == rows.min()
        if rows.min() < 0 and (padding | (rows >= 0)).all():
            kept = kept | padding
        made = f"resampled({self.stored(filled(sample, sample_of(kept)))}, {list(tensor.shape)})"
        return self.overlaid(made, tensor, kept) or made, "drawn"

    def floats(self, tensor: torch.Tensor) -> str:
        rows = rows_of(computable(tensor))
        shape = list(tensor.shape)
        sample = sample_of(rows)
        kept = special_elements(rows, tensor.element_size())
        # Where there are too many to store, as after a large ReLU, the sample's rows bring their own.
        for places in (kept, structure.constant_rows(rows)[:, None].expand(rows.shape)):
            made = f"drawn({self.stored(filled(sample, sample_of(places)))}, {shape})"
            if made_whole := self.overlaid(made, tensor, places):
                return made_whole
        return made

    def overlaid(self, made: str, tensor: torch.Tensor, kept: torch.Tensor) -> str | None:
        """`made`, with the tensor's own elements where they are `kept`. None if they are too many."""
        if not kept.any():
            return made
        places = kept.reshape(tensor.shape)
        parts = [
            self.stored_within(part, MAX_TENSOR_BYTES)
            for part in (places, computable(tensor)[places])
        ]
        return f"overlaid({made}, {parts[0]}, {parts[1]})" if all(parts) else None

    def stored(self, tensor: torch.Tensor) -> str:
        if made := self.stored_within(tensor, MAX_TOTAL_BYTES):
            return made
        raise too_large(
            f"a tensor of {tensor.dtype}{list(tensor.shape)}, which cannot be drawn at random, takes"
        )

    def stored_within(self, tensor: torch.Tensor, limit: int) -> str | None:
        chunks = (chunk.cpu() for chunk in as_bytes(tensor).split(CHUNK_BYTES))
        key = self.keep((ctypes.string_at(chunk.data_ptr(), len(chunk)) for chunk in chunks), limit)
        return key and f"stored({key!r}, {tensor.dtype}, {list(tensor.shape)})"

    def keep(self, chunks: Iterable[bytes], limit: int) -> str | None:
        compressor = zlib.compressobj(3)
        blob = bytearray()
        for chunk in chunks:
            blob += compressor.compress(chunk)
            if len(blob) > limit:
                return None
        blob += compressor.flush()
        key = hashlib.sha256(blob).hexdigest()[:16]
        self.blobs[key] = bytes(blob)
        return key

    def constant(self, value: Any) -> str:
        return literal(value) if is_plain(value) else self.pickled(pickle.dumps(value))

    def pickled(self, data: bytes) -> str:
        key = self.keep([data], MAX_TOTAL_BYTES)
        if key is None:
            raise too_large("an object among the arguments takes")
        return f"unpickled({key!r}, {self.kernel_module!r})"

    def rendered(self, plan: Json, names: list[str]) -> str:
        """Python for what `trees.rebuild` does."""
        match plan:
            case {"leaf": index, "view": (shape, strides, offset)}:
                return f"{names[index]}.as_strided({list(shape)}, {list(strides)}, {offset})"
            case {"leaf": index}:
                return str(names[index])
            case {"tuple": items}:
                kind = self.rendered(plan["named"], names) if "named" in plan else ""
                return f"{kind}({''.join(self.rendered(item, names) + ', ' for item in items)})"
            case {"list": items}:
                return f"[{', '.join(self.rendered(item, names) for item in items)}]"
            case {"dict": items}:
                return (
                    "{"
                    + ", ".join(
                        f"{key!r}: {self.rendered(item, names)}" for key, item in items.items()
                    )
                    + "}"
                )
            case {"pickle": text}:
                data = base64.b64decode(text)
                value = pickle.loads(data)
                if stands_for_a_module(value):
                    return f"types.SimpleNamespace(**{literal(vars(value))})"
                return literal(value) if is_plain(value) else self.pickled(data)
        return repr(plan["json"])


def too_large(what: str) -> ValueError:
    return ValueError(
        f"{what} over {MAX_TOTAL_BYTES >> 20} MiB compressed, which is the limit for a task"
    )


def is_plain(value: Any) -> bool:
    if type(value) in (list, tuple):
        return all(map(is_plain, value))
    if type(value) is dict:
        return is_plain(list(value.items()))
    return value is None or type(value) in (bool, int, float, str, torch.dtype)


def literal(value: Any) -> str:
    """Python for a plain value. `repr` would write an infinity as a name."""
    if isinstance(value, dict):
        return (
            "{" + ", ".join(f"{literal(key)}: {literal(item)}" for key, item in value.items()) + "}"
        )
    if isinstance(value, list):
        return f"[{', '.join(map(literal, value))}]"
    if isinstance(value, tuple):
        return f"({''.join(f'{literal(item)}, ' for item in value)})"
    return (
        f'float("{value}")'
        if isinstance(value, float) and not math.isfinite(value)
        else repr(value)
    )


def indented(lines: list[str]) -> str:
    return "".join(f"    {line}\n" for line in lines)


def laid_out(made: str, tensor: torch.Tensor) -> str:
    return f"laid_out({made}, {tensor.dtype}, {list(tensor.shape)}, {list(tensor.stride())})"


def varying(made: str, tensor: torch.Tensor) -> str:
    values = computable(distinct_part(tensor))
    made = made if values.dtype == tensor.dtype else f"{made}.to({values.dtype})"
    if values.is_floating_point() or structure.has_repeats(values):
        return f"varied({made})"
    return made if structure.order_of(values) else f"shuffled({made})"


def sample_of(rows: torch.Tensor) -> torch.Tensor:
    """Evenly spaced rows, or elements where the rows are very long. An odd step misses no head or lane."""
    step = -(-rows.numel() // MAX_SAMPLE_ELEMENTS) | 1
    return (
        rows[::step]
        if rows.shape[1] <= MAX_SAMPLE_ELEMENTS // 4 or step == 1
        else rows.reshape(1, -1)[:, ::step]
    )


def filled(sample: torch.Tensor, special: torch.Tensor) -> torch.Tensor:
    """With ordinary values in place of the special ones, which are laid over the draw where they belong."""
    ordinary = sample[~special]
    if not ordinary.numel():
        return sample
    places = torch.arange(sample.numel(), device=sample.device).reshape(sample.shape)
    return torch.where(special, ordinary[places % len(ordinary)], sample)


def special_elements(rows: torch.Tensor, element_bytes: int) -> torch.Tensor:
    """Those whose very value may mean something: zeros, infinities, NaNs, masks, padding and saturation."""
    special = ~rows.isfinite() | (rows == 0) | structure.constant_rows(rows)[:, None]
    if element_bytes == 1:
        return special
    finite = rows.nan_to_num(0, 0, 0)
    for extreme in (finite == finite.min(), finite == finite.max()):
        if extreme.sum() > 1:
            special |= extreme
    # In 16 bits, many a value is whole by accident.
    whole = finite == finite.round()
    if element_bytes > 2 and not whole.all():
        special |= whole
    ordinary = sample_of(rows)[~sample_of(special)]
    if ordinary.numel():
        special |= rows.abs() > MIN_OUTLIER_RATIO * ordinary.abs().median()
    return special
