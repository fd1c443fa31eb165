"""Reads the curves of runs, from their logs and from their loggers' files."""

import os
import time
from collections.abc import Iterable

from gpuview.curves.series import speed_of
from gpuview.model.curves import SPEED, Curve, CurveQuery, RunCurves, most_telling_first, named
from gpuview.model.snapshot import Listing, SourceError
from gpuview.model.text import clean
from gpuview.model.units import MINUTE
from gpuview.sources.curves.files import CurveFile
from gpuview.sources.curves.loggers import LoggerFiles, hydra_overrides

PART_S = 1  # many runs are answered in parts
SEARCH_EVERY_S = MINUTE
MOST_FOR_A_ROW = 8  # curves


class _Run:
    def __init__(self, query: CurveQuery) -> None:
        self._query = query
        self._files = {
            path: CurveFile(path, query.detail, query.is_running) for path in query.paths
        }
        self._searched_at: float | None = None
        self.found = RunCurves(query)

    def update(self, loggers: LoggerFiles) -> None:
        query = self._query
        overrides = self.found.overrides
        if self._searched_at is None or time.monotonic() > self._searched_at + SEARCH_EVERY_S:
            self._searched_at = time.monotonic()
            overrides = overrides or hydra_overrides(query.paths)
            for path in map(clean, loggers.of(query)):
                self._files.setdefault(path, CurveFile(path, query.detail, query.is_running))
        problems = []
        for file in self._files.values():
            try:
                file.update()
            except SourceError as error:
                problems.append(f"{os.path.basename(file.path)}: {error}")
        curves = _without_twins(curve for file in self._files.values() for curve in file.curves)
        kept = curves if query.detail != "row" else _for_a_row(curves)
        printed = dict(pair for file in self._files.values() for pair in file.settings)
        found = RunCurves(query, tuple(kept), tuple(printed.items()), overrides, tuple(problems))
        self.found = self.found if found == self.found else found
        if not query.is_running:
            self._files.clear()


def _without_twins(curves: Iterable[Curve]) -> list[Curve]:
    """Returns one curve for each name: the first file's, or a later one's that has more points."""
    by_name: dict[str, Curve] = {}
    for curve in curves:
        earlier = by_name.setdefault(curve.name, curve)
        if earlier.origin == curve.origin and len(curve.steps) > len(earlier.steps):
            by_name[curve.name] = curve
    found = most_telling_first(list(by_name.values()))
    speeds = filter(None, map(speed_of, found if SPEED not in by_name else ()))
    return [*found, *filter(None, [next(speeds, None)])]


def _for_a_row(curves: list[Curve]) -> list[Curve]:
    first = curves[: MOST_FOR_A_ROW - 1]
    speed = named(curves, SPEED)
    return first if not speed or speed in first else [*first, speed]


class CurveReader:
    def __init__(self) -> None:
        self._runs: dict[CurveQuery, _Run] = {}
        self._due: set[CurveQuery] = set()  # what is left of this round
        self._loggers = LoggerFiles()

    def __call__(self, queries: frozenset[CurveQuery]) -> Listing[RunCurves]:
        runs = self._runs = {each: self._runs[each] for each in queries & self._runs.keys()}
        if not self._due:
            self._loggers = LoggerFiles()
        due = self._due & queries or {each for each in runs if each.is_running}
        self._due = due | (queries - runs.keys())
        deadline = time.monotonic() + PART_S
        while self._due and time.monotonic() < deadline:
            query = self._due.pop()
            runs.setdefault(query, _Run(query)).update(self._loggers)
        progress = 1 - len(self._due) / len(queries) if self._due else None
        return Listing(tuple(run.found for run in runs.values()), progress=progress)
