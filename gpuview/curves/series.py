"""Collects the samples of one metric in bounded memory, and turns them into a curve."""

import math
from collections.abc import Sequence
from itertools import groupby, pairwise
from operator import truediv
from typing import NamedTuple

from gpuview.model.curves import SPEED, Curve, Origin

POINTS_A_BUCKET = 3
MOST_CURVES = 200
MOST_RESTARTS = 3  # a counter that starts over more often belongs to epochs that have no name
RESTART_SHARE = 0.05  # of the step; ranks that each print are a few steps apart


class Sample(NamedTuple):
    at: float  # where in its file it stands
    value: float
    counter: float | None = None  # the step, which may start over with each epoch
    total: float | None = None
    epoch: float | None = None
    time: float | None = None
    elapsed_s: float | None = None  # by a progress bar
    run: int = 0  # how often the scheduler had stopped the job before


def telling_indices(values: Sequence[float], buckets: int) -> list[int]:
    """Returns the indices of the first, lowest and highest value of each bucket, and the last."""
    if len(values) <= POINTS_A_BUCKET * buckets:
        return list(range(len(values)))
    size = math.ceil(len(values) / buckets)
    kept = {len(values) - 1}
    for start in range(0, len(values), size):
        kept.update(start + at for at in _first_and_extremes(values[start : start + size]))
    return sorted(kept)


def _first_and_extremes(values: Sequence[float]) -> tuple[int, int, int]:
    if math.isnan(sum(values)):  # a NaN is the highest spike there is
        values = [math.inf if math.isnan(value) else value for value in values]
    return 0, values.index(min(values)), values.index(max(values))


def thinned(samples: Sequence[Sample], buckets: int) -> list[Sample]:
    """Returns the telling samples of each equal part of their file, so that thinning can repeat."""
    if len(samples) <= POINTS_A_BUCKET * buckets + 1:
        return list(samples)
    first = samples[0].at
    width = (samples[-1].at - first) / buckets or 1
    kept: list[Sample] = []
    for _, group in groupby(samples[:-1], key=lambda sample: (sample.at - first) // width):
        bucket = list(group)
        kept += (bucket[at] for at in telling_indices([each.value for each in bucket], 1)[:3])
    return [*kept, samples[-1]]


class SeriesSet:
    """The samples of each metric of one file."""

    def __init__(self, origin: Origin, buckets: int) -> None:
        self._origin: Origin = origin
        self.buckets = buckets
        self.samples: dict[str, list[Sample]] = {}

    def has_room_for(self, name: str) -> bool:
        if name not in self.samples and len(self.samples) >= MOST_CURVES:
            self.samples = {key: kept for key, kept in self.samples.items() if len(kept) > 1}
        return name in self.samples or len(self.samples) < MOST_CURVES

    def add(self, name: str, *samples: Sample) -> None:
        if self.has_room_for(name):
            kept = self.samples.setdefault(name, [])
            kept += samples
            if len(kept) > 2 * POINTS_A_BUCKET * self.buckets:
                self.samples[name] = thinned(kept, self.buckets)

    def curve(self, name: str, written_at: float) -> Curve:
        samples = thinned(self.samples[name], self.buckets)
        if any(sample.counter is not None or sample.epoch is not None for sample in samples[-1:]):
            unit = "epoch" if samples[-1].counter is None else "step"
            samples = [each for each in samples if _position(each, unit) is not None]
            steps, total = _steps(samples) if unit == "step" else (_epochs(samples), None)
        else:
            unit, total = "report", None
            steps = list(map(float, range(1, len(samples) + 1)))
        is_new = [True, *(a != b for a, b in pairwise(zip(steps, _values(samples), strict=True)))]
        steps = [step for step, keeps in zip(steps, is_new, strict=True) if keeps]
        samples = [each for each, keeps in zip(samples, is_new, strict=True) if keeps]
        stops = (at for at, (a, b) in enumerate(pairwise(samples), 1) if b.run > a.run)
        restarts = tuple(sorted({*_falls(steps), *stops}))
        times = _times(samples, written_at)
        return Curve(
            name, self._origin, tuple(steps), _values(samples), times, unit, restarts, total
        )


def _values(samples: Sequence[Sample]) -> tuple[float | None, ...]:
    return tuple(each.value if abs(each.value) < 1e300 else None for each in samples)


def _position(sample: Sample, unit: str) -> float | None:
    return sample.counter if unit == "step" else sample.epoch


def _epochs(samples: Sequence[Sample]) -> list[float]:
    return [sample.epoch or 0 for sample in samples]


def _falls(steps: Sequence[float]) -> list[int]:
    """Returns the indices at which the step falls back, and does not at once return."""
    following = [*steps[2:], -math.inf]
    return [
        at
        for at, ((before, step), after) in enumerate(
            zip(pairwise(steps), following, strict=False), 1
        )
        if before - step > max(2, RESTART_SHARE * before) and after < before
    ]


def _steps(samples: Sequence[Sample]) -> tuple[list[float], float | None]:
    """Returns each sample's step in the whole run, and the total if the counter spans the run."""
    counters = [sample.counter or 0.0 for sample in samples]
    last = samples[-1]
    starts_over = any(
        (b.epoch or 0) > a.epoch and (b.counter or 0) <= (a.counter or 0)
        for a, b in pairwise(samples)
        if a.epoch is not None and not a.epoch % 1 and not (b.epoch or 0) % 1
    )
    epochs = _epochs(samples)
    has_fractions = any(epoch % 1 for epoch in epochs)
    if has_fractions and all(epochs) and len(set(counters)) < len(set(epochs)):
        # The lines were buffered, and reached the log long after the bar that they belong to.
        steps_an_epoch = min(map(truediv, counters, epochs))
        return [float(round(epoch * steps_an_epoch)) for epoch in epochs], last.total
    length = last.total or max(counters) or 1
    if starts_over:
        first = min(1, *epochs)
        return [max(0, (x.epoch or 0) - first) * length + (x.counter or 0) for x in samples], None
    if len(falls := _falls(counters)) <= MOST_RESTARTS:
        is_of_an_epoch = last.epoch is not None and len(set(epochs)) == 1
        return counters, None if is_of_an_epoch else last.total
    rounds = (sum(fall <= at for fall in falls) for at in range(len(counters)))
    return [done * length + each for done, each in zip(rounds, counters, strict=True)], None


def _times(samples: Sequence[Sample], written_at: float) -> tuple[float, ...]:
    """Returns the samples' own times or, for one long bar, its times up to the last write."""
    if all(times := [sample.time or 0 for sample in samples]):
        return tuple(times)
    elapsed = [sample.elapsed_s for sample in samples if sample.elapsed_s is not None]
    is_one_bar = len(elapsed) == len(samples) and elapsed == sorted(elapsed)
    return tuple(written_at - elapsed[-1] + each for each in elapsed) if is_one_bar else ()


def speed_of(curve: Curve, least_s: float = 10) -> Curve | None:
    """Returns the steps a second between the curve's points, over spans of `least_s` or more."""
    if curve.unit != "step" or not curve.times:
        return None
    points: list[tuple[float, float, float]] = []
    since = 0
    for at, (step, time) in enumerate(zip(curve.steps, curve.times, strict=True)):
        done, spent_s = step - curve.steps[since], time - curve.times[since]
        if at in curve.restarts:
            since = at
        elif done > 0 and spent_s >= least_s:
            points.append((step, done / spent_s, time))
            since = at
    if not points:
        return None
    steps, values, times = zip(*points, strict=True)
    return Curve(SPEED, curve.origin, steps, values, times, total_steps=curve.total_steps)
