"""Chooses a few of the recorded calls as workloads.

Typical calls are chosen to represent the time. Others are added for a feature that only they have,
such as a NaN or a flag's value, or for the extreme of a measure, such as the largest magnitude.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from typing import Any

from .capture import Capture
from .ranges import CallSizes, Size
from .structure import ValueStats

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
    stats: dict[str, ValueStats]
    # The call's numbers, the constructor's arguments and the attributes that the script has set.
    settings: dict[str, Any]


@dataclass
class CallSource:
    """What makes one call again: the bodies of its functions in `inputs.py`, by their names."""

    name: str
    functions: dict[str, str]
    captures: list[Capture]
    # For each of its tensors in turn, the paths at which the call's arguments held it.
    paths: list[set[str]]
    sizes: CallSizes
    # The body of `inputs` for the same call with another mask, if it has one.
    remasked_body: str | None

    def remasked(self) -> "CallSource | None":
        if self.remasked_body is None:
            return None
        functions = {**self.functions, "inputs": self.remasked_body}
        return replace(self, name=f"{self.name}, another mask", functions=functions)

    def places_of(self, paths: set[str]) -> list[int]:
        return [place for place, own in enumerate(self.paths) if own & paths]


@dataclass(eq=False)
class Sample:
    kind: Hashable
    shape: Hashable
    bytes: int
    # Every feature must be in some workload, and so must both extremes of every measure.
    features: frozenset[tuple[Any, ...]]
    measures: dict[tuple[Any, ...], float]
    source: CallSource = field(init=False)


class Samples:
    """The first call of each shape, the first with each feature, and those at the extremes of each measure."""

    def __init__(self) -> None:
        self.geometries: dict[Hashable, Hashable] = {}
        self.calls: Counter[tuple[Hashable, frozenset[Any]]] = Counter()
        self.by_shape: dict[Hashable, Sample] = {}
        self.by_feature: dict[tuple[Any, ...], Sample] = {}
        self.extremes: dict[tuple[Any, ...], tuple[Sample, Sample]] = {}
        self.values: dict[tuple[Hashable, str], set[str]] = defaultdict(set)

    def add(self, seen: Observation, capture: Callable[[], CallSource]) -> None:
        """Calls `capture` only if the call has something new."""
        sample = self.sample_of(seen)
        self.calls[sample.shape, sample.features] += 1
        new_features = sample.features - self.by_feature.keys()
        new_extremes = {}
        for key, value in sample.measures.items():
            low, high = self.extremes.get(key, (sample, sample))
            extremes = (
                sample if value < low.measures[key] else low,
                sample if value > high.measures[key] else high,
            )
            if sample in extremes:
                new_extremes[key] = extremes
        if new_features or new_extremes or sample.shape not in self.by_shape:
            sample.source = capture()
            self.by_shape.setdefault(sample.shape, sample)
            self.by_feature |= dict.fromkeys(sorted(new_features, key=repr), sample)
            self.extremes |= new_extremes

    def sample_of(self, seen: Observation) -> Sample:
        kind = seen.kind
        exact = (kind, seen.geometry)
        rough = (kind, round(SIZES_PER_DOUBLING * math.log2(seen.bytes + 1)))
        shape = self.geometries.setdefault(
            exact, exact if len(self.geometries) < MAX_EXACT_SHAPES else rough
        )
        features: set[tuple[Any, ...]] = set()
        measures: dict[tuple[Any, ...], float] = {}
        for name, stats in seen.stats.items():
            features |= {("trait", kind, name, trait) for trait in stats.traits}
            if stats.magnitude is not None:
                measures["magnitude", kind, name] = stats.magnitude
            if shape == exact:
                measures["masked", kind, name, shape] = stats.masked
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
        extremes = [sample for pair in self.extremes.values() for sample in pair]
        return list(dict.fromkeys([*self.by_shape.values(), *self.by_feature.values(), *extremes]))

    def workloads(self, sizes: list[Size]) -> dict[Sample, int]:
        """Each with the number of calls that it stands for."""
        counts: Counter[Hashable] = Counter()
        for (shape, _), count in self.calls.items():
            counts[shape] += count
        typical: dict[Hashable, Sample] = {}
        for group in grouped(list(self.by_shape.values())):
            typical |= dict.fromkeys((sample.shape for sample in group), typical_of(group, counts))
        chosen = list(dict.fromkeys(typical.values()))
        kept = self.kept()
        needs = self.needs()
        unmet = [need for need in needs if not any(map(need, chosen))]
        while unmet:
            chosen.append(max(kept, key=lambda sample: sum(need(sample) for need in unmet)))
            unmet = [need for need in unmet if not need(chosen[-1])]
        # A call that was added for its magnitude takes as long as the typical one of its shape, and
        # replaces it unless that has an extreme of its own.
        for sample in dict.fromkeys(typical.values()):
            others = [one for one in chosen if one is not sample]
            twins = [one for one in others if differ_only_in_magnitude(one, sample)]
            if twins and all(any(map(need, others)) for need in needs):
                chosen = others
                typical |= {shape: twins[0] for shape, one in typical.items() if one is sample}
        # A guard learns how shapes follow a size from workloads that differ in it.
        for size in sizes:
            own = [one for one in kept if one.source.sizes.extent(size) is not None]
            own.sort(key=lambda sample: -counts[sample.shape])
            for sample in own:
                known = {one.source.sizes.extent(size) for one in chosen} - {None}
                if len(known) < 2 and sample.source.sizes.extent(size) not in known:
                    chosen.append(sample)
        weights = dict.fromkeys(sorted(chosen, key=lambda sample: sample.bytes), 0)
        for (shape, features), count in self.calls.items():
            alike = [one for one in chosen if (one.shape, one.features) == (shape, features)] or [
                typical[shape]
            ]
            for index, sample in enumerate(alike):
                weights[sample] += (count + index) // len(alike)
        return weights

    def needs(self) -> list[Callable[[Sample], bool]]:
        """Conditions, each of which some workload must meet."""
        needs = []
        for feature in self.by_feature:
            category, kind, name, _ = feature
            has_extremes = ("setting", kind, name) in self.extremes
            if (
                category == "trait"
                or len(self.values[kind, name]) <= MAX_SETTING_VALUES
                or not has_extremes
            ):
                needs.append(having(feature))
        # A mask's counts compare only within one shape. The shape in which they differ most stands for all.
        widest: dict[tuple[Any, ...], tuple[Any, ...]] = {}
        for key in sorted(self.extremes, key=self.spread):
            widest[key[:3]] = key
        for key in filter(self.spread, widest.values()):
            slack = MAGNITUDE_SLACK if key[0] == "magnitude" else 0
            needs += [near(key, end.measures[key], slack) for end in self.extremes[key]]
        return needs

    def spread(self, key: tuple[Any, ...]) -> float:
        low, high = self.extremes[key]
        return high.measures[key] - low.measures[key]


def differ_only_in_magnitude(one: Sample, other: Sample) -> bool:
    def rest(sample: Sample) -> Any:
        measures = {key: value for key, value in sample.measures.items() if key[0] != "magnitude"}
        return sample.shape, sample.features, measures

    return bool(rest(one) == rest(other))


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
