"""Finds out what a script's arguments are, by making them and calling its reference."""

import contextlib
import copy
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from .backward_description import Trial, add_gradients, optional_for, overwritten_by
from .channel import Json
from .flat_call import FIRST_SEED, FlatCall, is_uninitialized, make_call
from .formats import Format
from .memory import DTYPES
from .shared.modules import instantiate
from .shared.precision import pin_precision
from .shared.returns import layout_of, outline_of, results_in
from .shared.weights import initial_weights
from .storage import StorageKey, have_same_bits, storage_of
from .trees import Leaf, constant
from .widening import InFloat64, widened

DTYPE_NAMES = {dtype: name for name, dtype in DTYPES.items()}
MAX_REASON_LENGTH = 200
# The judge draws an upstream gradient. A gradient is linear in it, so input families leave it alone.
UPSTREAM = {"values": {"normal": {"mean": 0.0, "deviation": 1.0}}, "fixed": True}


def describe(
    task: Format,
    case: Json,
    entry: Any,
    device: str,
    precision: str,
    gradients_of: list[str] | None = None,
    baseline: Callable[[], contextlib.AbstractContextManager[Any]] | None = None,
) -> Json:
    """On the device `meta` nothing is computed, so shapes are right and the rest is a guess.

    With `gradients_of`, the task has a backward pass. An empty list stands for every tensor.
    `baseline` then lends the baseline's entry, which shows what that pass may overwrite, and
    which upstream gradients it may be left without.
    """
    init = task.init(case)
    kernel = instantiate(entry, init, device)
    initial = initial_weights(lambda: instantiate(entry, init, device), kernel)
    flat = make_call(task, case, kernel, device, FIRST_SEED)
    pin_precision(precision)
    before = BeforeCall(kernel, flat)

    returned = flat.call(kernel, [leaf.value for leaf in flat.leaves])
    outline = outline_of(returned)
    has_fp64 = any(getattr(leaf.value, "dtype", None) == torch.float64 for leaf in flat.leaves)
    results = as_tensors(returned, torch.float64 if has_fp64 else torch.float32)
    is_random = has_drawn(device) and differs_with_another_seed(flat, before, results)

    roles = [before.role_of(index, leaf.value, results) for index, leaf in enumerate(flat.leaves)]
    in_place = updated_storages(flat.leaves, roles)
    updated = [updated_view(result, flat.leaves, in_place) for result in results]
    outputs: list[int | None] = []
    for name, result in zip(output_names(task, outline), results, strict=True):
        if storage_of(result) in in_place:
            outputs.append(None)
        else:
            outputs.append(flat.flattener.add(name, output_like(result)))
            roles.append("out")
    fixed = fixed_arguments(kernel, flat, before, roles)
    backward = None
    if gradients_of is not None:
        backward = add_gradients(kernel, flat, roles, outputs, gradients_of)
        if baseline is not None and device != "meta":
            # If the baseline fails, the audit says why.
            with contextlib.suppress(Exception), baseline() as baseline_entry:
                built = instantiate(baseline_entry, init, device)
                backward["overwritten"] = overwritten_by(built, flat, backward)
                if optional := optional_for(built, flat, backward):
                    backward["optional"] = optional
    args = [as_json(leaf, roles[index], index in fixed) for index, leaf in enumerate(flat.leaves)]
    for index in backward["upstream"] if backward else ():
        if index is not None:
            args[index]["tensor"] |= UPSTREAM

    float64 = InFloat64()
    narrow_because = None
    if is_random:
        narrow_because = "it draws random numbers"
    elif device != "meta":
        narrow_because = why_not_float64(float64, flat, before, results, backward)
    return {
        "random": is_random,
        "flops": float64.flops if float64.flops and not narrow_because else None,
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
            **({"backward": backward} if backward else {}),
        },
    }


class BeforeCall:
    """Copies of the kernel and of its arguments, which the call may change."""

    def __init__(self, kernel: Any, flat: FlatCall) -> None:
        values = [leaf.value for leaf in flat.leaves]
        self.uninitialized = [is_uninitialized(value) for value in values]
        self.values: list[Any] = tree_map_only(torch.Tensor, torch.clone, values)
        self.versions = [getattr(value, "_version", 0) for value in values]
        self.kernel = copy.deepcopy(kernel) if flat.state else kernel

    def role_of(self, index: int, now: Any, results: list[torch.Tensor]) -> str:
        """What the call has done with an argument, whose value is `now`."""
        if not isinstance(now, torch.Tensor):
            return "in"
        if self.uninitialized[index]:
            # One that is returned is listed again as a result, and that is what is compared.
            is_returned = storage_of(now) in map(storage_of, results)
            return "workspace" if is_uninitialized(now) or is_returned else "out"
        if now._version != self.versions[index]:
            return "inout"
        # Torch does not count the writes of a kernel outside it, such as Triton's.
        return "in" if now.is_meta or have_same_bits(now, self.values[index]) else "inout"


def as_tensors(returned: Any, float_dtype: torch.dtype = torch.float64) -> list[torch.Tensor]:
    """A call's results. A number, or a list of numbers, is judged as a tensor."""
    tensors = []
    for result in results_in(returned, outline_of(returned)):
        if not isinstance(result, torch.Tensor):
            is_float = torch.tensor(result).is_floating_point()
            result = torch.tensor(result, dtype=float_dtype if is_float else None)
        tensors.append(result)
    return tensors


