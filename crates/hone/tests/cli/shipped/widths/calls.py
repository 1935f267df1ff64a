import unittest

import torch
from norm import Norm
from norm_kernel import norm

torch.set_grad_enabled(False)
compiled = torch.compile(norm, fullgraph=True, backend="aot_eager")
for function, shape, eps, given in [
    (norm, (2, 3, 32), 0.5, {}),
    (norm, (2, 3, 4, 8), 0.25, {"eps": 0.25}),
    (norm, (2, 3, 4, 8), 0.5, {"eps": 0.5}),
    (norm, (2, 3, 32), 0.125, {"eps": 0.125}),
    (compiled, (2, 3, 4, 8), 0.25, {"eps": 0.25}),
    (compiled, (7, 32), 0.5, {}),
]:
    model = Norm(shape[-1], eps)
    model.weight.normal_()
    x = torch.randn(shape)
    torch.testing.assert_close(function(x, model.weight, **given), model(x))
with unittest.TestCase().assertRaisesRegex(TypeError, "needs the keyword `eps`"):
    norm(torch.randn(2, 3, 4, 8), torch.ones(8))
