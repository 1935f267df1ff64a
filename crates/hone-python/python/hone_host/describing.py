"""Finding out a task's arguments, by making them and calling its reference."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from .channel import Json
from .formats import Format, Inputs
from .memory import DTYPES
from .shared.calls import parameters_of, positional_names
from .shared.modules import instantiate, seeded
from .shared.precision import pin_precision
from .shared.returns import layout_of, outline_of, results_in
from .shared.tensors import state_of
from .shared.weights import initial_weights, load_weights
from .trees import Flattener, Leaf, constant, rebuild, storage_of
from .widening import InFloat64, widened

# The inputs that a task is described by, and those that it gets if other seeds change its shapes.
FIRST_SEED = 0
DTYPE_NAMES = {dtype: name for name, dtype in DTYPES.items()}


@dataclass
class Flat:
    """A call's arguments, then its kernel's weights."""

    flattener: Flattener
    args: Json
    kwargs: Json
    state: dict[str, int]
    inputs: Inputs


@contextmanager
def marking_uninitialised() -> Iterator[None]:
    """Has `torch.empty` fill with NaN, which is how a preallocated output is told from an input."""
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)


def flatten(task: Format, case: Json, kernel: Any, device: str, seed: int) -> Flat:
    with marking_uninitialised():
        inputs = seeded(lambda: task.inputs(case, device, seed), device, seed)
    if inputs.weights:
        load_weights(kernel, inputs.weights)
    args, kwargs = tree_map_only(
        torch.Tensor, lambda tensor: tensor.detach().to(device), (inputs.args, inputs.kwargs)
    )
    flattener = Flattener((args, kwargs))
    names = [
        *(inputs.names or positional_names(parameters_of(kernel))),
        *(f"arg{place}" for place in range(len(args))),
    ]
    return Flat(
        flattener,
        [flattener.plan(value, name) for name, value in zip(names, args, strict=False)],
        {name: flattener.plan(value, name) for name, value in kwargs.items()},
        {name: flattener.add(name, tensor.detach()) for name, tensor in state_of(kernel).items()},
        inputs,
    )


def describe(task: Format, case: Json, entry: Any, device: str, precision: str) -> Json:
    """On the device `meta` nothing is computed: shapes are right, and the rest is a guess."""
    init = task.init(case)
    kernel = instantiate(entry, init, device)
    initial = initial_weights(lambda: instantiate(entry, init, device), kernel)
    flat = flatten(task, case, kernel, device, FIRST_SEED)
    pin_precision(precision)
    leaves = flat.flattener.leaves
    unwritten = [is_unwritten(leaf.value) for leaf in leaves]
    before = [
        leaf.value.clone() if isinstance(leaf.value, torch.Tensor) else leaf.value
        for leaf in leaves
    ]
    versions = [getattr(leaf.value, "_version", 0) for leaf in leaves]
    untouched_kernel = copy.deepcopy(kernel) if flat.state else kernel

    value = call(kernel, flat, [leaf.value for leaf in leaves])
    outline = outline_of(value)
    has_doubles = any(getattr(leaf.value, "dtype", None) == torch.float64 for leaf in leaves)
    results = as_tensors(value, torch.float64 if has_doubles else torch.float32)
    random = has_drawn(device) and differs_with_another_seed(
        untouched_kernel, flat, before, results
    )
    roles = [
        "workspace" if empty else "inout" if has_changed(leaf.value, old, version) else "in"
        for leaf, old, version, empty in zip(leaves, before, versions, unwritten, strict=True)
    ]
    returned = {storage_of(result) for result in results}
    in_place = {
        storage_of(leaves[place].value): place
        for place, role in enumerate(roles)
        if role == "inout"
    }  # type: ignore[arg-type]
    updated = [view_of(result, leaves, in_place.get(storage_of(result))) for result in results]
    for place, leaf in enumerate(leaves):
        # Written through an argument, and not returned.
        if (
            unwritten[place]
            and not is_unwritten(leaf.value)
            and storage_of(leaf.value) not in returned
        ):  # type: ignore[arg-type]
            roles[place] = "out"
    outputs: list[int | None] = []
    keys = keys_in(outline)
    for place, result in enumerate(results):
        if storage_of(result) in in_place:
            outputs.append(None)
            continue
        name = (
            keys[place]
            or task.output_name(place)
            or ("out" if len(results) == 1 else f"out{place}")
        )
        layout = (
            torch.preserve_format
            if layout_of(result) == "channels-last"
            else torch.contiguous_format
        )
        outputs.append(
            flat.flattener.add(name, torch.empty_like(result, device="meta", memory_format=layout))
        )
        roles.append("out")

    # A weight is given as it is, unless it is a constant such as ones, which would hide its being ignored.
    fixed = {
        place
        for place in flat.state.values()
        if not (is_constant(before[place]) and roles[place] == "in")
    }
    fixed |= (
        {flat.state[name] for name, _ in kernel.named_buffers() if name in flat.state}
        if flat.state
        else set()
    )
    fixed |= {place for place, leaf in enumerate(leaves) if leaf.name in flat.inputs.fixed}
    args = [
        as_json(leaf, role, place in fixed)
        for place, (leaf, role) in enumerate(zip(leaves, roles, strict=True))
    ]
    in_float64 = InFloat64()
    narrow_because = "it draws random numbers" if random else None
    if device != "meta" and not random:
        narrow_because = why_not_float64(in_float64, untouched_kernel, flat, before, results)
    return {
        "random": random,
        "flops": in_float64.flops if in_float64.flops and not narrow_because else None,
        "args": args,
        "weights": list(flat.state.values()),
        "narrow_because": narrow_because,
        "plan": {
            "init": constant(init),
            "args": flat.args,
            "kwargs": flat.kwargs,
            "state": flat.state,
            # Weights that are loaded into a built module cannot be packed by its constructor.
            "initial_weights": [] if flat.inputs.weights else initial,
            "results": outputs,
            "returns": outline if task.fixes_structure else None,
            "updated": updated,
            "layouts": [layout_of(result) for result in results],
        },
    }


def has_drawn(device: str) -> bool:
    """Whether the last call moved a generator on from its seed."""
    getters = [torch.get_rng_state, *([torch.cuda.get_rng_state] if device == "cuda" else [])]
    after = [get() for get in getters]
    torch.manual_seed(FIRST_SEED)
    return device != "meta" and any(
        not torch.equal(get(), state) for get, state in zip(getters, after, strict=True)
    )


def differs_with_another_seed(
    kernel: Any, flat: Flat, values: list[Any], results: list[torch.Tensor]
) -> bool:
    copies = tree_map_only(torch.Tensor, torch.clone, values)
    again = as_tensors(
        call(copy.deepcopy(kernel) if flat.state else kernel, flat, copies, FIRST_SEED + 1)
    )
    pairs = zip(results, again, strict=False)
    return not results or any(
        not torch.equal(as_bytes(a), as_bytes(b.to(a.dtype))) for a, b in pairs
    )


def as_tensors(value: Any, real: torch.dtype = torch.float64) -> list[torch.Tensor]:
    """Its results. A number is judged as a tensor of one element, and a float as one of the dtype `real`."""
    results = results_in(value, outline_of(value))
    numbers = {
        at: torch.tensor(one) for at, one in enumerate(results) if not isinstance(one, torch.Tensor)
    }
    for at, number in numbers.items():
        results[at] = (
            torch.tensor(results[at], dtype=real) if number.is_floating_point() else number
        )
    return results


def view_of(result: torch.Tensor, leaves: list[Leaf], place: int | None) -> Json:
    """For `rebuild`, a result that is a part of an argument."""
    if place is None:
        return None
    whole: Any = leaves[place].value
    return {
        "leaf": place,
        "view": [result.shape, result.stride(), result.storage_offset() - whole.storage_offset()],
    }


def keys_in(outline: Json, key: str | None = None) -> list[str | None]:
    """For each result, its key in a dict."""
    if "fields" in outline:
        return [one for name, part in outline["fields"].items() for one in keys_in(part, name)]
    if "items" in outline:
        return [one for part in outline["items"] for one in keys_in(part)]
    return [key] if "result" in outline else []


def call(kernel: Any, flat: Flat, values: list[Any], seed: int = FIRST_SEED) -> Any:
    torch.manual_seed(seed)
    return kernel(*rebuild({"list": flat.args}, values), **rebuild({"dict": flat.kwargs}, values))


def is_unwritten(value: Any) -> bool:
    if (
        not isinstance(value, torch.Tensor)
        or value.is_meta
        or value.numel() == 0
        or value.dtype == torch.bool
    ):
        return False
    return bool(
        value.isnan().all()
        if value.is_floating_point()
        else (value == torch.iinfo(value.dtype).max).all()
    )


def is_constant(value: Any) -> bool:
    return not value.is_meta and value.numel() > 1 and bool((value == value.flatten()[0]).all())


def has_changed(now: Any, before: Any, version: int) -> bool:
    """A kernel outside torch, such as Triton's, writes without torch counting it, so the bits are compared too."""
    if not isinstance(now, torch.Tensor):
        return False
    return now._version != version or (
        not now.is_meta and not torch.equal(as_bytes(now), as_bytes(before))
    )


