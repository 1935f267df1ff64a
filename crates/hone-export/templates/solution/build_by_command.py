"""Builds a kernel by running its compiler."""

import os
import subprocess
from pathlib import Path


def build(folder: Path, command: list[str]) -> Path:
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
    if command[0] == "nvcc" and (toolkit / "bin/nvcc").exists():
        command = [str(toolkit / "bin/nvcc"), f"-L{toolkit / 'lib'}", *command[1:]]
    subprocess.run([*command, "-o", "kernel.so"], cwd=folder, check=True)
    return folder / "kernel.so"
