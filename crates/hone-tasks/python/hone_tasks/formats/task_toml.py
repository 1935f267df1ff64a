"""A `task.toml` whose `inputs` names a Python function."""

import inspect
from typing import Any

import torch
from hone_host.channel import Json
from hone_host.formats import Format, Inputs
from hone_host.shared.modules import WEIGHT_SEED


class TaskToml(Format, format_id="hone"):
    def load(self) -> None:
        self.snapshot.symbol(self.settings["symbol"], self.settings["file"])

    def inputs(self, case: Json, device: str, seed: int) -> Inputs:
        made = self.snapshot.symbol(self.settings["symbol"], self.settings["file"])(**case)
        args, kwargs = args_and_kwargs(made if isinstance(made, list | tuple | dict) else [made])
        return Inputs(
            args,
            kwargs,
            fixed=self.settings["fixed"],
            weights=self.call_optional("loaded_weights", case) or {},
        )

    def init(self, case: Json) -> tuple[Any, ...]:
        # What it returns is part of the task, and so of its hash.
        torch.manual_seed(WEIGHT_SEED)
        arguments = args_and_kwargs(self.call_optional("init", case) or ())
        settings = self.call_optional("call_settings", case)
        return (*arguments, settings) if settings else arguments

    def call_optional(self, name: str, case: Json) -> Any:
        """Calls a function beside `inputs`, if it is there, with the sizes that it requires."""
        function = getattr(self.snapshot.module(self.settings["file"]), name, None)
        if function is None:
            return None
        parameters = inspect.signature(function).parameters.values()
        return function(
            **{
                one.name: case[one.name]
                for one in parameters
                if one.default is one.empty and one.name in case
            }
        )


def args_and_kwargs(made: Any) -> tuple[Any, dict[str, Any]]:
    return ((), made) if isinstance(made, dict) else (made, {})
