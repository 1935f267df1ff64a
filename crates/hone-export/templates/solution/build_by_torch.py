"""Builds a CUDA kernel as an extension of torch's."""

import shlex
from pathlib import Path

from torch.utils import cpp_extension

# torch defines these, and the kernel was judged without them.
HALF_MACROS = ("HALF_OPERATORS", "HALF_CONVERSIONS", "BFLOAT16_CONVERSIONS", "HALF2_OPERATORS")


def build(folder: Path, command: list[str]) -> Path:
    _, unit, *flags = command
    compiling = [f"-U__CUDA_NO_{macro}__" for macro in HALF_MACROS]
    linking = []
    for flag in flags:
        if flag.startswith(("-l", "-L")):
            linking.append(flag)
        elif flag.startswith("-Xlinker="):
            linking.append(flag.replace("-Xlinker=", "-Wl,"))
        elif flag.startswith("-I"):
            compiling.append(f"-I{folder / flag[2:]}")
        elif flag != "-shared":
            compiling.append(flag)
    built = folder / ".build"
    built.mkdir()
    cpp_extension.load(
        folder.name,
        [str(folder / unit)],
        extra_cuda_cflags=[shlex.quote(flag) for flag in compiling],
        extra_ldflags=[shlex.quote(flag) for flag in linking],
        build_directory=str(built),
        is_python_module=False,
    )
    return built / f"{folder.name}.so"
