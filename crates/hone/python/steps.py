"""Counts, times and samples the steps of the user's script, for `hone compare PACKAGE -- COMMAND`.

A step is an outermost call of a module, of a compiled function, of a backward pass or of a CUDA
graph. This file is loaded as `sitecustomize`, before the script, so it must not import torch.
"""

import atexit
import functools
import hashlib
import importlib
import importlib.util
import json
import os
import random
import sys
import time
import traceback
import types
import weakref
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

VARIABLE = "HONE_COMPARE"
# These steps are all sampled. After them, only a power of two is, or a step with new shapes.
FIRST_STEPS = 16
# Training amplifies rounding errors, so two right runs soon drift apart.
MAX_BACKWARD_PASSES = 3
MAX_SAMPLED_STEPS = 128
MAX_TENSORS = 8
VALUES_PER_TENSOR = 1024
# From the coarsest to the finest.
PRECISIONS = ("bfloat16", "float16", "float32", "float64")


def tensors_in(value: Any) -> Iterator[Any]:
    torch = sys.modules["torch"]
    if isinstance(value, torch.Tensor):
        if value.layout == torch.strided and not value.is_meta and not value.is_nested:
            yield value
    elif isinstance(value, Mapping):
        yield from tensors_in(list(value.values()))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from tensors_in(item)
    elif hasattr(type(value), "__dataclass_fields__"):
        yield from tensors_in([getattr(value, name, None) for name in value.__dataclass_fields__])


def sample(tensor: Any, count: int = VALUES_PER_TENSOR) -> list[int]:
    """Values from the same places in every run, as the bits of doubles, since JSON has no NaN."""
    torch = sys.modules["torch"]
    tensor = tensor.detach()
    flat = (torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor).flatten()
    if len(flat) > count:
        flat = flat[random.Random(0).sample(range(len(flat)), count)]
    return list(flat.cpu().double().view(torch.int64).tolist())


def is_real_valued(tensor: Any) -> bool:
    return bool(tensor.is_floating_point() or tensor.is_complex())


class Sampler:
    """Keeps a little of what the steps return."""

    def __init__(self) -> None:
        self.outputs: list[dict[str, Any]] = []
        self.shapes: set[str] = set()
        self.dtypes: set[str] = set()
        self.models: list[weakref.ref[Any]] = []
        self.integers = hashlib.sha256()
        self.backward_passes = 0

    def before(self, step: int, kind: str, args: Any) -> str | None:
        """A digest of all integer inputs so far, such as tokens, if the step is to be sampled."""
        if len(self.outputs) >= MAX_SAMPLED_STEPS or self.backward_passes >= MAX_BACKWARD_PASSES:
            return None
        torch = sys.modules["torch"]
        inputs = list(tensors_in(args))
        # A cache remembers the tokens of steps that are not sampled.
        integers = [sample(tensor) for tensor in inputs if not is_real_valued(tensor)]
        self.integers.update(str(integers).encode())
        shapes = str([tensor.shape for tensor in inputs])
        is_new = shapes not in self.shapes or kind == "backward"
        self.shapes.add(shapes)
        if not (step < FIRST_STEPS or step.bit_count() == 1 or is_new):
            return None
        self.dtypes.update(str(tensor.dtype) for tensor in inputs)
        if torch.is_autocast_enabled():
            self.dtypes.add(str(torch.get_autocast_dtype("cuda")))
        if torch.is_autocast_enabled("cpu"):
            self.dtypes.add(str(torch.get_autocast_dtype("cpu")))
        if torch.get_float32_matmul_precision() != "highest":
            # TF32 keeps as many bits as float16.
            self.dtypes.add("torch.float16")
        return self.integers.hexdigest()

    def note_model(self, model: Any) -> None:
        if not any(known() is model for known in self.models):
            self.models.append(weakref.ref(model))
            self.dtypes.update(str(weight.dtype) for weight in model.parameters())

    def after(self, step: int, inputs: str, result: Any) -> None:
        found = list(tensors_in(result))
        # A near tie can flip an index, so indices count only where a step returns nothing else.
        chosen = ([tensor for tensor in found if is_real_valued(tensor)] or found)[:MAX_TENSORS]
        self.dtypes.update(str(tensor.dtype) for tensor in chosen)
        tensors = [{"shape": list(tensor.shape), "bits": sample(tensor)} for tensor in chosen]
        self.outputs.append({"step": step, "inputs": inputs, "tensors": tensors})

    def after_backward(self, step: int, inputs: str) -> None:
        """The gradients count as one tensor, since some are nothing but rounding error."""
        self.backward_passes += 1
        models = [model for known in self.models if (model := known()) is not None]
        gradients = tensors_in([weight.grad for model in models for weight in model.parameters()])
        bits = [value for gradient in gradients for value in sample(gradient, 64)]
        tensors = [{"shape": [len(bits)], "bits": bits}] if bits else []
        self.outputs.append({"step": step, "inputs": inputs, "tensors": tensors})

    def precision(self) -> str:
        return next((name for name in PRECISIONS if f"torch.{name}" in self.dtypes), "float32")


