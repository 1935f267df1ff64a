"""Keeps a copy of one of the program's files out of the program's registries.

timm's `convnext.py` decorates its models with `@register_model`. If a kernel's copy did so too,
`timm.create_model` would then build the kernel's classes, for sizes that were never verified.
"""

import ast
from collections.abc import Callable

# What a kernel registers with these is its own, such as a custom op's backward.
KERNELS_LIBRARIES = ("torch", "triton")

# Whether an import, given its module's name and its level, is of the program's own modules.
IsShared = Callable[[str, int], bool]


def without_registrations(module: ast.Module, is_shared: IsShared) -> ast.Module:
    """Drops each top-level call and decorator that registers something with a shared module."""
    shared = set()
    for statement in module.body:
        if isinstance(statement, ast.Import | ast.ImportFrom):
            shared |= names_from_shared(statement, is_shared)

    def registers(expression: ast.expr) -> bool:
        callee = expression.func if isinstance(expression, ast.Call) else expression
        path = ast.unparse(callee)
        return path.partition(".")[0] in shared and "register" in path.lower()

    body = [it for it in module.body if not (isinstance(it, ast.Expr) and registers(it.value))]
    for statement in body:
        if isinstance(statement, ast.FunctionDef | ast.ClassDef):
            statement.decorator_list = [it for it in statement.decorator_list if not registers(it)]
    return ast.Module(body, module.type_ignores)


def names_from_shared(statement: ast.Import | ast.ImportFrom, is_shared: IsShared) -> set[str]:
    names = set()
    for alias in statement.names:
        source, level = alias.name, 0
        if isinstance(statement, ast.ImportFrom):
            source, level = statement.module or "", statement.level
        is_kernels = not level and source.partition(".")[0] in KERNELS_LIBRARIES
        if not is_kernels and is_shared(source, level):
            names.add(alias.asname or alias.name.partition(".")[0])
    return names
