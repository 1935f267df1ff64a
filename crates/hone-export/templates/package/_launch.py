"""Running a kernel on arguments of one signature, with all that follows from it worked out before.

A launch takes the arguments that a caller gives, and returns what the op does. It keeps no tensor
of a call, and changes nothing of its own in one, so that threads can share it.
"""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch

from ._library import Function
from ._memory import conformed, do_not_overlap, made, span, with_strides
from ._python import PythonKernel

Launch = Callable[[Sequence[Any]], Any]


def packed(results: list[torch.Tensor]) -> Any:
    return results[0] if len(results) == 1 else tuple(results) or None


def compiled_launch(
    function: Function, args: list[Any], layouts: list[Any], device: torch.device
) -> Launch:
    given_indices = [index for index, arg in enumerate(args) if arg["given"]]
    # The C function works the integers out from the sizes.
    passed = [index for index, arg in enumerate(args) if arg["role"] != "integer"]
    constants = [layouts[index] for index in passed]
    # Each has its slot among the function's arguments, and its place among the caller's.
    tensors: list[tuple[int, int]] = []
    reals: list[tuple[int, int]] = []
    new = []
    for slot, index in enumerate(passed):
        role = args[index]["role"]
        if args[index]["given"]:
            (reals if role == "real" else tensors).append((slot, given_indices.index(index)))
        elif role != "real":
            new.append((slot, with_strides(layouts[index]), role == "workspace"))

    def launch(given: Sequence[Any]) -> Any:
        raw = constants.copy()
        for slot, place in tensors:
            raw[slot] = given[place].data_ptr()
        for slot, place in reals:
            raw[slot] = given[place]
        results = []
        # These must live until the kernel is on the stream.
        workspaces = []
        for slot, layout, is_workspace in new:
            tensor = made(layout, device)
            raw[slot] = tensor.data_ptr()
            if is_workspace:
                workspaces.append(tensor.zero_())
            else:
                results.append(tensor)
        function(raw)
        return packed(results)

    return launch


def python_launch(
    kernel: PythonKernel, args: list[Any], layouts: list[Any], device: torch.device
) -> Launch:
    given_indices = [index for index, arg in enumerate(args) if arg["given"]]
    places = list(enumerate(given_indices))
    reals = [index for index in given_indices if args[index]["role"] == "real"]
    tensors = [index for index in given_indices if args[index]["role"] not in ("real", "integer")]
    roles = {index: arg["role"] for index, arg in enumerate(args) if not arg["given"]}
    workspaces = [index for index, role in roles.items() if role == "workspace"]
    returned = [index for index, role in roles.items() if role == "out"]

    def launch(given: Sequence[Any]) -> Any:
        values = layouts.copy()
        for place, index in places:
            values[index] = given[place]
        # As the op's schema does.
        for index in reals:
            values[index] = float(values[index])
        for index in workspaces:
            values[index] = made(layouts[index], device).zero_()
        for index in kernel.written:
            values[index] = made(layouts[index], device)
        # As in an op. Otherwise a module's own parameters would have their gradients recorded.
        with torch._C._AutoDispatchBelowAutograd():
            kernel(values)
            # An op's results may share no memory with its arguments, or with each other.
            taken = [values[index].untyped_storage().data_ptr() for index in tensors]
            results = []
            for index in returned:
                result = values[index]
                # Outside the verified sizes, the baseline's result may not have the inferred shape.
                if result.shape == layouts[index][1]:
                    result = conformed(result, layouts[index])
                storage = result.untyped_storage().data_ptr()
                results.append(result.clone() if storage in taken else result)
                taken.append(storage)
        return packed(results)

    return launch


def on_copies(launch: Launch, layouts: dict[int, Any], updated: Collection[int]) -> Launch:
    """Copies the arguments at some places into `layouts`, and the `updated` among them back."""

    def copying(given: Sequence[Any]) -> Any:
        copies = list(given)
        for place, layout in layouts.items():
            copies[place] = conformed(given[place], layout)
        results = launch(copies)
        for place in layouts:
            if place in updated:
                given[place].copy_(copies[place])
        return results

    return copying if layouts else launch


class Choice:
    """Asks on each call what a signature does not tell: overlap, and the values of the weights.

    `prepare(given, is_baseline, is_apart)` makes the launch for an answer. `serves`, if there is
    one, says whether the fast kernel can take the weights.
    """

    def __init__(
        self,
        given: Sequence[Any],
        updated: list[int],
        is_baseline: bool,
        serves: Callable[[Sequence[Any]], bool] | None,
        prepare: Callable[[Sequence[Any], bool, bool], Launch],
    ) -> None:
        tensors = [place for place, one in enumerate(given) if isinstance(one, torch.Tensor)]
        device = given[tensors[0]].device
        self.gpu = device.index if device.type == "cuda" else None
        self.updated = updated
        self.places = updated + [place for place in tensors if place not in updated]
        self.lengths = [span(given[place]) * given[place].element_size() for place in self.places]
        self.is_baseline = is_baseline
        self.serves = serves
        self.prepare = prepare
        self.launches: dict[tuple[bool, bool], Launch] = {}

    def run(self, given: Sequence[Any]) -> Any:
        if self.gpu is not None and self.gpu != torch._C._cuda_getDevice():
            with torch.cuda.device(self.gpu):
                return self.run(given)
        is_apart = True
        if self.updated:
            starts = [given[place].data_ptr() for place in self.places]
            is_apart = do_not_overlap(starts, self.lengths, len(self.updated))
            # Autograd must hear of the write, in case it has saved the tensor.
            for place in self.updated:
                torch.autograd.graph.increment_version(given[place])
        is_baseline = self.is_baseline or not is_apart
        if self.serves and not is_baseline:
            is_baseline = not self.serves(given)
        launch = self.launches.get((is_baseline, is_apart))
        if launch is None:
            launch = self.prepare(given, is_baseline, is_apart)
            self.launches[is_baseline, is_apart] = launch
        return launch(given)
