"""How the script built an instance of the watched class, and what it has done to it since."""

import copy
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch
from hone_host.shared.tensors import state_of
from hone_host.storage import have_same_bits

from ..tracing import Named
from .capture import Capture, is_plain

# So many of a weight's elements are compared to tell whether it has been loaded.
MAX_PROBED_ELEMENTS = 1 << 14
MODULE_INTERNALS = frozenset(vars(torch.nn.Module()))


@dataclass(frozen=True)
class Opaque:
    """Stands for an attribute that is not a plain value, and so cannot be set again."""

    description: str


@dataclass
class InitialWeight:
    dtype: torch.dtype
    strides: tuple[int, ...]
    probe: torch.Tensor | None


class RecordedInstance:
    """Until `note_arguments`, it describes one whose constructor was not seen, as if unpickled."""

    def __init__(self, capture: Capture) -> None:
        self.capture = capture
        self.init = "    return []\n"
        # Each of the constructor's arguments: a number, or else Python for it.
        self.arguments: dict[str, Any] = {}
        self.built_in = torch.float32
        self.initial: dict[str, InitialWeight] | None = None
        # The attributes as the instance's own code last left them, and those that the script has set.
        self.seen: dict[str, Any] = {}
        self.assigned: dict[str, Any] = {}

    def note_arguments(self, args: Named, kwargs: dict[str, Any]) -> None:
        self.built_in = torch.get_default_dtype()
        self.init = self.capture.arguments(args, kwargs).body
        for name, value in [*args, *kwargs.items()]:
            self.arguments[name] = (
                value if type(value) in (int, float) else self.capture.constant(value)
            )

    def note_built(self, owner: Any) -> None:
        weights = state_of(owner).items()
        self.initial = {
            name: InitialWeight(one.dtype, one.stride(), probe_of(one)) for name, one in weights
        }
        self.note_return(owner)

    def note_return(self, owner: Any) -> None:
        self.seen = attributes_of(owner)

    def note_entry(self, owner: Any, words: set[str]) -> None:
        """Notes what the script has assigned since the last call.

        `words` are those of the kernel's file. A new attribute that it never names is ignored.
        """
        for path, value in attributes_of(owner).items():
            if path in self.seen and repr(value) == repr(self.seen[path]):
                continue
            if not isinstance(value, Opaque):
                if path in self.seen or path.rpartition(".")[2] in words:
                    self.assigned[path] = value
            elif path in self.seen:
                raise ValueError(
                    f"the script makes `{path}` of a {type(owner).__name__} {value.description} after building it, "
                    "so its constructor cannot build it again"
                )

    def copied(self) -> "RecordedInstance":
        other = copy.copy(self)
        other.assigned = dict(self.assigned)
        return other

    def settings(self, owner: Any) -> dict[str, Any]:
        """As `modules.instantiate` takes them."""
        settings: dict[str, Any] = {"attributes": dict(self.assigned)}
        if self.built_in != torch.float32:
            settings["built_in"] = self.built_in
        if isinstance(owner, torch.nn.Module):
            settings["training"] = owner.training
            for path, part in owner.named_modules():
                if part.training != owner.training:
                    settings["attributes"][f"{path}.training"] = part.training
            settings |= self.dtypes(owner)
        return {key: value for key, value in settings.items() if value != {}}

    def dtypes(self, module: torch.nn.Module) -> dict[str, Any]:
        now = {name: weight.dtype for name, weight in self.own_weights(module).items()}
        built = {name: self.initial[name].dtype if self.initial else torch.float32 for name in now}
        common = commonest_float(now.values())
        if common is None or common == commonest_float(built.values()):
            return {"dtypes": {name: dtype for name, dtype in now.items() if dtype != built[name]}}
        cast = {name: common if dtype.is_floating_point else dtype for name, dtype in built.items()}
        return {
            "dtype": common,
            "dtypes": {name: dtype for name, dtype in now.items() if dtype != cast[name]},
        }

    def own_weights(self, owner: Any) -> dict[str, torch.Tensor]:
        """Without those that a subclass has added, or that are made during a call."""
        return {
            name: one
            for name, one in state_of(owner).items()
            if self.initial is None or name in self.initial
        }

    def loaded_weights(self, owner: Any) -> dict[str, torch.Tensor]:
        """Those that are no longer as the constructor made them."""
        weights = self.own_weights(owner).items()
        return {
            name: one
            for name, one in weights
            if not (self.initial and is_as_built(one, self.initial[name]))
        }


def commonest_float(dtypes: Iterable[torch.dtype]) -> torch.dtype | None:
    counts = Counter(dtype for dtype in dtypes if dtype.is_floating_point and dtype.itemsize > 1)
    return counts.most_common(1)[0][0] if counts else None


def probe_of(weight: torch.Tensor) -> torch.Tensor | None:
    if weight.is_meta:
        return None
    return (
        weight.detach().flatten()[:: weight.numel() // MAX_PROBED_ELEMENTS | 1].to("cpu", copy=True)
    )


def is_as_built(weight: torch.Tensor, initial: InitialWeight) -> bool:
    probe = probe_of(weight)
    if probe is None or initial.probe is None or weight.stride() != initial.strides:
        return False
    return have_same_bits(probe, initial.probe.to(weight.dtype))


def attributes_of(owner: Any) -> dict[str, Any]:
    """By their paths, those of its submodules too."""
    parts = owner.named_modules() if isinstance(owner, torch.nn.Module) else [("", owner)]
    found: dict[str, Any] = {}
    for path, part in parts:
        fields = vars(part)
        members = {name: value for name, value in fields.items() if name not in MODULE_INTERNALS}
        for table in ("_parameters", "_buffers", "_modules"):
            members |= fields.get(table, {})
        found |= {
            f"{path}.{name}".removeprefix("."): summary_of(value) for name, value in members.items()
        }
    return found


def summary_of(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return Opaque(f"a tensor of shape {list(value.shape)}")
    if is_plain(value):
        return copy.deepcopy(value)
    return Opaque(f"a `{getattr(value, '__name__', type(value).__name__)}`")