class Steps:
    def __init__(self, is_check: bool, window: Mapping[str, int] | None) -> None:
        self.sampler = Sampler() if is_check else None
        self.window = window
        self.count = 0
        self.is_inside = False
        self.started = 0.0
        self.seconds: float | None = None
        self.graphs = 0
        self.last_compiled: int | None = None

    def watch(self, torch: Any) -> None:
        torch.manual_seed(0)
        torch.nn.Module.__call__ = self.as_step(torch.nn.Module.__call__, "module")
        torch.autograd.backward = self.as_step(torch.autograd.backward, "backward")
        torch.cuda.CUDAGraph.replay = self.as_step(torch.cuda.CUDAGraph.replay, "graph")
        compile_ = torch.compile

        @functools.wraps(compile_)
        def compile_as_step(model: Any = None, **options: Any) -> Any:
            compiled = compile_(model, **options)
            if torch.compiler.is_compiling():
                return compiled
            # After a graph break, Dynamo would otherwise compile the wrapper as the user's code.
            torch._dynamo.eval_frame.skip_code(self.as_step(compile_, "function").__code__)
            if model is None or not isinstance(compiled, types.FunctionType):
                return compiled
            return self.as_step(compiled, "function")

        torch.compile = compile_as_step

    def as_step(self, function: Callable[..., Any], kind: str) -> Callable[..., Any]:
        is_compiling = sys.modules["torch"].compiler.is_compiling

        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            if is_compiling() or self.is_inside:
                return function(*args, **kwargs)
            return self.run(function, kind, args, kwargs)

        return call

    def run(self, function: Callable[..., Any], kind: str, args: Any, kwargs: Any) -> Any:
        # It is one flag for all threads, since a backward pass calls modules on threads of its own.
        self.is_inside = True
        try:
            cuda = sys.modules["torch"].cuda
            # Nothing runs during a capture, and waiting for the GPU would break it.
            if cuda.is_initialized() and cuda.is_current_stream_capturing():
                return function(*args, **kwargs)
            step = self.count
            self.count += 1
            if self.sampler:
                return self.run_sampled(self.sampler, step, function, kind, args, kwargs)
            if self.window and step == self.window["first"]:
                self.started = time_when_idle()
            result = function(*args, **kwargs)
            if self.window and step == self.window["last"]:
                self.seconds = time_when_idle() - self.started
            return result
        finally:
            self.is_inside = False

    def run_sampled(
        self,
        sampler: Sampler,
        step: int,
        function: Callable[..., Any],
        kind: str,
        args: Any,
        kwargs: Any,
    ) -> Any:
        inputs = unless_unreadable(sampler.before, step, kind, (args, kwargs))
        result = function(*args, **kwargs)
        if inputs and kind == "module":
            unless_unreadable(sampler.note_model, args[0])
        if inputs and kind == "backward":
            unless_unreadable(sampler.after_backward, step, inputs)
        elif inputs:
            unless_unreadable(sampler.after, step, inputs, result)
        dynamo = sys.modules.get("torch._dynamo.utils")
        graphs = dynamo.counters["stats"]["unique_graphs"] if dynamo else 0
        if graphs != self.graphs:
            self.graphs = graphs
            self.last_compiled = step
        return result


def unless_unreadable(read: Callable[..., Any], *args: Any) -> Any:
    """Some tensors have no values to read, as under vmap. That must not stop the script."""
    try:
        return read(*args)
    except Exception:
        return None


def time_when_idle() -> float:
    cuda = sys.modules["torch"].cuda
    if cuda.is_initialized():
        cuda.synchronize()
    return time.perf_counter()


class AfterImport:
    """An import hook, which hands a module to its action as soon as the module has loaded."""

    def __init__(self, actions: dict[str, Callable[[Any], None]]) -> None:
        self.actions = actions

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        # The action is taken out meanwhile, so that the search goes on to the other finders.
        action = self.actions.pop(name, None)
        if action is None:
            return None
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self.actions[name] = action
        if spec is None or spec.loader is None:
            return spec
        load = spec.loader.exec_module

        def load_and_act(module: Any) -> None:
            load(module)
            if module.__name__ == name and self.actions.pop(name, None):
                action(module)

        spec.loader.exec_module = load_and_act
        return spec


def start() -> None:
    # A Python that applying the package starts must not apply it too.
    text = os.environ.pop(VARIABLE)
    settings = json.loads(text)
    steps = Steps(settings["is_check"], settings["window"])
    random.seed(0)
    actions = {"torch": steps.watch, "numpy.random": lambda module: module.seed(0)}
    sys.meta_path.insert(0, AfterImport(actions))
    applied = None
    problem = None
    if settings["only"]:
        try:
            applied = importlib.import_module(settings["module"]).apply(only=settings["only"])
        except Exception as error:
            problem = traceback.format_exception_only(error)[-1].strip()
    os.environ[VARIABLE] = text

    def save() -> None:
        record = {
            "steps": steps.count,
            "last_compiled": steps.last_compiled,
            "seconds": steps.seconds,
            "outputs": steps.sampler.outputs if steps.sampler else [],
            "precision": steps.sampler.precision() if steps.sampler else "float32",
            "counts": applied.counts() if applied is not None else {},
            "reasons": getattr(applied, "reasons", dict)(),
            "has_package": settings["module"] in sys.modules,
            "problem": problem,
        }
        path = Path(settings["records"], f"{os.getpid()}.json")
        # A child process that outlives the script must not leave half a file to be read.
        if path.parent.is_dir():
            path.with_suffix(".part").write_text(json.dumps(record), encoding="utf-8")
            path.with_suffix(".part").rename(path)

    atexit.register(save)


if __name__ == "sitecustomize" and VARIABLE in os.environ:
    start()
