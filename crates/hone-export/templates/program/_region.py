"""One module class or function of the program, and the wrapper that stands in its place.

A region may be swapped in while torch itself is being imported, so nothing here imports torch. Its
kernel is loaded by its first call.
"""

import functools
import gc
import importlib
import inspect
import itertools
import sys
import threading
import warnings
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from ._source import has_same_code, is_unchanged

HERE = Path(__file__).parent
NOT_FOUND = "the program has not defined it"
# An attribute of the modules inside a kernel, which were judged with their own code.
KERNELS_OWN = "_hone_kernels_own"
Function = TypeVar("Function", bound=Callable[..., Any])

# By their numbers, since torch.compile can pass only constants to a function that it does not trace.
REGIONS: "weakref.WeakValueDictionary[int, Region]" = weakref.WeakValueDictionary()
NUMBERS = itertools.count()
LOADING = threading.RLock()


def untraced(function: Function) -> Function:
    """As `torch.compiler.assume_constant_result`: torch.compile calls it once, as it traces."""
    vars(function)["_dynamo_marked_constant"] = True
    return function


@untraced
def is_ready(number: int) -> bool:
    region = REGIONS[number]
    if region.stand_in is not None or not region.may_load:
        return region.stand_in is not None
    # After a graph break, torch.compile would otherwise compile the code that builds the kernel.
    return bool(importlib.import_module("torch").compiler.disable(region.load)())


@untraced
def count(number: int, reason: str | None) -> bool:
    """`reason` is why the call falls back, if it does."""
    region = REGIONS[number]
    if reason is None:
        region.fast += 1
    else:
        region.fallback += 1
        region.reason = reason or region.reason
    return True


