"""Carrying what Triton, Inductor and FlashInfer have built from one worker to another, as a zip file.

The judge server decides who gets which pack, in `hone-judge`'s `worker/jit_builds.rs`. It never
looks inside one, so a pack is only ever opened in a sandbox.
"""

import contextlib
import json
import os
import zipfile
from pathlib import Path

from . import flashinfer_builds

CACHES = ("TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TORCH_EXTENSIONS_DIR")
# ninja builds again whatever has moved, so an extension gains nothing from being carried.
CARRIED = ("triton_cache_dir", "torchinductor_cache_dir", flashinfer_builds.FOLDER)
PACK = "builds.zip"
MAX_BYTES = 1 << 30
# Triton lists each kernel's files by their absolute paths, in a file whose name starts so.
GROUP_PREFIX = "__grp__"
ANY_HOME = b"$HOME"


def keep_in(home: str) -> None:
    for cache in CACHES:
        os.environ[cache] = os.path.join(home, cache.lower())
    flashinfer_builds.offer(Path(home))


class JitCaches:
    def __init__(self, home: str) -> None:
        self.home = Path(home)
        self.home_in_json = json.dumps(home)[1:-1].encode()
        # The files that are in some pack already.
        self.packed: set[str] = set()

    def restore(self, packs: list[str]) -> None:
        """Adds the packs' files to the caches. What cannot be read is simply built again."""
        for path in packs:
            with contextlib.suppress(Exception), zipfile.ZipFile(path) as pack:
                for name in pack.namelist():
                    self._restore_file(pack, name)

    def save(self) -> bool:
        """Writes the files that are new into `PACK`. Returns whether it did."""
        with contextlib.suppress(OSError, ValueError):
            flashinfer_builds.gather(self.home)
            names = self._new_files()
            self.packed.update(names)
            if names and sum((self.home / name).stat().st_size for name in names) <= MAX_BYTES:
                self._write_pack(names)
                return True
        return False

    def _restore_file(self, pack: zipfile.ZipFile, name: str) -> None:
        path = self.home / name
        # A library that is loaded must not be written over.
        if name not in self.packed and not path.exists():
            content = pack.read(name)
            if path.name.startswith(GROUP_PREFIX):
                content = content.replace(ANY_HOME, self.home_in_json)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        self.packed.add(name)

    def _new_files(self) -> list[str]:
        names = []
        for cache in CARRIED:
            for folder, _, files in os.walk(self.home / cache):
                within = os.path.relpath(folder, self.home)
                names += [f"{within}/{file}" for file in files if not file.endswith(".lock")]
        return [name for name in names if name not in self.packed]

    def _write_pack(self, names: list[str]) -> None:
        with zipfile.ZipFile(self.home / PACK, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as pack:
            for name in names:
                path = self.home / name
                content = path.read_bytes()
                if path.name.startswith(GROUP_PREFIX):
                    content = content.replace(self.home_in_json, ANY_HOME)
                pack.writestr(name, content)
