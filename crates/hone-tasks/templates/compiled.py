import functools as _functools
import typing as _typing

import torch as _torch


def _compiled(function: _typing.Any) -> _typing.Any:
    """Where torch.compile finds nothing that it can compile, it runs eagerly and says nothing."""
    compiled = _torch.compile(function, dynamic=False)

    @_functools.wraps(function)
    def call(*args: _typing.Any, **kwargs: _typing.Any) -> _typing.Any:
        result = compiled(*args, **kwargs)
        if not _torch._dynamo.utils.counters["stats"]["unique_graphs"]:
            raise RuntimeError("torch.compile compiled nothing of it")
        return result

    return call
