"""Making a task's tensors on the device."""

from unittest.mock import Mock

import pytest
import torch
from hone_host.shared.modules import seeded


def test_code_that_cannot_run_on_the_gpu_is_run_on_the_cpu() -> None:
    make = Mock(side_effect=[TypeError("can't convert cuda:0 device type tensor to numpy"), "made"])
    assert seeded(make, "cuda", 0) == "made"


def test_a_full_gpu_is_an_error_and_no_reason_to_draw_other_values_on_the_cpu() -> None:
    make = Mock(side_effect=[torch.cuda.OutOfMemoryError(), "made"])
    with pytest.raises(torch.cuda.OutOfMemoryError):
        seeded(make, "cuda", 0)
