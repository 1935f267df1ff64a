import unittest

import torch
from gated import Model

seed = torch.manual_seed(7).initial_seed()
import gated_kernel
from model_new import ModelNew


def agrees(is_fast, model, x, **init):
    """Both the package and the solution, with the model's weights."""
    solution = solutions.setdefault(model, ModelNew(x.shape[1], init.get("scale", 2.0)))
    solution.load_state_dict(model.state_dict())
    expected = model(x)
    for call in lambda: gated_kernel.gated(x, *model.parameters(), **init), lambda: solution(x):
        # Under the profiler the call goes through the op, and here it does not.
        torch.testing.assert_close(call(), expected)
        with torch.profiler.profile() as profile:
            torch.testing.assert_close(call(), expected)
        assert is_fast is None or is_fast == (
            sum(event.name == "aten::mm" for event in profile.events()) < 50
        ), init
    if torch.is_grad_enabled():
        wanted = torch.autograd.grad(expected.square().sum(), [*model.parameters()])
        for result, owner in (
            (gated_kernel.gated(x, *model.parameters()), model),
            (solution(x), solution),
        ):
            torch.testing.assert_close(
                torch.autograd.grad(result.square().sum(), [*owner.parameters()]), wanted
            )


solutions = {}
model = Model(16)
x = torch.randn(4, 16)
with torch.no_grad():
    agrees(True, model, x)
    for weight in model.parameters():
        # This counts no version.
        weight.data.normal_()
        agrees(True, model, x)
    agrees(False, model, torch.randn(5, 16))
    agrees(False, Model(16, 3.0), x, scale=3.0)
    wide = Model(32)
    agrees(False, wide, torch.randn(4, 32), width=32)
    with unittest.TestCase().assertRaisesRegex(ValueError, "width=16.*constructor arguments"):
        gated_kernel.gated(x, *wide.parameters())
with torch.inference_mode():
    agrees(True, Model(16), x)
agrees(None, model, x)
assert torch.initial_seed() == seed
assert torch.get_float32_matmul_precision() == "highest"
