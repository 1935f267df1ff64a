"""Which modules that a function is passed are recorded as their attributes."""

from types import SimpleNamespace

import pytest
import torch
from hone_tasks.read_modules import as_read


def layer():
    module = torch.nn.Linear(2, 3)
    module.groups = 4
    return module


def reads(module, x):
    if hasattr(module, "sinks"):
        return x * module.groups
    return [getattr(module, "in_features", 1) for _ in x]


def test_a_module_that_is_only_read_keeps_what_is_read_and_what_is_missed():
    expected = SimpleNamespace(groups=4, in_features=2, _lacks=("sinks",))
    assert as_read(reads.__code__, "module", layer()) == expected


def calls_it(module, x):
    return module(x)


def passes_it_on(module, x):
    return reads(module, x) * module.groups


def calls_a_method(module, x):
    return module.forward(x)


def reads_a_weight(module, x):
    return x @ module.weight


def assigns(module, x):
    module.groups += 1


def reads_any_name(module, name):
    return getattr(module, name)


def returns_it_as_a_default(module, x):
    return getattr(x, "groups", module)


def compares_it(module, x):
    return x if module is None else module.groups


def reaches_it_unnamed(module, x):
    return reads(**locals())


@pytest.mark.parametrize(
    "function",
    [
        calls_it,
        passes_it_on,
        calls_a_method,
        reads_a_weight,
        assigns,
        reads_any_name,
        returns_it_as_a_default,
        compares_it,
        reaches_it_unnamed,
    ],
)
def test_any_other_use_keeps_the_module(function):
    module = layer()
    assert as_read(function.__code__, "module", module) is module
