"""The tree of a script's calls, and whose each operator and kernel is."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from hone_tasks.scanning.attribution import BACKWARD, MARKER, attribute
from hone_tasks.scanning.calls import Node, Switch
from hone_tasks.scanning.variety import Variety
from torch._C._autograd import DeviceType

SCRIPT = """
import torch

def scale(x): return 2 * x
def initialize(weight): weight.data.normal_()
def step(model, x): model(x, Cache()).sum().backward()
class Cache: pass
class Layer(torch.nn.Linear):
    def forward(self, x): return scale(super().forward(x))
class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = Layer(8, 16)
        initialize(self.layer.weight)
    def forward(self, x, cache): return scale(self.layer(x))

scale(torch.ones(1))
model = torch.compile(Model())
for _ in range(3):
    step(model, torch.randn(4, 8))
"""


def run_watched(folder: Path, watcher: str, settings: Any) -> None:
    (folder / "script.py").write_text(SCRIPT)
    start = f"import hone_tasks.{watcher}\nhone_tasks.{watcher}.start()\n"
    (folder / "sitecustomize.py").write_text(start)
    crates = Path(__file__).parents[2]
    paths = [folder, crates / "hone-tasks/python", crates / "hone-python/python"]
    environment = {
        **os.environ,
        "PYTHONPATH": os.pathsep.join(map(str, paths)),
        "PYTHONDONTWRITEBYTECODE": "1",
        "TORCHDYNAMO_DISABLE": "1",
        "HONE_RECORD": json.dumps(settings),
    }
    subprocess.run([sys.executable, "script.py"], cwd=folder, env=environment, check=True)


def record_in(folder: Path) -> Any:
    (file,) = folder.glob("*.json")
    return json.loads(file.read_text())["Ok"]


def test_a_profile_has_the_calls_but_not_those_that_build_the_model(tmp_path: Path) -> None:
    run_watched(tmp_path, "scanning", {"records": str(tmp_path)})
    profile = record_in(tmp_path)

    def outline(node: Any) -> Any:
        name = profile["sites"][node["site"]]["name"]
        return (name, node["calls"], *map(outline, node["children"]))

    model = ("Model", 3, ("Layer", 3, ("scale", 3)), ("scale", 3))
    assert list(map(outline, profile["roots"])) == [("step", 3, model)]
    assert profile["roots"][0]["children"][0]["operators"] == 9
    assert profile["compiled"]
    obstacles = {site["name"]: site["obstacle"] for site in profile["sites"]}
    assert obstacles["Model"] == "it takes a Cache"
    assert obstacles["step"] is not None
    assert obstacles["Layer"] is None


def test_a_call_inside_another_region_is_not_recorded_again(tmp_path: Path) -> None:
    names = ["scale", "Layer"]
    file = str((tmp_path / "script.py").resolve())
    for name in names:
        (tmp_path / name).mkdir()
    settings = [{"file": file, "name": name, "records": str(tmp_path / name)} for name in names]
    run_watched(tmp_path, "tracing", settings)
    assert [record_in(tmp_path / name)["calls"] for name in names] == [4, 3]


@dataclass
class Event:
    """Stands for one of the profiler's, whose fields are methods."""

    fields: dict[str, Any]

    def __getattr__(self, name: str) -> Any:
        return lambda: self.fields.get(name, 0)


def event(name: str, start: int, duration: int, **fields: Any) -> Event:
    times = {"start_ns": start, "duration_ns": duration}
    return Event({"name": name, "device_type": DeviceType.CPU, **times, **fields})


def test_a_kernel_belongs_to_the_call_that_launched_it_or_whose_gradient_it_computes() -> None:
    def launched(call: str, moment: int, seconds: int) -> list[Event]:
        on_gpu = {"device_type": DeviceType.CUDA, "correlation_id": moment}
        kernel = event("kernel", 1000 + moment, seconds * 10**9, **on_gpu)
        return [event(call, moment, 1, correlation_id=moment), kernel]

    root, layer = Node(None), Node(None)
    events = [
        event(MARKER, 10, 1),
        event("aten::mm", 11, 5),
        *launched("cudaLaunchKernel", 12, 1),
        *launched("cuLaunchKernelEx", 18, 2),
        event(MARKER, 20, 1),
        *launched("cudaLaunchKernel", 22, 4),
        event(f"{BACKWARD}: MmBackward0", 30, 10, sequence_nr=7),
        *launched("cudaLaunchKernel", 32, 8),
        *launched("cudaGraphLaunch", 50, 16),
    ]
    assert attribute(events, [Switch(layer, 7), Switch(root, 8)], root, on_gpu=True)
    assert (layer.forward_seconds, layer.backward_seconds) == (3, 8)
    assert (root.forward_seconds, root.backward_seconds) == (4, 0)


def test_on_the_cpu_a_stall_and_a_nested_operator_add_no_time() -> None:
    root = Node(None)
    events = [event("aten::linear", 0, 900), event("aten::mm", 1, 800)]
    events += [event("aten::linear", start, 10) for start in (1000, 2000)]
    attribute(events, [], root, on_gpu=False)
    assert (root.forward_seconds, root.operators) == (30e-9, 3)


def test_a_ninth_index_is_an_obstacle_and_a_ninth_width_is_none():
    variety = Variety()
    widths = [torch.nn.Linear(width, 4) for width in range(1, 13)]
    assert not any(map(variety.obstacle, widths))
    layers = [torch.nn.Sequential(torch.nn.Linear(4, 4)) for _ in range(9)]
    for index, layer in enumerate(layers):
        layer[0].layer_idx = index
    *earlier, ninth = map(variety.obstacle, layers)
    assert not any(earlier)
    assert "`0.layer_idx`" in ninth
