"""Compiles the kernels as the package is built."""

import subprocess
from pathlib import Path

from setuptools import Distribution, setup  # type: ignore[import-untyped]
from setuptools.command.build_py import build_py  # type: ignore[import-untyped]


def scripts_in(folder: Path) -> list[Path]:
    """A program's package has one package inside it for each region."""
    return [*folder.glob("*/native/build.sh"), *folder.glob("*/*/native/build.sh")]


class Build(build_py):  # type: ignore[misc]
    def run(self) -> None:
        super().run()
        for script in scripts_in(Path(self.build_lib)):
            subprocess.run(["sh", script], check=True)


class ForThisPlatform(Distribution):  # type: ignore[misc]
    def has_ext_modules(self) -> bool:
        return bool(scripts_in(Path()))


setup(cmdclass={"build_py": Build}, distclass=ForThisPlatform)
