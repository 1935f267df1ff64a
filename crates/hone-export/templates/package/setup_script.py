"""Compiles the kernels as the package is built."""

import subprocess
from pathlib import Path

from setuptools import Distribution, setup  # type: ignore[import-untyped]
from setuptools.command.build_py import build_py  # type: ignore[import-untyped]


class Build(build_py):  # type: ignore[misc]
    def run(self) -> None:
        super().run()
        for script in Path(self.build_lib).glob("*/native/build.sh"):
            subprocess.run(["sh", script], check=True)


class ForThisPlatform(Distribution):  # type: ignore[misc]
    def has_ext_modules(self) -> bool:
        return any(Path().glob("*/native/build.sh"))


setup(cmdclass={"build_py": Build}, distclass=ForThisPlatform)
