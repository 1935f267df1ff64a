"""Records a module that a function is passed as the few attributes that the function reads.

transformers passes each attention layer to `sdpa_attention_forward`, which reads two of its
attributes. The task then passes `SimpleNamespace(is_causal=True, num_key_value_groups=4, _lacks=())`,
and an export's guard compares the program's module with that. `_lacks` names the attributes that
the function looks for and the module does not have.

It is loaded before the script, so it must not import torch.
"""

import ast
import functools
import inspect
import sys
import textwrap
from types import CodeType, SimpleNamespace
from typing import Any

PLAIN = (type(None), bool, int, float, str)
# With these, a function can reach a parameter without naming it.
INDIRECT = {"locals", "vars", "eval", "exec"}


def as_read(code: CodeType, name: str, value: Any) -> Any:
    """The argument for the parameter `name`, or what stands for it."""
    if not isinstance(value, getattr(sys.modules.get("torch.nn"), "Module", ())):
        return value
    names = attributes_read(code, name)
    if names is None:
        return value
    found = {name: getattr(value, name) for name in names if hasattr(value, name)}
    if not all(type(attribute) in PLAIN for attribute in found.values()):
        return value
    return SimpleNamespace(**found, _lacks=tuple(name for name in names if name not in found))


def stands_for_a_module(value: Any) -> bool:
    return type(value) is SimpleNamespace and "_lacks" in vars(value)


@functools.cache
def attributes_read(code: CodeType, parameter: str) -> list[str] | None:
    """None if the function may do anything else with the parameter, such as pass it on."""
    if parameter not in inspect.getargs(code).args or INDIRECT & set(code.co_names):
        return None
    try:
        function = ast.parse(textwrap.dedent(inspect.getsource(code)))
    except (OSError, SyntaxError):
        return None
    names = set()
    for parent in ast.walk(function):
        for child in ast.iter_child_nodes(parent):
            if isinstance(child, ast.Name) and child.id == parameter:
                name = attribute_read_by(parent, child)
                if name is None or name.startswith("__"):
                    return None
                names.add(name)
    return sorted(names)


def attribute_read_by(parent: ast.AST, owner: ast.Name) -> str | None:
    match parent:
        case ast.Attribute(attr=name, ctx=ast.Load()):
            return name
        case ast.Call(
            func=ast.Name(id="getattr" | "hasattr"), args=[first, ast.Constant(str(name)), *_]
        ) if first is owner:
            return name
    return None