def has_drawn(device: str) -> bool:
    """Whether the last call moved a random number generator on from its seed."""
    getters = [torch.get_rng_state, *([torch.cuda.get_rng_state] if device == "cuda" else [])]
    after = [get() for get in getters]
    torch.manual_seed(FIRST_SEED)
    return device != "meta" and any(
        not torch.equal(get(), state) for get, state in zip(getters, after, strict=True)
    )


def differs_with_another_seed(
    flat: FlatCall, before: BeforeCall, results: list[torch.Tensor]
) -> bool:
    values = tree_map_only(torch.Tensor, torch.clone, before.values)
    kernel = copy.deepcopy(before.kernel) if flat.state else before.kernel
    again = as_tensors(flat.call(kernel, values, FIRST_SEED + 1))
    pairs = zip(results, again, strict=False)
    return not results or not all(have_same_bits(a, b.to(a.dtype)) for a, b in pairs)


def updated_storages(leaves: list[Leaf], roles: list[str]) -> dict[StorageKey, int]:
    """The index of each argument that is updated in place, by its storage."""
    return {
        storage_of(leaf.value): index
        for index, leaf in enumerate(leaves)
        if roles[index] == "inout" and isinstance(leaf.value, torch.Tensor)
    }


def updated_view(result: torch.Tensor, leaves: list[Leaf], in_place: dict[StorageKey, int]) -> Json:
    """The plan of a result that is a view of an updated argument, or else None."""
    index = in_place.get(storage_of(result))
    if index is None:
        return None
    argument: Any = leaves[index].value
    offset = result.storage_offset() - argument.storage_offset()
    return {"leaf": index, "view": [result.shape, result.stride(), offset]}


def output_names(task: Format, outline: Json) -> list[str]:
    keys = result_keys(outline)
    return [
        key or task.output_name(index) or ("out" if len(keys) == 1 else f"out{index}")
        for index, key in enumerate(keys)
    ]


def result_keys(outline: Json, key: str | None = None) -> list[str | None]:
    """For each result, its key if it is a value of a dict."""
    if "fields" in outline:
        return [one for name, part in outline["fields"].items() for one in result_keys(part, name)]
    if "items" in outline:
        return [one for part in outline["items"] for one in result_keys(part)]
    return [key] if "result" in outline else []


def output_like(result: torch.Tensor) -> torch.Tensor:
    is_channels_last = layout_of(result) == "channels-last"
    layout = torch.preserve_format if is_channels_last else torch.contiguous_format
    return torch.empty_like(result, device="meta", memory_format=layout)


def fixed_arguments(kernel: Any, flat: FlatCall, before: BeforeCall, roles: list[str]) -> set[int]:
    """The indices of the arguments that keep the task's own values in every input family."""
    fixed = {index for index, leaf in enumerate(flat.leaves) if leaf.name in flat.inputs.fixed}
    buffers = {name for name, _ in kernel.named_buffers()} if flat.state else set()
    for name, index in flat.state.items():
        # A parameter that is all ones, say, is varied. Otherwise a kernel could ignore it unseen.
        is_varied = is_constant(before.values[index]) and roles[index] == "in"
        if name in buffers or not is_varied:
            fixed.add(index)
    return fixed


def is_constant(tensor: torch.Tensor) -> bool:
    return not tensor.is_meta and tensor.numel() > 1 and bool((tensor == tensor.flatten()[0]).all())


def why_not_float64(
    mode: InFloat64,
    flat: FlatCall,
    before: BeforeCall,
    narrow_results: list[torch.Tensor],
    backward: Json,
) -> str | None:
    """A reference may assert a dtype, reinterpret bits, or call a kernel that has no float64.

    This widens the copies in `before` one by one, so that memory never holds them all twice.
    """
    values = before.values
    for index in range(len(values)):
        values[index] = widened(values[index])
    try:
        with mode:
            kernel = before.kernel.double() if flat.state else before.kernel
            if backward:
                trial = Trial(kernel, flat, values, backward["leaves"])
                trial.backward(trial.upstream())
                results = as_tensors(tuple(trial.results))
            else:
                results = as_tensors(flat.call(kernel, values))
    except Exception as error:
        first_line = str(error).strip().partition("\n")[0]
        return f"{type(error).__name__}: {first_line[:MAX_REASON_LENGTH]}"
    if [result.shape for result in results] != [result.shape for result in narrow_results]:
        return "its results change shape"
    return None


def as_json(leaf: Leaf, role: str, is_fixed: bool) -> Json:
    """In the form of `hone_core::task::Arg`."""
    value = leaf.value
    if not isinstance(value, torch.Tensor):
        dtype = "i64" if isinstance(value, int) else "fp64"
        return {"name": leaf.name, "dtype": dtype, "scalar": value}
    if value.dtype not in DTYPE_NAMES or value.layout != torch.strided:
        raise TypeError(
            f"`{leaf.name}` is {value.dtype} with layout {value.layout}, which hone cannot judge"
        )
    tensor = {
        "role": role,
        "shape": value.shape,
        "strides": value.stride(),
        "valid": value.shape,
        "values": "provided" if role in ("in", "inout") else None,
        "fixed": is_fixed,
    }
    return {"name": leaf.name, "dtype": DTYPE_NAMES[value.dtype], "tensor": tensor}
