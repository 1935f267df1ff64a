"""Swaps the regions into a running program, and out again."""

import json
import sys
from collections.abc import Iterable
from typing import Any

from ._region import HERE, Region
from ._watching import Watcher


def apply(model: Any = None, only: Iterable[str] | None = None) -> "Applied":
    """Sends each call that was verified to its fast kernel. Any other runs your own code.

    With a `model`, only its own instances of a module class are swapped. With none, all are, and so
    is code that has yet to be imported. `only` names the regions to swap.
    """
    specs = json.loads((HERE / "regions.json").read_text(encoding="utf-8"))
    if isinstance(only, str):
        raise TypeError(f"`only` is a list of names, such as [{only!r}]")
    if model is not None and not hasattr(model, "modules"):
        raise TypeError(f"`model` must be a torch.nn.Module, not a {type(model).__name__}")
    names = [spec["name"] for spec in specs]
    wanted = names if only is None else list(only)
    for name in wanted:
        if name not in names:
            raise ValueError(f"there is no region `{name}`; there are {', '.join(names)}")
    return Applied([Region(spec, model) for spec in specs if spec["name"] in wanted])


class Applied:
    """What one call of `apply` has done. As a context manager, it undoes that at the end."""

    def __init__(self, regions: list[Region]) -> None:
        self._regions = regions
        self._watcher = Watcher(regions)
        self._watcher.start()
        forget_compiled_code()

    def counts(self) -> dict[str, dict[str, int]]:
        """The calls that Python made. Compiled code counts when it is traced, and not when it runs."""
        return {one.name: {"fast": one.fast, "fallback": one.fallback} for one in self._regions}

    def reasons(self) -> dict[str, str]:
        """For each region that has fallen back or is not swapped in, the latest reason."""
        return {one.name: one.reason for one in self._regions if one.reason}

    def undo(self) -> None:
        self._watcher.stop()
        for region in reversed(self._regions):
            region.undo()
        forget_compiled_code()

    def __enter__(self) -> "Applied":  # noqa: PYI034
        return self

    def __exit__(self, *_: object) -> None:
        self.undo()


def forget_compiled_code() -> None:
    """torch.compile does not always notice that a function which it has inlined was replaced."""
    if dynamo := sys.modules.get("torch._dynamo"):
        dynamo.reset_code_caches()
