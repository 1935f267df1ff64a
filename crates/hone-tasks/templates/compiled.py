import functools as _functools
import importlib as _importlib
import typing as _typing

import torch as _torch


def _inductor_options(autotunes: bool, uses_pdl: bool) -> dict[str, _typing.Any]:
    inductor = _importlib.import_module("torch._inductor")
    options = {}
    if autotunes:
        # The judge captures the calls in a CUDA graph of its own, which cannot hold another.
        options.update(inductor.list_mode_options("max-autotune-no-cudagraphs"))
    if uses_pdl:
        if "triton.enable_pdl" not in inductor.list_options():
            raise NotImplementedError(f"Inductor has no PDL in torch {_torch.__version__}")
        if _torch.cuda.get_device_capability() < (9, 0):
            raise NotImplementedError("this GPU has no PDL")
        options["triton.enable_pdl"] = True
    return options


def _compiled(function: _typing.Any, autotunes: bool, uses_pdl: bool) -> _typing.Any:
    """Where torch.compile finds nothing that it can compile, it runs eagerly and says nothing."""
    options = _inductor_options(autotunes, uses_pdl)
    compiled = _torch.compile(function, dynamic=False, options=options)

    @_functools.wraps(function)
    def call(*args: _typing.Any, **kwargs: _typing.Any) -> _typing.Any:
        result = compiled(*args, **kwargs)
        if not _torch._dynamo.utils.counters["stats"]["unique_graphs"]:
            raise RuntimeError("torch.compile compiled nothing of it")
        return result

    return call
