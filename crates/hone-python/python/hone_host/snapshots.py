"""Imports a kernel from its own copy of the editable files, laid over the user's packages."""

import ast
import importlib.abc
import importlib.machinery
import importlib.util
import json
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from .shared.autotune import autotuner_name, pin_autotuner


class Overlay(importlib.abc.MetaPathFinder):
    """Finds the snapshot's files first. Otherwise an installed, unedited copy would be imported."""

    def __init__(self, snapshot: Path, folders: list[Path]) -> None:
        self.snapshot = snapshot
        self.packages = {
            folder.name: folder for folder in folders if (folder / "__init__.py").is_file()
        }

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        top, *rest = name.split(".")
        own = self.snapshot.joinpath(top, *rest)
        homes = [own, self.packages[top].joinpath(*rest)] if top in self.packages else [own]
        if own.with_suffix(".py").is_file():
            return importlib.util.spec_from_file_location(name, own.with_suffix(".py"))
        for home in homes:
            if (home / "__init__.py").is_file():
                folders = [str(folder) for folder in homes]
                return importlib.util.spec_from_file_location(
                    name, home / "__init__.py", submodule_search_locations=folders
                )
        return None


class Snapshot:
    """A Python program's files, unpacked, since Triton reads a kernel's source from disk."""

    current: "Snapshot | None" = None

    def __init__(self, bundle_path: str) -> None:
        bundle = json.loads(Path(bundle_path).read_text(encoding="utf-8"))
        self.folder = Path(tempfile.mkdtemp(prefix="files-"))
        self.main: str = bundle["main"]
        self.overlay = Overlay(self.folder, [Path(folder) for folder in bundle["include"]])
        self.search_path = [str(self.folder), *bundle["include"]]
        self.modules: dict[str, ModuleType] = {}
        self.autotuners: list[Any] = []
        self.pins: dict[str, int] = {}
        for path, text in bundle["files"].items():
            (self.folder / path).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / path).write_text(text, encoding="utf-8")

    @classmethod
    def adopt_autotuners(cls) -> None:
        """From now on, each `triton.autotune` belongs to the snapshot whose code makes it."""
        if importlib.util.find_spec("triton") is None:
            return
        kind = importlib.import_module("triton.runtime.autotuner").Autotuner
        make = kind.__init__

        def made(tuner: Any, *args: Any, **kwargs: Any) -> None:
            make(tuner, *args, **kwargs)
            if cls.current is not None:
                cls.current.autotuners.append(tuner)
                pin_autotuner(tuner, cls.current.pins)

        kind.__init__ = made

    def pin(self, pins: dict[str, int]) -> None:
        self.pins = pins
        for tuner in self.autotuners:
            pin_autotuner(tuner, pins)

    def chosen(self) -> dict[str, int]:
        """What the autotuners have chosen, in the form that `pin` takes."""
        return {
            f"{autotuner_name(tuner)} {key!r}": tuner.configs.index(config)
            for tuner in self.autotuners
            for key, config in tuner.cache.items()
            if config in tuner.configs
        }

    def activate(self) -> None:
        """Swaps its modules into `sys.modules`. A worker may hold several versions of them."""
        if Snapshot.current is self:
            return
        if Snapshot.current is not None:
            Snapshot.current._deactivate()
        sys.modules.update(self.modules)
        sys.meta_path.insert(0, self.overlay)
        sys.path[:0] = self.search_path
        Snapshot.current = self

    def _deactivate(self) -> None:
        top_level = {*self.overlay.packages, *(path.stem for path in self.folder.iterdir())}
        names = [name for name in sys.modules if name.partition(".")[0] in top_level]
        self.modules = {name: sys.modules.pop(name) for name in names}
        sys.meta_path.remove(self.overlay)
        sys.path[:] = [entry for entry in sys.path if entry not in self.search_path]

    def module(self, path: str | None = None) -> ModuleType:
        self.activate()
        path = path or self.main
        name = path.removesuffix(".py").replace("/", ".").removesuffix(".__init__")
        loaded = sys.modules.get(name)
        # A kernel called `code.py` or `select.py` must not be mistaken for Python's own module.
        if loaded is not None and loaded.__dict__.get("__file__") != str(self.folder / path):
            renamed = f"{name.replace('.', '_')}_of_hone.py"
            (self.folder / renamed).write_bytes((self.folder / path).read_bytes())
            return self.module(renamed)
        return importlib.import_module(name)

    def symbol(self, name: str, path: str | None = None) -> Any:
        module = self.module(path)
        if not hasattr(module, name):
            raise AttributeError(
                f"{path or self.main} defines no `{name}`; name the entry with `# hone: entry = NAME`"
            )
        return getattr(module, name)


def syntax_of(bundle_path: str) -> Any:
    """A value that two programs share if they differ only in comments, layout or the main name."""
    bundle = json.loads(Path(bundle_path).read_text(encoding="utf-8"))
    try:
        trees = {
            path: ast.dump(ast.parse(text)) if path.endswith(".py") else text
            for path, text in bundle["files"].items()
        }
    except (SyntaxError, ValueError, RecursionError):
        return None
    return [trees.pop(bundle["main"]), trees]
