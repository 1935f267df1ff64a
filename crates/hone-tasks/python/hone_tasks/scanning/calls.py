"""The tree of a script's calls."""

from collections.abc import Iterator
from dataclasses import dataclass, field


@dataclass(eq=False)
class Site:
    """A module class, an optimizer class or a function. It is `Site` in `scan/profile.rs`."""

    name: str
    file: str
    is_module: bool
    # Why it cannot be a task.
    obstacle: str | None = None
    is_torch_layer: bool = False


@dataclass(eq=False)
class Node:
    """The calls of one site from one chain of callers. Only `bytes` includes its children's."""

    site: Site | None
    children: dict[Site, "Node"] = field(default_factory=dict)
    calls: int = 0
    # Each call's time on the host, without the time that it took to watch it.
    host_seconds: list[float] = field(default_factory=list)
    # Of its arguments, weights and results.
    bytes: int = 0
    operators: int = 0
    flops: float = 0
    forward_seconds: float = 0
    backward_seconds: float = 0

    def subtree(self) -> Iterator["Node"]:
        yield self
        for child in self.children.values():
            yield from child.subtree()


@dataclass
class Switch:
    """A call has begun or ended, and from here on the work is `node`'s."""

    node: Node
    # The number that autograd will give to its next node.
    sequence: int