def as_bytes(tensor: torch.Tensor) -> torch.Tensor:
    # A tensor of one element is contiguous whatever its strides, and `view(-1)` would keep them.
    return tensor.contiguous().as_strided((tensor.numel(),), (1,)).view(torch.uint8)


def why_not_float64(
    mode: InFloat64, kernel: Any, flat: Flat, values: list[Any], narrow_results: list[torch.Tensor]
) -> str | None:
    """Some references cannot be widened: they assert a dtype, reinterpret bits, or call a kernel that has no float64."""
    for place in range(len(values)):
        values[place] = widened(values[place])
    try:
        with mode:
            results = as_tensors(call(kernel.double() if flat.state else kernel, flat, values))
    except Exception as error:
        return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:200]}"
    same_shapes = [result.shape for result in results] == [
        result.shape for result in narrow_results
    ]
    return None if same_shapes else "its results change shape"


def as_json(leaf: Leaf, role: str, fixed: bool) -> Json:
    """As `hone_core::task::Arg`."""
    value = leaf.value
    if not isinstance(value, torch.Tensor):
        return {
            "name": leaf.name,
            "dtype": "i64" if isinstance(value, int) else "fp64",
            "scalar": value,
        }
    if value.dtype not in DTYPE_NAMES or value.layout != torch.strided:
        raise TypeError(
            f"`{leaf.name}` is {value.dtype} with layout {value.layout}, which hone cannot judge"
        )
    values = "provided" if role in ("in", "inout") else None
    tensor = {"role": role, "shape": value.shape, "strides": value.stride(), "valid": value.shape}
    return {
        "name": leaf.name,
        "dtype": DTYPE_NAMES[value.dtype],
        "tensor": {**tensor, "values": values, "fixed": fixed},
    }
