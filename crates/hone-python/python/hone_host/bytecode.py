"""Bytecode for an environment that has none, as uv and many images leave it.

Workers cannot write any, so each would compile torch's sources again, for seconds. Only the fork
server, which runs no task's code, writes to the folder.
"""

import compileall
import contextlib
import importlib.util
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

# What torch.compile and Triton import only once they are used.
IMPORTED_LATE = ("torch/_dynamo", "torch/_functorch", "torch/_inductor", "triton", "networkx")


def located(path: str) -> Path | None:
    """A folder or a file within a package, which is not imported."""
    package, _, rest = path.partition("/")
    spec = importlib.util.find_spec(package)
    return Path(spec.origin).parent / rest if spec and spec.origin else None


@contextlib.contextmanager
def kept() -> Iterator[None]:
    """Keeps what is imported within, and reads from there ever after."""
    folder, sample = os.environ.get("HONE_BYTECODE"), located("torch/_inductor/compile_fx.py")
    if not folder or not sample or os.path.exists(importlib.util.cache_from_source(sample)):
        yield
        return
    sys.pycache_prefix, sys.dont_write_bytecode = folder, False
    yield
    # Otherwise it would fill with scratch folders' modules.
    sys.dont_write_bytecode = True


def compile_late_imports() -> None:
    if sys.pycache_prefix:
        for path in filter(None, map(located, IMPORTED_LATE)):
            compileall.compile_dir(path, quiet=2, rx=re.compile("/tests/"))
