"""Finds my sweeps, what differs between their runs, and which run is the best."""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from itertools import groupby, pairwise
from statistics import median

from gpuview.model.curves import Curve, RunSettings, named
from gpuview.model.job import FAILED_STATES, JobRow, SweepPlace
from gpuview.schedulers.dialects import DIALECTS

TOGETHER_S = 120  # between the submissions of two jobs of one sweep
LEAST_SHARE = 0.25  # a run that has come less far than this, against the usual, is not ranked
SMOOTHED_POINTS = 3
_OUT_OF_THE_RACE = ("diverged", "nan-loss")


def arguments_of(row: JobRow) -> dict[str, str]:
    """Returns what the run was given: Hydra's overrides, and its script's arguments."""
    words = DIALECTS[row.job.scheduler].script_arguments(row.job)
    return dict((*_named_arguments(words), *row.overrides))


def _named_arguments(words: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Yields `--lr 0.1`, `--lr=0.1` and `lr=0.1` as ('lr', '0.1'), and others by their position."""
    flag = None
    position = 0
    for word in words:
        name, equals, value = word.partition("=")
        is_flag = word.startswith("-") and not word.lstrip("-.")[:1].isdecimal()
        if flag and not is_flag and not equals:
            yield flag, word
            flag = None
            continue
        yield from [(flag, "yes")] if flag else ()
        flag = name.lstrip("-") if is_flag and not equals else None
        if equals:
            yield name.lstrip("-+"), value
        elif not is_flag:
            position += 1
            yield f"${position}", word
    yield from [(flag, "yes")] if flag else ()


def differing(settings: Sequence[dict[str, str]]) -> list[str]:
    """Returns the names whose values are not the same in all the runs that have any settings."""
    known = [each for each in settings if each]
    names = dict.fromkeys(name for each in known for name in each)
    return [name for name in names if len({each.get(name) for each in known}) > 1]


def _differences(runs: Sequence[JobRow]) -> list[RunSettings]:
    """Returns what sets each run apart: its arguments, or else the settings in its log."""
    given = list(map(arguments_of, runs))
    if not (names := differing(given)):
        given = [dict(run.printed) for run in runs]
        names = [x for x in differing(given) if len({each[x] for each in given if x in each}) > 1]
    return [tuple((name, each[name]) for name in names if name in each) for each in given]


def sweeps_among(rows: Sequence[JobRow]) -> list[list[JobRow]]:
    """Returns the rows in groups: an array, jobs of one name submitted together, or one job."""
    families: dict[Hashable, list[JobRow]] = defaultdict(list)
    for row in rows:
        job = row.job
        families[job.scheduler, job.cluster, job.user, job.array or (job.name,)].append(row)
    found = []
    for family in families.values():
        if family[0].job.array:
            found.append(family)
        else:
            found += _submitted_together(sorted(family, key=lambda row: row.job.submit or 0))
    return found


def _submitted_together(rows: Sequence[JobRow]) -> Iterator[list[JobRow]]:
    """Splits jobs where submitting paused, or where one had ended before the next was submitted."""
    numbers = [0]
    for before, row in pairwise(rows):
        submit = row.job.submit or 0
        is_a_retry = before.job.has_ended and (before.job.end or 0) < submit
        numbers.append(numbers[-1] + (is_a_retry or submit - (before.job.submit or 0) > TOGETHER_S))
    for _, group in groupby(zip(numbers, rows, strict=True), key=lambda pair: pair[0]):
        yield [row for _, row in group]


def ranking_metric(runs: Sequence[JobRow], chosen: str | None) -> str | None:
    """Returns the chosen metric if a run has it, or else the usual result on validation data."""
    if any(named(run.curves, chosen) for run in runs):
        return chosen
    results = [[curve for curve in run.curves if curve.is_a_result] for run in runs]
    having = Counter(curve.name for curves in results for curve in curves)
    validating = {curve.name for curves in results for curve in curves if curve.is_validation}
    return max(having, key=lambda name: (having[name], name in validating), default=None)


def value_at(curve: Curve, step: float) -> float | None:
    """Returns the curve's value at that step. A training loss is the median of its last points."""
    steps, values = curve.present_run()
    end = bisect_right(steps, step) if steps == sorted(steps) else len(steps)
    last = values[max(0, end - (1 if curve.is_validation else SMOOTHED_POINTS)) : end]
    return None if not last or None in last else median(value or 0 for value in last)


def _ranked(runs: Sequence[JobRow], metric: str | None) -> tuple[float | None, dict[int, int]]:
    """Returns the step that all ranked runs have reached, and their places by their indices."""
    curves = {
        at: curve
        for at, run in enumerate(runs)
        if (curve := named(run.curves, metric))
        and (curve.is_a_result or curve.higher_is_better)  # or it is not known which way is better
        and run.job.state not in FAILED_STATES - {"TIMEOUT"}
        and not any(finding.kind in _OUT_OF_THE_RACE for finding in run.findings)
    }
    if len({curve.unit for curve in curves.values()}) != 1:
        return None, {}
    usual = median(curve.steps[-1] for curve in curves.values())
    curves = {at: each for at, each in curves.items() if each.steps[-1] >= LEAST_SHARE * usual}
    step = min((curve.steps[-1] for curve in curves.values()), default=0)
    sign = -1 if any(curve.higher_is_better for curve in curves.values()) else 1
    values = {
        at: sign * x for at, each in curves.items() if (x := value_at(each, step)) is not None
    }
    in_order = sorted(values.values())
    places = {at: bisect_left(in_order, value) + 1 for at, value in values.items()}
    return step, places if len(set(in_order)) > 1 else {}


def as_sweep(runs: Sequence[JobRow], chosen: str | None) -> list[JobRow]:
    """Returns the runs, each with its place in the sweep."""
    if len(runs) == 1:
        return list(runs)
    metric = ranking_metric(runs, chosen)
    step, places = _ranked(runs, metric)
    return [
        run._replace(sweep=SweepPlace(runs[0].job.key, differs, metric, step, places.get(at)))
        for at, (run, differs) in enumerate(zip(runs, _differences(runs), strict=True))
    ]
