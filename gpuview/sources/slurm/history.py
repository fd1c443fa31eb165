"""Runs of jobs, from Slurm's accounting. A long window loads in slices, the newest first."""

import time
from collections.abc import Callable, Sequence
from datetime import datetime, timezone
from functools import cached_property, partial
from typing import TypeVar

from gpuview.model.history import History, HistoryQuery, RunFacts, RunQuery
from gpuview.model.job import Job, Span
from gpuview.model.settings import Settings
from gpuview.model.snapshot import Absent, Listing, SourceError
from gpuview.model.source import Reader
from gpuview.model.units import DAY
from gpuview.sources.command import Result
from gpuview.sources.context import SourceContext
from gpuview.sources.schedulers import SLURM_COMMANDS
from gpuview.sources.slurm.client import checked_listing, new_separator
from gpuview.sources.slurm.runs import FIELDS, NEWER_FIELDS, parse_runs

T = TypeVar("T")

TIMEOUT_S = 120
RUNS_A_SLICE = 20_000  # slices grow while they bring fewer


def open_history(context: SourceContext) -> Reader[HistoryQuery, History]:
    return HistoryLoader(context.shared(_accounting)).read


def open_steps(context: SourceContext) -> Reader[RunQuery, RunFacts]:
    return context.shared(_accounting).read_run


def open_ending(context: SourceContext) -> Reader[RunQuery, Job]:
    return context.shared(_accounting).read_ending


def open_recent(context: SourceContext) -> Reader[int, Listing[Job]]:
    return context.shared(_accounting).read_recent


def _accounting(_settings: Settings) -> "Accounting":
    return Accounting()


class HistoryLoader:
    def __init__(self, accounting: "Accounting", clock: Callable[[], float] = time.time) -> None:
        self._accounting, self._clock = accounting, clock
        self._loading: HistoryQuery | None = None
        self._window = Span(0, 0)
        self._reached = self._slice_s = 0.0
        self._runs: dict[object, Job] = {}
        self._warning: str | None = None

    def read(self, query: HistoryQuery) -> History:
        """One more slice. After the last one, the next call starts anew."""
        if query != self._loading:
            self._window, self._runs, self._warning = query.window(self._clock()), {}, None
            self._reached = self._window.end
            self._slice_s = self._window.end if query.jobs else 8 * DAY if query.users else DAY
        window = self._window
        start = max(window.start, self._reached - self._slice_s)
        # Steps are costly for the database, so for all users they wait until a run is opened.
        steps = [] if query.users or query.jobs else ["-X"]
        self._loading = query
        found = self._accounting.ask(*steps, *_selection(query), *_between(start, self._reached))
        for facts in found.rows:  # a run that spans two slices is in both
            self._runs.setdefault((facts.run.raw_id, facts.run.submit, facts.run.start), facts.run)
        self._reached, self._warning = start, self._warning or found.warning
        self._slice_s *= 4 if len(found.rows) < RUNS_A_SLICE / 4 else 1
        runs, progress = tuple(self._runs.values()), None
        if start > window.start:
            progress = (window.end - start) / (window.end - window.start)
        else:
            self._loading, self._runs = None, {}
        warning = self._warning
        if any(run.gpus for run in runs) or (runs and self._accounting.tracks_gpus):
            runs = tuple(run._replace(gpus=0) if run.gpus is None else run for run in runs)
        elif runs and self._accounting.tracks_gpus is False:
            warning = warning or "accounting does not track GPUs here (AccountingStorageTRES)"
        return History(runs, warning, progress, window=window)


class Accounting:
    """Runs sacct, and remembers what this site's version and settings offer."""

    def read_run(self, wanted: RunQuery) -> RunFacts:
        for facts in self.ask(f"--jobs={wanted.raw_id}", keep_steps=True).rows:
            if (facts.run.raw_id, facts.run.submit) == (wanted.raw_id, wanted.submit):
                return facts
        raise SourceError("accounting no longer has this run")

    def read_ending(self, wanted: RunQuery) -> Job:
        run = self.read_run(wanted).run
        if run.end is None:
            raise SourceError("accounting has no record of its end yet")
        return run

    def read_recent(self, window_s: float) -> Listing[Job]:
        now = time.time()
        found = self.ask("-X", "-a", *_between(now - window_s, now))
        return Listing(tuple(facts.run for facts in found.rows))

    @cached_property
    def _fields(self) -> tuple[str, ...]:
        """An unknown field is fatal, so the newer ones are asked for only where they exist."""
        known = _checked(SLURM_COMMANDS.run("sacct", "-e")).split()
        return (*FIELDS, *(field for field in NEWER_FIELDS if field in known))

    @cached_property
    def tracks_gpus(self) -> bool | None:
        try:
            listed = SLURM_COMMANDS.output("sacctmgr", "-nP", "show", "tres", "format=type,name")
        except SourceError:
            return None
        return "gres|gpu" in listed.split()

    def ask(self, *options: str, keep_steps: bool = False) -> Listing[RunFacts]:
        separator = new_separator()
        # -p ends the last field too; -D keeps a requeued job's earlier runs.
        layout = "-D", "-n", "-p", "--noconvert", f"--delimiter={separator}"
        fields = "-o", ",".join(self._fields)
        parser = partial(
            parse_runs, fields=self._fields, separator=separator, keep_steps=keep_steps
        )
        result = SLURM_COMMANDS.parse(
            parser, "sacct", *layout, *options, *fields, timeout_s=TIMEOUT_S
        )
        if "Invalid user id" in result.stderr:
            return Listing(warning=result.error_line)
        return checked_listing("sacct", _checked(result))


def _checked(result: Result[T]) -> T:
    if "accounting storage is disabled" in result.stderr:
        raise Absent("Slurm's accounting is off", "The site's admins can turn it on (slurmdbd).")
    return result.checked("sacct")


def _selection(query: HistoryQuery) -> list[str]:
    narrowing = {"user": query.users, "accounts": query.accounts, "jobs": query.jobs}
    options = [f"--{name}={','.join(names)}" for name, names in narrowing.items() if names]
    return options if query.users else ["-a", *options]


def _between(start: float, end: float) -> Sequence[str]:
    """In UTC, as sacct is run: a local time may happen twice in one night."""

    def utc(epoch: float) -> str:
        return datetime.fromtimestamp(epoch, timezone.utc).strftime("%Y-%m-%dT%H:%M:%S")

    return ("-S", utc(start), "-E", utc(end + 1)) if start else ()