class Region:
    def __init__(self, spec: Any, model: Any) -> None:
        self.spec = spec
        self.name: str = spec["name"]
        self.entry: str = spec["entry"]
        self.file: str = spec["file"]
        self.is_torch_layer: bool = spec["is_torch_layer"]
        self.module_name = "torch.nn" if self.is_torch_layer else module_name(self.file)
        self.number = next(NUMBERS)
        REGIONS[self.number] = self
        # With a model, only the instances that have this attribute are served.
        self.marker = f"_{HERE.name}_region_{self.number}"
        self.model = model
        self.marked: weakref.WeakSet[Any] = weakref.WeakSet()
        self.fast = 0
        self.fallback = 0
        self.reason: str | None = NOT_FOUND
        self.is_active = True
        self.may_load = True
        self.stand_in: Any = None
        self.swapped: list[Any] = []
        self.undoings: list[Callable[[], None]] = []

    def may_be_in(self, module: str) -> bool:
        """A folder with no `__init__.py` may or may not be a part of a module's name."""
        return module == self.module_name or module.endswith(f".{self.module_name}")

    def is_in_file(self, path: str) -> bool:
        return f"/{path}".endswith(f"/{self.file}")

    def swap_in(self, names: dict[str, Any]) -> None:
        """`names` are the globals of a module that may define it."""
        original = names.get(self.entry)
        path = names.get("__file__")
        if original is None or not path or Path(path).is_relative_to(HERE):
            return
        if any(it is original for it in self.swapped):
            return
        self.swapped.append(original)
        if self.is_torch_layer:
            self.swap_class(original, self.model)
        elif not is_unchanged(self.entry, Path(path), self.verified(self.file)):
            self.refuse(f"`{self.entry}` in {path} is not the code that was verified")
        elif is_module_class(original):
            self.swap_class(original, self.model)
        elif is_module_class(type(original)):
            # A decorator may make a function into a module, as those of Hugging Face's do.
            self.swap_class(type(original), original)
        elif inspect.isfunction(original):
            self.swap_function(original, names)
        else:
            self.refuse(f"`{self.entry}` is neither a module class nor a function")

    def verified(self, file: str) -> Path:
        return HERE / str(self.spec["module"]) / "verified" / file

    def refuse(self, reason: str) -> None:
        self.reason = reason
        warnings.warn(f"{HERE.name} leaves {self.name} as it is: {reason}", stacklevel=2)

    def swap_class(self, kind: Any, model: Any) -> None:
        """For the instances within `model`, or for all if it is None."""
        original = kind.forward
        is_inherited = "forward" not in vars(kind)
        marker = None if model is None else self.marker

        @functools.wraps(original)
        def forward(module: Any, /, *args: Any, **kwargs: Any) -> Any:
            own = module.__dict__
            if type(module) is kind and (marker in own if marker else KERNELS_OWN not in own):
                return self.call(original, module, args, kwargs)
            return original(module, *args, **kwargs)

        def undo() -> None:
            if vars(kind).get("forward") is forward:
                kind.forward = original
                if is_inherited:
                    del kind.forward

        kind.forward = forward
        self.undoings.append(undo)
        self.reason = None
        if model is not None:
            self.marked.update(part for part in model.modules() if type(part) is kind)
            for part in self.marked:
                vars(part)[self.marker] = True
            self.reason = None if self.marked else "the model has no instance of it"

    def swap_function(self, original: Any, names: dict[str, Any]) -> None:
        @functools.wraps(original)
        def function(*args: Any, **kwargs: Any) -> Any:
            return self.call(original, None, args, kwargs)

        rebind(original, function, names)
        self.swapped.append(function)
        self.undoings.append(lambda: rebind(function, original, names))
        self.reason = None

    def call(self, original: Any, module: Any, args: Any, kwargs: Any) -> Any:
        owner = () if module is None else (module,)
        if not self.is_active:
            return original(*owner, *args, **kwargs)
        if not is_ready(self.number):
            count(self.number, "")
            return original(*owner, *args, **kwargs)
        reason, result = self.stand_in.call(original, module, args, kwargs)
        count(self.number, reason)
        return result

    def load(self) -> bool:
        with LOADING:
            if not self.may_load:
                return self.stand_in is not None
            torch = importlib.import_module("torch")
            if torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
                self.reason = "its first call was in a CUDA graph's capture, with no warm-up"
                return False
            # Also while it loads, since that imports a copy of the program's file, which may call it.
            self.may_load = False
            try:
                self.check_other_files()
                # Importing the kernel must not move the program's random numbers, or make tensors
                # that a later call could not train with.
                generators = torch.random.fork_rng(range(torch.cuda.device_count()))
                with generators, torch.inference_mode(False), torch._C._DisableAutocast():
                    loaded = importlib.import_module(
                        f"{__package__}.{self.spec['module']}._stand_in"
                    )
                    self.stand_in = loaded.StandIn(self.spec["capability"])
                    for part in self.stand_in.kernel_modules():
                        vars(part)[KERNELS_OWN] = True
            except (Exception, SystemExit) as error:
                self.refuse(f"its kernel cannot be loaded: {type(error).__name__}: {error}")
            return self.stand_in is not None

    def check_other_files(self) -> None:
        for file in self.spec["other_files"]:
            path = getattr(sys.modules.get(module_name(file)), "__file__", None)
            if path and not has_same_code(Path(path), self.verified(file)):
                raise ValueError(f"{path} is not the code that was verified")

    def undo(self) -> None:
        # Whoever has kept a wrapper, or wrapped it in turn, now gets the original through it.
        self.is_active = False
        self.model = None
        while self.undoings:
            self.undoings.pop()()
        for part in self.marked:
            vars(part).pop(self.marker, None)


def module_name(file: str) -> str:
    return file.removesuffix(".py").replace("/", ".").removesuffix(".__init__")


def is_module_class(value: Any) -> bool:
    bases = value.__mro__ if isinstance(value, type) else ()
    return any(
        (it.__module__, it.__name__) == ("torch.nn.modules.module", "Module") for it in bases
    )


def rebind(old: Any, new: Any, home: dict[str, Any]) -> None:
    """In every module, since `from home import function` has made names of its own.

    And in every table, such as transformers' registry of attention functions.
    """
    modules = [one for one in list(sys.modules.values()) if inspect.ismodule(one)]
    holders = [home, *(object.__getattribute__(one, "__dict__") for one in modules)]
    # A class's dict, which has this key, may be changed only through the class.
    holders += [it for it in gc.get_referrers(old) if type(it) is dict and "__module__" not in it]
    for names in holders:
        for name, value in list(names.items()):
            if value is old and name != "__wrapped__":
                names[name] = new
