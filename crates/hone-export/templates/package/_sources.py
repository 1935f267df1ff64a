"""Imports a kernel's files under private names, so that they do not disturb the user's modules.

A file from inside a package normally gets the rest of that package from the installed copy. If that
is not the code that was judged, the whole package is imported again from the files shipped here.
"""

import ast
import builtins
import filecmp
import functools
import importlib
import importlib.abc
import importlib.machinery
import importlib.util
import io
import pickle
import sys
from collections.abc import Collection, Sequence
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from ._registrations import IsShared, without_registrations

HERE = Path(__file__).parent
# Copies of what the kernels import from the task's own packages and `include` folders.
SHIPPED = HERE / "imported"


def folders_of(package: str) -> list[Path]:
    spec = importlib.util.find_spec(package)
    return [Path(folder) for folder in spec.submodule_search_locations or ()] if spec else []


def is_installed_as_shipped(package: str, own: Path) -> bool:
    """Those of its files that the kernel has its `own` copies of may differ."""
    files = (path.relative_to(SHIPPED) for path in (SHIPPED / package).rglob("*.py"))
    paths = [str(path.relative_to(package)) for path in files if not (own / path).exists()]
    installed = folders_of(package)
    return bool(installed) and filecmp.cmpfiles(SHIPPED / package, installed[0], paths)[0] == paths


class Sources(importlib.abc.MetaPathFinder):
    """The files in `folder`. `edited` names the packages where more than the main file changed."""

    def __init__(self, folder: Path, edited: Collection[str] = ()) -> None:
        self.folder = folder
        self.prefix = f"_{HERE.name}_{folder.name}"
        self.homes = [folder, SHIPPED]
        # Last, so that they serve only where nothing is installed.
        if SHIPPED.is_dir() and str(SHIPPED) not in sys.path:
            sys.path.append(str(SHIPPED))
        shipped = [
            path.name for path in SHIPPED.glob("*/") if path.is_dir() and path.name != "__pycache__"
        ]
        self.private = {path.stem for home in self.homes for path in home.glob("*.py")} | set(
            edited
        )
        self.private |= {
            package for package in shipped if not is_installed_as_shipped(package, folder)
        }
        self.private |= {
            path.parent.name for path in folder.glob("*/*.py") if not folders_of(path.parent.name)
        }
        self.builtins = {**vars(builtins), "__import__": self.import_}
        # By their usual names, the files that were imported apart from their packages.
        self.apart: dict[str, ModuleType] = {}
        sys.meta_path.insert(0, self)

    def module(self, file: str) -> ModuleType:
        name = file.removesuffix(".py").replace("/", ".").removesuffix(".__init__")
        package = name.partition(".")[0]
        if file.endswith("/__init__.py"):
            self.private.add(package)
        if package in self.private:
            return importlib.import_module(f"{self.prefix}.{name}")
        if name not in self.apart:
            # The package comes first, since its `__init__` may import the installed copy of `file`.
            importlib.import_module(name.rpartition(".")[0])
            spec: Any = self.spec_of(name + self.prefix, self.folder / file)
            self.apart[name] = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(self.apart[name])
        return self.apart[name]

    def import_(
        self,
        name: str,
        globals: Any = None,
        locals: Any = None,
        fromlist: Sequence[str] = (),
        level: int = 0,
    ) -> ModuleType:
        """The `__import__` of our files, also for an import inside a function."""
        package = name.partition(".")[0]
        if level or package not in self.private:
            return builtins.__import__(name, globals, locals, fromlist, level)
        module = builtins.__import__(f"{self.prefix}.{name}", globals, locals, fromlist)
        return module if fromlist else sys.modules[f"{self.prefix}.{package}"]

    def find_spec(
        self, name: str, path: Any, target: Any = None
    ) -> importlib.machinery.ModuleSpec | None:
        prefix, *parts = name.split(".")
        if prefix != self.prefix:
            return None
        if not parts:
            return importlib.machinery.ModuleSpec(name, None, is_package=True)
        homes = [home.joinpath(*parts) for home in self.homes]
        homes += [folder.joinpath(*parts[1:]) for folder in folders_of(parts[0])]
        for home in homes:
            if (home / "__init__.py").is_file():
                return self.spec_of(name, home / "__init__.py", homes)
            if home.with_suffix(".py").is_file():
                return self.spec_of(name, home.with_suffix(".py"))
        if not any(home.is_dir() for home in homes):
            return None
        spec = importlib.machinery.ModuleSpec(name, None, is_package=True)
        spec.submodule_search_locations = [str(home) for home in homes]
        return spec

    def spec_of(
        self, name: str, file: Path, homes: Sequence[Path] = ()
    ) -> importlib.machinery.ModuleSpec | None:
        loader = Loader(name, str(file))
        loader.builtins = self.builtins
        # The program's own file has registered what this one would. A later import replaces ours.
        if name.removeprefix(f"{self.prefix}.").removesuffix(self.prefix) in sys.modules:
            is_apart = not name.startswith(f"{self.prefix}.")
            loader.is_shared = functools.partial(self.is_shared, is_apart)
        folders = [str(home) for home in homes] or None
        return importlib.util.spec_from_file_location(
            name, file, loader=loader, submodule_search_locations=folders
        )

    def is_shared(self, is_apart: bool, module: str, level: int) -> bool:
        """Whether an import in one of our files gives the program's module, and not our copy."""
        return is_apart if level else module.partition(".")[0] not in self.private

    def unpickle(self, data: bytes) -> Any:
        """Its classes are our files', and not the user's copies of them."""
        return Unpickler(io.BytesIO(data), self).load()

    def own_name(self, module: str) -> str:
        if module.partition(".")[0] in self.private:
            return f"{self.prefix}.{module}"
        return self.apart[module].__name__ if module in self.apart else module

    def adopted(self, value: Any) -> Any:
        """An enum's member, say, from the user's copy of a file would equal none of ours."""
        if value is None or isinstance(value, bool | float) or type(value) in (int, str):
            return value
        module = type(value).__module__
        return value if self.own_name(module) == module else self.unpickle(pickle.dumps(value))


class Loader(importlib.machinery.SourceFileLoader):
    builtins: dict[str, Any]
    is_shared: IsShared | None = None

    def get_code(self, fullname: str) -> CodeType | None:
        source = self.get_data(self.path)
        if self.is_shared is None or b"register" not in source.lower():
            return super().get_code(fullname)
        module = without_registrations(ast.parse(source, self.path), self.is_shared)
        return compile(module, self.path, "exec", dont_inherit=True)

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = self.builtins
        super().exec_module(module)


class Unpickler(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, sources: Sources) -> None:
        super().__init__(file)
        self.sources = sources

    def find_class(self, module: str, name: str) -> Any:
        return super().find_class(self.sources.own_name(module), name)
