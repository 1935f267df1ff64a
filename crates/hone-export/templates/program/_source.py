"""Whether the program's code is still what its kernel was verified against."""

import ast
from pathlib import Path

Definitions = dict[str, list[ast.AST]]


def is_unchanged(entry: str, file: Path, verified: Path) -> bool:
    """Compares `entry` and all that it uses in its file. Comments and layout do not count."""
    try:
        now = file.read_bytes()
        then = verified.read_bytes()
        return now == then or needed_by(entry, now) == needed_by(entry, then)
    except (OSError, SyntaxError, ValueError):
        return False


def has_same_code(file: Path, verified: Path) -> bool:
    try:
        return ast.dump(ast.parse(file.read_bytes())) == ast.dump(ast.parse(verified.read_bytes()))
    except (OSError, SyntaxError, ValueError):
        return False


def needed_by(entry: str, source: bytes) -> dict[str, list[str]]:
    definitions: Definitions = {}
    for statement in ast.parse(source).body:
        if not ast.unparse(getattr(statement, "test", ast.Pass())).startswith("__name__ =="):
            add_definitions(statement, statement, definitions)
    needed: dict[str, list[str]] = {}
    pending = [entry, "*"]
    while pending:
        name = pending.pop()
        if name in needed or name not in definitions:
            continue
        needed[name] = [ast.dump(node) for node in definitions[name]]
        for node in definitions[name]:
            pending += globals_in(node)
    return needed


def add_definitions(node: ast.AST, statement: ast.stmt, definitions: Definitions) -> None:
    """Notes the top-level `statement` under each name that `node`, a part of it, binds."""
    if isinstance(node, ast.Import | ast.ImportFrom):
        # Name by name, so that importing one more changes nothing.
        for alias in node.names:
            name = (alias.asname or alias.name).partition(".")[0]
            origin = f"{getattr(node, 'level', 0)} {getattr(node, 'module', '')}"
            imported = alias.name if alias.asname else name
            known = definitions.setdefault(name, [])
            if not any(getattr(it, "value", None) == (origin, imported) for it in known):
                known.append(ast.Constant((origin, imported)))  # type: ignore[arg-type]
    elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        definitions.setdefault(node.name, []).append(statement)
    elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        definitions.setdefault(node.id, []).append(statement)
    elif changed := object_changed_by(node, definitions):
        definitions.setdefault(changed, []).append(statement)
    else:
        for child in ast.iter_child_nodes(node):
            add_definitions(child, statement, definitions)


def object_changed_by(node: ast.AST, definitions: Definitions) -> str | None:
    """The `table` of `table[0] = 1`, `table.size = 1` or `table.update(...)`."""
    is_call = isinstance(node, ast.Expr) and isinstance(node.value, ast.Call)
    if is_call:
        node = node.value.func  # type: ignore[attr-defined]
    if not isinstance(node, ast.Attribute | ast.Subscript):
        return None
    if not is_call and isinstance(node.ctx, ast.Load):
        return None
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    if not isinstance(node, ast.Name):
        return None
    # A script's calls into a library, such as `torch.manual_seed(0)`, are its work.
    is_imported = any(isinstance(it, ast.Constant) for it in definitions.get(node.id, []))
    return None if is_call and is_imported else node.id


def globals_in(node: ast.AST) -> set[str]:
    """The names in it, but for each function's own variables."""
    names = {node.id} if isinstance(node, ast.Name) else set()
    if isinstance(node, ast.FunctionDef):
        parameters = {one.arg for one in ast.walk(node.args) if isinstance(one, ast.arg)}
        assigned = {
            target.id
            for one in node.body
            if isinstance(one, ast.Assign)
            for target in one.targets
            if isinstance(target, ast.Name)
        }
        if any(isinstance(one, ast.Global) for one in ast.walk(node)):
            assigned = set()
        inside = set().union(*map(globals_in, node.body)) - parameters - assigned
        return inside.union(*map(globals_in, [node.args, *node.decorator_list]))
    return names.union(*map(globals_in, ast.iter_child_nodes(node)))
