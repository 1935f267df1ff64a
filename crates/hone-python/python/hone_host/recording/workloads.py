"""Choosing a few recorded calls to stand for all: typical ones for their time, and others for what only they have."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

from .capture import Capture
from .structure import Survey

MAX_SIZE_GROUPS = 6
# After this many, a new shape is kept only if no other is of nearly its size.
MAX_EXACT_SHAPES = 64
SIZES_PER_DOUBLING = 8
# A setting with more values than this is tried at its least, at its greatest and at zero.
MAX_SETTING_VALUES = 8
# Tensors whose largest values are within this many doublings of each other stand for each other.
MAGNITUDE_SLACK = 3


@dataclass
class Observation:
    """What is noted of every call."""

    # Calls of two kinds, as with other dtypes, flags or weights' shapes, never stand for each other.
    kind: Hashable
    geometry: Hashable
    bytes: int
    surveys: dict[str, Survey]
    # The call's numbers, the constructor's arguments and the attributes that the script has set.
    settings: dict[str, Any]


@dataclass
class Source:
    """What makes one call again: the bodies of its functions in `inputs.py`, by their names."""

    name: str
    functions: dict[str, str]
    captures: list[Capture]


@dataclass(eq=False)
class Sample:
    kind: Hashable
    shape: Hashable
    bytes: int
    # Every feature must be in some workload, and so must each end of every measure.
    features: frozenset[tuple[Any, ...]]
    measures: dict[tuple[Any, ...], float]
    source: Source = field(init=False)


class Samples:
    """The first call of each shape, the first with each feature, and those at the ends of each measure."""

    def __init__(self) -> None:
        self.geometries: dict[Hashable, Hashable] = {}
        self.calls: Counter[tuple[Hashable, frozenset[Any]]] = Counter()
        self.by_shape: dict[Hashable, Sample] = {}
        self.by_feature: dict[tuple[Any, ...], Sample] = {}
        self.ends: dict[tuple[Any, ...], tuple[Sample, Sample]] = {}
        self.values: dict[tuple[Hashable, str], set[str]] = defaultdict(set)

    def add(self, seen: Observation, capture: Callable[[], Source]) -> None:
        """Calls `capture` only if the call has something new."""
        sample = self.sample_of(seen)
        self.calls[sample.shape, sample.features] += 1
        new_features = sample.features - self.by_feature.keys()
        new_ends = {}
        for key, value in sample.measures.items():
            low, high = self.ends.get(key, (sample, sample))
            ends = (
                sample if value < low.measures[key] else low,
                sample if value > high.measures[key] else high,
            )
            if sample in ends:
                new_ends[key] = ends
        if new_features or new_ends or sample.shape not in self.by_shape:
            sample.source = capture()
            self.by_shape.setdefault(sample.shape, sample)
            self.by_feature |= dict.fromkeys(sorted(new_features, key=repr), sample)
            self.ends |= new_ends

    def sample_of(self, seen: Observation) -> Sample:
        kind, exact = seen.kind, (seen.kind, seen.geometry)
        rough = (kind, round(SIZES_PER_DOUBLING * math.log2(seen.bytes + 1)))
        shape = self.geometries.setdefault(
            exact, exact if len(self.geometries) < MAX_EXACT_SHAPES else rough
        )
        features: set[tuple[Any, ...]] = set()
        measures: dict[tuple[Any, ...], float] = {}
        for name, survey in seen.surveys.items():
            features |= {("trait", kind, name, trait) for trait in survey.traits}
            if survey.magnitude is not None:
                measures["magnitude", kind, name] = survey.magnitude
            if shape == exact:
                measures["masked", kind, name, shape] = survey.masked
        for name, value in seen.settings.items():
            values = self.values[kind, name]
            if len(values) <= MAX_SETTING_VALUES:
                values.add(repr(value))
            if repr(value) in values:
                features.add(("value", kind, name, repr(value)))
            if type(value) in (int, float):
                if math.isfinite(value):
                    measures["setting", kind, name] = value
                if value == 0 or not math.isfinite(value):
                    features.add(("trait", kind, name, repr(value)))
        return Sample(kind, shape, seen.bytes, frozenset(features), measures)

    def kept(self) -> list[Sample]:
        ends = [sample for pair in self.ends.values() for sample in pair]
        return list(dict.fromkeys([*self.by_shape.values(), *self.by_feature.values(), *ends]))

    def workloads(self) -> dict[Sample, int]:
        """Each with the number of calls that it stands for."""
        counts: Counter[Hashable] = Counter()
        for (shape, _), count in self.calls.items():
            counts[shape] += count
        typical: dict[Hashable, Sample] = {}
        for group in grouped(list(self.by_shape.values())):
            typical |= dict.fromkeys((sample.shape for sample in group), typical_of(group, counts))
        chosen = list(dict.fromkeys(typical.values()))
        kept = self.kept()
        unmet = [need for need in self.needs() if not any(map(need, chosen))]
        while unmet:
            chosen.append(max(kept, key=lambda sample: sum(need(sample) for need in unmet)))
            unmet = [need for need in unmet if not need(chosen[-1])]
        weights = dict.fromkeys(sorted(chosen, key=lambda sample: sample.bytes), 0)
        for (shape, features), count in self.calls.items():
            alike = [one for one in chosen if (one.shape, one.features) == (shape, features)] or [
                typical[shape]
            ]
            for place, sample in enumerate(alike):
                weights[sample] += (count + place) // len(alike)
        return weights

    def needs(self) -> list[Callable[[Sample], bool]]:
        """Each must be true of some workload."""
        needs = []
        for feature in self.by_feature:
            category, kind, name, _ = feature
            has_ends = ("setting", kind, name) in self.ends
            if (
                category == "trait"
                or len(self.values[kind, name]) <= MAX_SETTING_VALUES
                or not has_ends
            ):
                needs.append(having(feature))
        # A mask's counts compare only within one shape. The shape in which they differ most stands for all.
        widest: dict[tuple[Any, ...], tuple[Any, ...]] = {}
        for key in sorted(self.ends, key=self.spread):
            widest[key[:3]] = key
        for key in filter(self.spread, widest.values()):
            slack = MAGNITUDE_SLACK if key[0] == "magnitude" else 0
            needs += [near(key, end.measures[key], slack) for end in self.ends[key]]
        return needs

    def spread(self, key: tuple[Any, ...]) -> float:
        low, high = self.ends[key]
        return high.measures[key] - low.measures[key]


def having(feature: tuple[Any, ...]) -> Callable[[Sample], bool]:
    return lambda sample: feature in sample.features


def near(key: tuple[Any, ...], value: float, slack: float) -> Callable[[Sample], bool]:
    return lambda sample: abs(sample.measures.get(key, math.inf) - value) <= slack


def grouped(samples: list[Sample]) -> list[list[Sample]]:
    """Calls of one kind share a group if they are of about one size. The bands widen until few are left."""
    groups = [[sample] for sample in samples]
    for doublings in range(1, 64):
        if len(groups) <= MAX_SIZE_GROUPS:
            break
        bands = defaultdict(list)
        for sample in samples:
            bands[sample.kind, int(math.log2(sample.bytes + 1) / doublings)].append(sample)
        groups = list(bands.values())
    return groups


def typical_of(group: list[Sample], counts: Counter[Hashable]) -> Sample:
    """The one nearest the mean size of a call, so that the group's weight times its time is about right."""
    calls = sum(counts[sample.shape] for sample in group)
    mean = sum(counts[sample.shape] * sample.bytes for sample in group) / calls
    return min(group, key=lambda sample: abs(sample.bytes - mean))
