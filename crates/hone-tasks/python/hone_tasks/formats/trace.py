"""FlashInfer Trace and its offshoot SOL-ExecBench: a definition, and workloads that set its axes."""

import json
import math
from pathlib import Path
from typing import Any

import torch
from hone_host.channel import Json
from hone_host.formats import Expected, Format, Inputs, pieces

DEFAULT_TOLERANCE = 0.01


class FlashInfer(Format, format_id="flashinfer"):
    # A definition lists its outputs, and a solution may return them in order or by name.
    fixes_structure = False

    def inputs(self, case: Json, device: str, seed: int) -> Inputs:
        values = []
        fixed = []
        for name, spec in self.settings["inputs"].items():
            source = case["inputs"].get(name, {"type": "random"})
            if source["type"] == "scalar":
                values.append(source["value"])
                continue
            dtype = getattr(torch, spec["dtype"], None)
            if dtype is None:
                raise TypeError(f"`{name}` is {spec['dtype']}, which this torch does not have")
            shape = [
                case["axes"].get(axis) if axis in case["axes"] else int(axis)
                for axis in spec["shape"] or []
            ]
            if source["type"] == "safetensors":
                tensor = read_safetensors(source["path"], source["tensor_key"], dtype).reshape(
                    shape
                )
            elif (tensor := self.within_domain(name, shape)) is None:
                tensor = self.random(name, shape, dtype)
                values.append(tensor.item() if spec["shape"] is None else tensor)
                continue
            values.append(tensor.to(device, dtype))
            fixed.append(name)
        return Inputs(values, names=list(self.settings["inputs"]), fixed=fixed)

    def within_domain(self, name: str, shape: list[int]) -> Any:
        """Random values for an input that cannot take just any, or else None."""
        return torch.randn(shape).softmax(-1) if name == "probs" else None

    def random(self, name: str, shape: list[int], dtype: torch.dtype) -> torch.Tensor:
        if dtype.is_floating_point:
            return (
                torch.randn(shape).clamp(-2, 2) if dtype.itemsize == 1 else torch.randn(shape)
            ).to(dtype)
        low, high = {torch.bool: (0, 2), torch.int8: (-128, 128), torch.uint8: (0, 256)}.get(
            dtype, (-1024, 1024)
        )
        return torch.randint(low, high, shape).to(dtype)

    def output_name(self, index: int) -> str | None:
        names: list[str] = list(self.settings["outputs"])
        return names[index] if index < len(names) else None

    def assess(
        self, case: Json, args: list[Any], actual: list[torch.Tensor], expected: Expected
    ) -> Json:
        # Sampling is judged there by its distribution, and a top-k by its scores.
        if self.settings.get("has_own_evaluator"):
            return None
        required = self.settings.get("required_matched_ratio", 1.0)
        worst = 1.0
        for got, wanted in zip(actual, expected(), strict=True):
            misses = 0
            for ours, theirs in pieces(got, wanted):
                if not ours.isfinite().all():
                    return {"passed": False, "detail": "an output is not finite"}
                # Unlike with allclose, an element must be within one of the tolerances alone.
                error = (ours - theirs).abs()
                misses += int(
                    (
                        (error > DEFAULT_TOLERANCE)
                        & (error / (theirs.abs() + 1e-8) > DEFAULT_TOLERANCE)
                    ).sum()
                )
            worst = min(worst, 1 - misses / max(got.numel(), 1))
        return matched(worst, required, f"atol {DEFAULT_TOLERANCE:g} or rtol {DEFAULT_TOLERANCE:g}")


