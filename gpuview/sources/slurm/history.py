"""Runs of jobs, from Slurm's accounting. A long window loads in slices, the newest first."""

import math
import time
from collections.abc import Callable, Hashable, Sequence
from datetime import datetime, timezone
from functools import cached_property, partial
from typing import TypeVar

from gpuview.model.history import History, HistoryQuery, RunFacts, RunQuery
from gpuview.model.job import Job, Span
from gpuview.model.snapshot import Absent, Listing, SourceError
from gpuview.model.source import Reader
from gpuview.model.units import DAY, MINUTE
from gpuview.sources.command import Result
from gpuview.sources.context import SourceContext
from gpuview.sources.schedulers import SLURM_COMMANDS
from gpuview.sources.slurm import values
from gpuview.sources.slurm.client import checked_listing, new_separator
from gpuview.sources.slurm.runaways import runaway_warning, with_runaways_marked
from gpuview.sources.slurm.runs import FIELDS, NEWER_FIELDS, UNKNOWN_AMOUNT, parse_runs
from gpuview.sources.slurm.site import Site, site_of

T = TypeVar("T")

TIMEOUT_S = 120
NARROWEST_S = 30 * MINUTE
FIRST_TO_MEASURE_ALL_GPUS = (24, 5, 1)  # before it, only a step's last GPU counted
RUNS_A_SLICE = 20_000  # slices grow while they bring fewer


def open_history(context: SourceContext) -> Reader[HistoryQuery, History]:
    return HistoryLoader(_accounting(context)).read


def open_steps(context: SourceContext) -> Reader[RunQuery, RunFacts]:
    return _accounting(context).read_run


def open_ending(context: SourceContext) -> Reader[RunQuery, Job]:
    return _accounting(context).read_ending


def open_recent(context: SourceContext) -> Reader[int, Listing[Job]]:
    return _accounting(context).read_recent


def _accounting(context: SourceContext) -> "Accounting":
    return context.shared(Accounting, site_of(context))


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
        found = self._accounting.ask_between(start, self._reached, *steps, *_selection(query))
        # A run that spans two slices is in both.
        new = [facts.run for facts in found.rows if _identity(facts.run) not in self._runs]
        for run in with_runaways_marked(new, self._accounting.site, self._clock()):
            self._runs.setdefault(_identity(run), run)
        self._reached, self._warning = start, self._warning or found.warning
        self._slice_s *= 4 if len(found.rows) < RUNS_A_SLICE / 4 else 1
        runs, progress = tuple(self._runs.values()), None
        if start > window.start:
            progress = (window.end - start) / (window.end - window.start)
        else:
            self._loading, self._runs = None, {}
        warning = self._warning or runaway_warning(runs)
        if any(run.gpus for run in runs) or (runs and self._accounting.tracks_gpus):
            runs = tuple(run._replace(gpus=0) if _lists_no_gpus(run) else run for run in runs)
        elif runs and self._accounting.tracks_gpus is False:
            warning = warning or "accounting does not track GPUs here (AccountingStorageTRES)"
        return History(runs, warning, progress, self._accounting.hidden(query.users), window=window)


def _identity(run: Job) -> Hashable:
    return run.raw_id, run.submit, run.start


def _lists_no_gpus(run: Job) -> bool:
    return run.gpus is None and run.gpu_fraction != UNKNOWN_AMOUNT


class Accounting:
    """Runs sacct, and remembers what this site's version and settings offer."""

    def __init__(self, site: Site) -> None:
        self.site = site
        self._widest_s = math.inf

    def hidden(self, users: Sequence[str] = ()) -> str | None:
        site = self.site
        return None if tuple(users) == (site.me,) else site.hidden("jobs", by=site.database)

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
        found = self.ask_between(now - window_s, now, "-X", "-a")
        return Listing(tuple(facts.run for facts in found.rows), hidden=self.hidden())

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

    def ask_between(self, start: float, end: float, *options: str) -> Listing[RunFacts]:
        """slurmdbd refuses a window that is wider than its MaxQueryTimeRange. Then it is halved."""
        if not start or end - start <= self._widest_s:
            try:
                return self.ask(*options, *_between(start, end))
            except SourceError as error:
                if "Too wide" not in str(error) or not start or end - start < NARROWEST_S:
                    raise
                self._widest_s = 0.75 * (end - start)
        middle = (start + end) // 2
        newer, older = (
            self.ask_between(middle, end, *options),
            self.ask_between(start, middle, *options),
        )
        return Listing(newer.rows + older.rows, newer.warning or older.warning)

    def ask(self, *options: str, keep_steps: bool = False) -> Listing[RunFacts]:
        separator = new_separator()
        # -p ends the last field too; -D keeps a requeued job's earlier runs.
        layout = "-D", "-n", "-p", "--noconvert", f"--delimiter={separator}"
        fields = "-o", ",".join(self._fields)
        parser = partial(
            parse_runs,
            fields=self._fields,
            separator=separator,
            keep_steps=keep_steps,
            cluster=self.site.name,
        )
        result = self.site.commands.parse(
            parser, "sacct", *layout, *options, *fields, timeout_s=TIMEOUT_S
        )
        if "Invalid user id" in result.stderr:
            return Listing(warning=result.error_line)
        found = checked_listing("sacct", _checked(result))
        if () < values.version(self.site.controller.settings) < FIRST_TO_MEASURE_ALL_GPUS:
            return Listing(tuple(map(_without_partial_peak, found.rows)), found.warning)
        return found


def _without_partial_peak(facts: RunFacts) -> RunFacts:
    run = facts.run
    if run.usage.gpu_util_peak_pct is None or run.gpus == 1:
        return facts
    from_jobstats = run.usage.gpu_mem_bytes if run.usage.gpu_mem_pct is not None else None
    return facts._replace(run=run.with_usage(gpu_util_peak_pct=None, gpu_mem_bytes=from_jobstats))


def _checked(result: Result[T]) -> T:
    if "accounting storage is disabled" in result.stderr:
        raise Absent("Slurm's accounting is off", "The site's admins can turn it on (slurmdbd).")
    if "Too wide" in result.stderr:  # some versions say more after it, or exit with 0
        raise SourceError("sacct: Too wide of a date range in query")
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
