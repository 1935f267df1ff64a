"""Carrying a JIT's files from one worker's home to another's."""

import json
import tempfile
import unittest
from pathlib import Path

from hone_host.jit_caches import PACK, JitCaches


class JitCachesTest(unittest.TestCase):
    def home(self) -> tuple[Path, JitCaches]:
        folder = tempfile.TemporaryDirectory(prefix="a höme")
        self.addCleanup(folder.cleanup)
        (Path(folder.name) / "triton_cache_dir/key").mkdir(parents=True)
        return Path(folder.name), JitCaches(folder.name)

    def test_tritons_list_of_files_names_the_new_home(self) -> None:
        cubin, group = "triton_cache_dir/key/k.cubin", "triton_cache_dir/key/__grp__k.json"
        old, builder = self.home()
        (old / cubin).write_bytes(b"code")
        (old / group).write_text(json.dumps([str(old / cubin)]))
        self.assertTrue(builder.save())
        self.assertFalse(builder.save())

        new, user = self.home()
        user.restore([str(old / "missing"), str(old / cubin), str(old / PACK)])
        self.assertEqual(json.loads((new / group).read_text()), [str(new / cubin)])
        self.assertEqual((new / cubin).read_bytes(), b"code")
        self.assertFalse(user.save())

    def test_a_file_that_may_be_loaded_is_not_replaced(self) -> None:
        library = "triton_cache_dir/key/launcher.so"
        old, builder = self.home()
        new, user = self.home()
        (old / library).write_text("theirs")
        (new / library).write_text("ours")
        builder.save()
        user.restore([str(old / PACK)])
        self.assertEqual((new / library).read_text(), "ours")

    def test_flashinfers_libraries_arrive_where_it_looks_for_prebuilt_ones(self) -> None:
        old, builder = self.home()
        built = old / ".cache/flashinfer/0.6.6/90a/cached_ops/norm"
        built.mkdir(parents=True)
        (built / "norm.so").write_text("code")
        (built / "build.ninja").write_text(str(old))
        self.assertTrue(builder.save())

        new, user = self.home()
        user.restore([str(old / PACK)])
        carried = [path.relative_to(new) for path in new.rglob("*") if path.is_file()]
        self.assertEqual(carried, [Path("flashinfer_prebuilt/norm/norm.so")])
