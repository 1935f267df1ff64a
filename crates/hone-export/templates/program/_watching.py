"""Finds each region's class or function as the program defines it, without importing any early."""

import importlib.abc
import importlib.machinery
import sys
import threading
from types import FrameType, ModuleType
from typing import Any

from ._region import Region


class Watcher(importlib.abc.MetaPathFinder):
    def __init__(self, regions: list[Region]) -> None:
        self.regions = regions
        # Those that the running script has yet to define.
        self.awaited: list[Region] = []

    def start(self) -> None:
        for name, module in list(sys.modules.items()):
            for region in self.regions:
                if module and region.may_be_in(name):
                    region.swap_in(vars(module))
        sys.meta_path.insert(0, self)
        script = script_frame()
        if script is not None:
            self.awaited = self.undefined_in(script)
        # A debugger's trace function is left alone.
        if (script is None or self.awaited) and sys.gettrace() is None:
            sys.settrace(self.on_call)
            if script is not None:
                script.f_trace = self.on_line

    def stop(self) -> None:
        self.regions = []
        self.awaited = []
        if self in sys.meta_path:
            sys.meta_path.remove(self)
        self.stop_tracing()

    def find_spec(
        self, name: str, path: Any, target: Any = None
    ) -> importlib.machinery.ModuleSpec | None:
        if not any(region.may_be_in(name) for region in self.regions):
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if spec := finder.find_spec(name, path, target):
                if hasattr(spec.loader, "exec_module"):
                    spec.loader = SwappingLoader(spec.loader, self)
                return spec
        return None

    def on_import(self, module: ModuleType) -> None:
        for region in self.regions:
            if region.may_be_in(module.__name__):
                region.swap_in(vars(module))

    def undefined_in(self, script: FrameType) -> list[Region]:
        """Swaps in the script's own regions that it has defined, and returns the others."""
        names = script.f_globals
        own = [one for one in self.regions if one.is_in_file(script.f_code.co_filename)]
        for region in own:
            region.swap_in(names)
        return [region for region in own if region.entry not in names]

    def on_call(self, frame: FrameType, event: str, argument: Any) -> Any:
        """The script is never imported, so its top level is followed until it has its regions."""
        if not is_script(frame):
            return None
        self.awaited = self.undefined_in(frame)
        return self.on_line(frame, event, argument)

    def on_line(self, frame: FrameType, event: str, argument: Any) -> Any:
        if any(region.entry in frame.f_globals for region in self.awaited):
            self.awaited = self.undefined_in(frame)
        if self.awaited:
            return self.on_line
        self.stop_tracing()
        frame.f_trace = None
        return None

    def stop_tracing(self) -> None:
        if sys.gettrace() == self.on_call:
            sys.settrace(None)


class SwappingLoader(importlib.abc.Loader):
    def __init__(self, loader: Any, watcher: Watcher) -> None:
        self.loader = loader
        self.watcher = watcher

    def __getattr__(self, name: str) -> Any:
        return getattr(self.loader, name)

    def create_module(self, spec: importlib.machinery.ModuleSpec) -> Any:
        return self.loader.create_module(spec)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = self.loader
        module.__spec__.loader = self.loader
        self.loader.exec_module(module)
        self.watcher.on_import(module)


def is_script(frame: FrameType) -> bool:
    return frame.f_code.co_name == "<module>" and frame.f_globals.get("__name__") == "__main__"


def script_frame() -> FrameType | None:
    """None before the script has begun, as in `sitecustomize`."""
    frame = sys._current_frames().get(threading.main_thread().ident or 0)
    while frame is not None and not is_script(frame):
        frame = frame.f_back
    return frame