class SolExecBench(FlashInfer, format_id="sol_execbench"):
    """Here what "random" means depends on an input's name."""

    def inputs(self, case: Json, device: str, seed: int) -> Inputs:
        if not any(source["type"] == "custom" for source in case["inputs"].values()):
            return super().inputs(case, device, seed)
        scalars = {
            name: source["value"]
            for name, source in case["inputs"].items()
            if source["type"] == "scalar"
        }
        make = self.snapshot.symbol(self.settings["custom_inputs_entrypoint"])
        made = {**scalars, **make({**case["axes"], **scalars}, torch.device(device))}
        names = list(self.settings["inputs"])
        return Inputs([made[name] for name in names], names=names)

    def within_domain(self, name: str, shape: list[int]) -> Any:
        stem = name.rstrip("0123456789")
        if name in ("attention_mask", "causal_mask") and len(shape) >= 2 and shape[-1] == shape[-2]:
            return torch.full(shape, torch.finfo(torch.float16).min).triu(1)
        if name.endswith("mask"):
            return torch.randint(0, 2, shape)
        if name in ("cos", "cos_cached", "rope_cos", "sin", "sin_cached", "rope_sin"):
            return (torch.rand(shape) * 2 * math.pi).cos()
        if stem.rpartition("_")[2] in ("rstd", "std", "var", "variance"):
            return torch.randn(shape).abs() + 0.1
        if name in ("A", "A_log", "g", "A_cumsum"):
            decays = -0.001 - 0.999 * torch.rand(shape)
            return decays.cumsum(-1) if name == "A_cumsum" else decays
        if name in ("attn_weights", "attention_weights", "routing_weights"):
            return torch.randn(shape).softmax(-1)
        return super().within_domain(name, shape)

    def random(self, name: str, shape: list[int], dtype: torch.dtype) -> torch.Tensor:
        owner, _, kind = name.rpartition("_")
        if owner.rstrip("0123456789").endswith("norm") and kind in ("weight", "bias"):
            return torch.full(shape, kind == "weight", dtype=dtype)
        if (
            dtype.is_floating_point
            and len(shape) >= 2
            and kind.rstrip("0123456789") in ("weight", "weights", "proj")
        ):
            return (torch.randn(shape) / math.sqrt(shape[-1])).to(dtype)
        return super().random(name, shape, dtype)

    def assess(
        self, case: Json, args: list[Any], actual: list[torch.Tensor], expected: Expected
    ) -> Json:
        tolerance = case["tolerance"] or {}
        atol = tolerance.get("max_atol", DEFAULT_TOLERANCE)
        rtol = tolerance.get("max_rtol", DEFAULT_TOLERANCE)
        cap = tolerance.get("max_error_cap")
        worst = 1.0
        for got, wanted in zip(actual, expected(), strict=True):
            compared = misses = 0
            has_values = wants_values = False
            for ours, theirs in pieces(got, wanted):
                if tolerance.get("allow_negative_inf"):
                    excused = ours.isneginf() & theirs.isneginf()
                    has_values |= bool(excused.any())
                    ours, theirs = ours[~excused], theirs[~excused]
                if not (ours.isfinite().all() and theirs.isfinite().all()):
                    return {
                        "passed": False,
                        "detail": "an output, or the reference's, is not finite",
                    }
                error = (ours - theirs).abs()
                if cap is not None and (error > cap).any():
                    return {
                        "passed": False,
                        "detail": f"an error of {float(error.max()):g} is over the cap of {cap:g}",
                    }
                has_values |= bool(ours.norm() > 0)
                wants_values |= bool(theirs.norm() > 0)
                compared += error.numel()
                misses += int((error > atol + rtol * theirs.abs()).sum())
            if wants_values and not has_values:
                return {
                    "passed": False,
                    "detail": "an output is all zeros, and the reference's is not",
                }
            worst = min(worst, 1 - misses / max(compared, 1))
        return matched(
            worst, tolerance.get("required_matched_ratio", 0.99), f"atol {atol:g} and rtol {rtol:g}"
        )


def matched(share: float, required: float, tolerances: str) -> Json:
    needed = f", where {required:.2%} must be" if required < 1 else ""
    return {
        "passed": share >= required,
        "detail": f"{share:.2%} of elements within {tolerances}{needed}",
    }


def read_safetensors(path: str, key: str, dtype: torch.dtype) -> torch.Tensor:
    with Path(path).open("rb") as file:
        start = file.read(8)
        if start == b"version ":
            raise ValueError(f"{path} is a Git LFS pointer; run `git lfs pull`")
        length = int.from_bytes(start, "little")
        first, last = json.loads(file.read(length))[key]["data_offsets"]
        file.seek(8 + length + first)
        return torch.frombuffer(bytearray(file.read(last - first)), dtype=dtype)
