"""What a profile learns from torch's profiler, and from the code that Inductor generates."""

import unittest
from types import SimpleNamespace

import torch
from hone_host.generated_code import trimmed
from hone_host.kernel_times import kernels_among
from torch._C._autograd import DeviceType
from torch.profiler import ProfilerActivity, profile

MODULE = """
import torch
triton_red_0 = async_compile.triton('triton_red_0', '''
import triton

@triton.jit
def _helper(a, b):
    return a + b

@triton_heuristics.reduction(
    size_hints={'x': 8, 'r0_': 64},
    triton_meta={'signature': {}},
)
@triton.jit
def triton_red_0(in_ptr0):
    # A remark.

    tmp0 = tl.load(in_ptr0)
''', device_str='cuda')

class Runner:
    def call(self, args):
        arg0_1, = args
        args.clear()
        assert_size_stride(arg0_1, (8, 64), (64, 1))
        with torch.cuda._DeviceGuard(0):
            torch.cuda.set_device(0)
            arg0_1 = copy_if_misaligned(arg0_1)
            stream0 = get_raw_stream(0)
            triton_red_0.run(arg0_1, 8, stream=stream0)
            del arg0_1

def benchmark_compiled_module():
    print_performance()
"""


class ProfilingTest(unittest.TestCase):
    def test_only_inductors_steps_and_kernels_are_kept(self) -> None:
        code = trimmed([MODULE])
        self.assertEqual(code["steps"][1:], ["triton_red_0.run(arg0_1, 8)"])
        self.assertEqual(
            code["kernels"]["triton_red_0"].splitlines(),
            [
                "# size_hints={'x': 8, 'r0_': 64}",
                "def _helper(a, b):",
                "    return a + b",
                "def triton_red_0(in_ptr0):",
                "    tmp0 = tl.load(in_ptr0)",
            ],
        )

    def test_a_kernel_is_put_down_to_the_operator_that_the_source_calls(self) -> None:
        x, weight, bias = torch.ones(2, 3), torch.ones(4, 3), torch.ones(4)
        with profile(activities=[ProfilerActivity.CPU], record_shapes=True) as profiler:
            torch.nn.functional.linear(x, weight, bias)
        events = list(profiler.events() or [])
        next(event for event in events if event.name == "aten::addmm").append_kernel("gemm", 0, 5)
        for name, start, end in [("own", 9, 11), ("Memset (Device)", 0, 1), ("gemm", 2, 7)]:
            times = SimpleNamespace(start=start, end=end)
            events.append(SimpleNamespace(name=name, device_type=DeviceType.CUDA, time_range=times))
        self.assertEqual(
            kernels_among(events),
            [
                {"name": "gemm", "seconds": 5e-6, "operator": "linear([2, 3], [4, 3], [4])"},
                {"name": "own", "seconds": 2e-6, "operator": None},
            ],
        )
