"""Collects the samples of one metric in bounded memory, and turns them into a curve."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from itertools import groupby, pairwise
from typing import Literal, NamedTuple

from gpuview.model.curves import SPEED, Curve, Origin

POINTS_A_BUCKET = 3
MOST_CURVES = 200
MOST_RESTARTS = 3  # a counter that starts over more often belongs to epochs that have no name
RESTART_SHARE = 0.05  # of the step; ranks that each print are a few steps apart
ROUNDED_SPAN_S = 60  # over which a speed is measured, where times are rounded to seconds
STARTING_OVER_SHARE = 0.25  # of the new epochs, in which the counter is no higher than before


class Sample(NamedTuple):
    at: float  # where in its file it stands
    value: float
    counter: float | None = None  # the step, which may start over with each epoch
    total: float | None = None
    epoch: float | None = None
    time: float | None = None
    elapsed_s: float | None = None  # by a progress bar
    run: int = 0  # how often the scheduler had stopped the job before
    number: int = 0  # among the samples of its metric, if some were left out
    is_fractional: bool = True  # it was written with a point or an exponent
    # What its own line has. The counters that it lacks are those of the lines above.
    beside: Literal["bar", "step", "epoch", "nothing"] = "step"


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
        return name in self.samples or len(self.samples) < MOST_CURVES

    def add(self, name: str, *samples: Sample) -> None:
        if self.has_room_for(name):
            kept = self.samples.setdefault(name, [])
            kept += samples
            if len(kept) > 2 * POINTS_A_BUCKET * self.buckets:
                self.samples[name] = thinned(kept, self.buckets)

    def curve(self, name: str, written_at: float) -> Curve:
        return curve_of(name, self._origin, thinned(self.samples[name], self.buckets), written_at)


class _Axis(NamedTuple):
    unit: str
    steps: Sequence[float | None]  # None for a sample that has no place on it
    total: float | None = None


def curve_of(name: str, origin: Origin, samples: Sequence[Sample], written_at: float) -> Curve:
    samples = _without_strays(samples)
    axis = _axis(samples)
    placed = [(step, x) for step, x in zip(axis.steps, samples, strict=True) if step is not None]
    # A bar is drawn several times in a step, and ranks may each print the same line.
    repeated = {
        at
        for at, ((step, sample), (next_step, following)) in enumerate(pairwise(placed))
        if step == next_step and (sample.beside == "bar" or _value(sample) == _value(following))
    }
    steps, samples = zip(*(x for at, x in enumerate(placed) if at not in repeated), strict=True)
    stops = (at for at, (a, b) in enumerate(pairwise(samples), 1) if b.run > a.run)
    restarts = tuple(sorted({*_falls(steps, 2 if axis.unit == "step" else 0), *stops}))
    values, times = tuple(map(_value, samples)), _times(samples, written_at)
    return Curve(name, origin, steps, values, times, axis.unit, restarts, axis.total)


def _value(sample: Sample) -> float | None:
    return sample.value if abs(sample.value) < 1e300 else None


def _without_strays(samples: Sequence[Sample]) -> Sequence[Sample]:
    """Leaves out a setting or a summary of the same name, and what a bar shows between epochs."""
    numbered = [each for each in samples if each.beside != "nothing"]
    samples = numbered if 2 * len(numbered) > len(samples) else samples
    around = zip([samples[0], *samples], samples, [*samples[1:], samples[-1]], strict=False)
    return [each[1] for each in around if not _is_between_epochs(*each)] or samples


def _is_between_epochs(before: Sample, drawn: Sample, after: Sample) -> bool:
    """Returns whether a bar has an old value at its start, or the old count in a new epoch."""
    is_renamed = drawn.counter == drawn.total and before.epoch != drawn.epoch == after.epoch
    is_reset_next = (after.counter or 0) < (drawn.counter or 0)
    return drawn.beside == "bar" and (drawn.counter == 0 or (is_renamed and is_reset_next))


def _falls(steps: Sequence[float], least: float = 2) -> list[int]:
    """Returns the indices at which the step falls back, and does not at once return."""
    following = [*steps[2:], -math.inf]
    return [
        at
        for at, ((before, step), after) in enumerate(
            zip(pairwise(steps), following, strict=False), 1
        )
        if before - step > max(least, RESTART_SHARE * before) and after <= before
    ]


def _axis(samples: Sequence[Sample]) -> _Axis:
    """Returns the finest count that moves on with the samples."""
    last = samples[-1]
    counters, epochs = [x.counter for x in samples], [x.epoch for x in samples]
    if last.counter is not None:
        if _are_buffered(samples):
            steps_an_epoch = min((x.counter or 0) / x.epoch for x in samples if x.epoch)
            return _Axis("step", [round((x or 0) * steps_an_epoch, 0) for x in epochs], last.total)
        starts_over = _starts_over(samples)
        if starts_over and last.beside != "epoch":
            return _Axis("step", _through_epochs(samples))
        has_its_own = last.beside in ("bar", "step")
        if not starts_over and (has_its_own or 4 * len(set(counters)) > len(samples) + 2):
            return _through_rounds(samples)
    if last.epoch is not None and (last.beside != "nothing" or len(set(epochs) - {None}) > 1):
        return _Axis("epoch", epochs)
    return _Axis("report", [float(x.number or at) for at, x in enumerate(samples, 1)])


def _are_buffered(samples: Sequence[Sample]) -> bool:
    """Returns whether lines with a fraction of an epoch reached the log long after their bar."""
    epochs = {each.epoch or 0 for each in samples}
    counters = {each.counter or 0 for each in samples}
    has_fractions = any(epoch % 1 for epoch in epochs) and all(x == 0 or x > 1e-9 for x in epochs)
    return has_fractions and all(counters) and len(counters) < len(epochs)


def _starts_over(samples: Sequence[Sample]) -> bool:
    """Returns whether the counter begins anew with each epoch."""
    changes = [
        (b.counter or 0) <= a.counter
        for a, b in pairwise(samples)
        if a.counter is not None and a.epoch is not None and b.epoch is not None
        if b.epoch > a.epoch and not (a.epoch % 1 or b.epoch % 1)
    ]
    return sum(changes) > STARTING_OVER_SHARE * len(changes)


def _length(samples: Sequence[Sample]) -> float:
    return samples[-1].total or max(each.counter or 1 for each in samples)


def _through_epochs(samples: Sequence[Sample]) -> list[float | None]:
    first, length = 0 if any(each.epoch == 0 for each in samples) else 1, _length(samples)
    return [
        None if x.counter is None else max(0, (x.epoch or 0) - first) * length + x.counter
        for x in samples
    ]


def _through_rounds(samples: Sequence[Sample]) -> _Axis:
    """Returns the counters, added up if they start over so often that they must be of epochs."""
    last, counters = samples[-1], [each.counter for each in samples]
    falls = _falls([each or 0 for each in counters])
    epochs = {each.epoch for each in samples} - {None}
    if len(falls) <= MOST_RESTARTS or len(epochs) > 1:
        is_of_an_epoch = len(epochs) == 1 and not (last.epoch or 0) % 1
        return _Axis("step", counters, None if is_of_an_epoch else last.total)
    length = _length(samples)
    done = (bisect_right(falls, at) * length for at in range(len(counters)))
    return _Axis("step", [x if x is None else x + y for x, y in zip(counters, done, strict=True)])


def _times(samples: Sequence[Sample], written_at: float) -> tuple[float, ...]:
    """Returns the samples' own times or, for one long bar, its times up to the last write."""
    if min(times := [sample.time or 0 for sample in samples]) > 0:
        return tuple(times)
    elapsed = [sample.elapsed_s for sample in samples if sample.elapsed_s is not None]
    is_one_bar = len(elapsed) == len(samples) and elapsed == sorted(elapsed)
    return tuple(written_at - elapsed[-1] + each for each in elapsed) if is_one_bar else ()


def speed_of(curve: Curve, least_s: float = 10) -> Curve | None:
    """Returns the steps a second between the curve's points, over spans of `least_s` or more."""
    if curve.unit != "step" or not curve.times:
        return None
    points: list[tuple[float, float, float]] = []
    restarts = set()
    span_s = 0 if any(time % 1 for time in curve.times) else ROUNDED_SPAN_S
    marks = [(curve.steps[0], curve.times[0])]  # the speed is measured from the first of them
    for at, (step, time) in enumerate(zip(curve.steps, curve.times, strict=True)):
        if at in curve.restarts:
            restarts.add(len(points))
            marks = [(step, time)]
        elif step > marks[-1][0] and time - marks[-1][1] >= least_s:
            marks = [mark for mark in marks if time - mark[1] <= span_s] or marks[-1:]
            points.append((step, (step - marks[0][0]) / (time - marks[0][1]), time))
            marks.append((step, time))
    if not points or len(points) in restarts:  # nothing is known yet of the present run
        return None
    steps, values, times = zip(*points, strict=True)
    within = tuple(sorted(restarts - {0}))
    return Curve(SPEED, curve.origin, steps, values, times, "step", within, curve.total_steps)
