"""The code that Inductor has generated for a call, without its checks and its boilerplate."""

import ast
import importlib
import re
from collections.abc import Callable
from typing import Any, TypedDict

# Statements that only check arguments, free buffers or choose the stream.
BOOKKEEPING = re.compile(
    r"del |assert|args\.clear|torch\.cuda\.set_device|\w+ = (get_raw_stream|copy_\w*misaligned)\("
)
STREAM_ARGUMENT = re.compile(r", stream=\w+")
LAUNCH_SETTING = re.compile(r"^\s*((?:size_hints|num_stages|num_warps)=.*?),?\s*$", re.MULTILINE)


class GeneratedCode(TypedDict):
    """`GeneratedCode` in `hone-judge`'s `worker/protocol.rs`."""

    steps: list[str]
    kernels: dict[str, str]


def generated_code(call: Callable[[], object]) -> GeneratedCode:
    """A worker holds code for each of its workloads, so a call is made to see which it runs."""
    graph = importlib.import_module("torch._inductor.output_code").CompiledFxGraph
    run = graph.__call__
    sources = []

    def watched(self: Any, *args: Any, **kwargs: Any) -> Any:
        sources.append(self.source_code)
        return run(self, *args, **kwargs)

    graph.__call__ = watched
    try:
        call()
    finally:
        graph.__call__ = run
    return trimmed(list(dict.fromkeys(sources)))


def trimmed(sources: list[str]) -> GeneratedCode:
    code: GeneratedCode = {"steps": [], "kernels": {}}
    for source in sources:
        for node in ast.walk(ast.parse(source)):
            match node:
                case ast.FunctionDef(name=name) if re.fullmatch(r"call|partition_\d+", name):
                    code["steps"] += steps(node.body)
                case ast.Assign(
                    targets=[ast.Name(id=name)],
                    value=ast.Call(
                        func=ast.Attribute(value=ast.Name(id="async_compile")),
                        args=[*_, ast.Constant(value=str(text))],
                    ),
                ):
                    code["kernels"].setdefault(name, kernel_body(text))
    return code


def steps(body: list[ast.stmt]) -> list[str]:
    lines = []
    for statement in body:
        if isinstance(statement, ast.With):
            lines += steps(statement.body)
        elif not BOOKKEEPING.match(line := ast.unparse(statement)):
            lines.append(STREAM_ARGUMENT.sub("", line))
    return lines


def kernel_body(source: str) -> str:
    """A Triton kernel's functions, after a comment with its launch settings. C++ is kept whole."""
    _, decorator, functions = source.partition("@triton.jit\n")
    if not decorator:
        functions = source
    lines = []
    if settings := LAUNCH_SETTING.findall(source):
        lines.append(f"# {', '.join(settings)}")
    is_in_decorator = False
    for line in functions.splitlines():
        # Helper functions may come before the kernel and its decorator.
        if line.startswith(("@", "def ")):
            is_in_decorator = line.startswith("@")
        if (
            line.strip()
            and not is_in_decorator
            and not line.lstrip().startswith(("# ", "#include"))
        ):
            lines.append(line.rstrip())
    return "\n".join(lines)
