"""Lets FlashInfer load libraries that it has built in another worker.

Its own cache is a ninja folder, and ninja builds again whatever has moved. But it loads without
building from the folder that the package `flashinfer_jit_cache` names, so we stand in for that.
"""

import importlib.metadata
import importlib.util
import shutil
import sys
import types
from importlib.machinery import ModuleSpec
from pathlib import Path

FOLDER = "flashinfer_prebuilt"
PACKAGE = "flashinfer_jit_cache"
# Within a home: its version, the architectures, and then a folder for each library.
BUILT = ".cache/flashinfer/*/*/cached_ops/*/*.so"


def offer(home: Path) -> None:
    """To be called before FlashInfer is imported. The real package is left alone."""
    if not importlib.util.find_spec("flashinfer") or importlib.util.find_spec(PACKAGE):
        return
    try:
        version = importlib.metadata.version("flashinfer-python")
    except importlib.metadata.PackageNotFoundError:
        return
    package = types.ModuleType(PACKAGE)
    package.__spec__ = ModuleSpec(PACKAGE, None)
    vars(package).update(__version__=version, get_jit_cache_dir=lambda: str(home / FOLDER))
    sys.modules[PACKAGE] = package


def gather(home: Path) -> None:
    """Copies the libraries that this worker has built into `FOLDER`."""
    for library in home.glob(BUILT):
        copy = home / FOLDER / library.parent.name / library.name
        if not copy.exists():
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(library, copy)
