"""Runs of jobs, from Slurm's accounting. A long window loads in slices, the newest first."""

import math
import time
from collections.abc import Callable, Hashable, Sequence
from datetime import datetime, timezone
from functools import cached_property, partial
from typing import TypeVar

from gpuview.model.history import History, RunFacts, RunQuery
from gpuview.model.history_query import HistoryQuery
from gpuview.model.job import RESIZING, RUNAWAY, Job
from gpuview.model.snapshot import Absent, Listing, SourceError
from gpuview.model.source import Reader
from gpuview.model.text import plural
from gpuview.model.units import DAY, HOUR, MINUTE
from gpuview.sources.command import Result
from gpuview.sources.context import SourceContext
from gpuview.sources.schedulers import SLURM_COMMANDS
from gpuview.sources.slurm import values
from gpuview.sources.slurm.client import checked_listing, new_separator
from gpuview.sources.slurm.from_controller import corrected
from gpuview.sources.slurm.memory import memory_accounting
from gpuview.sources.slurm.resized import joined, parts_of_runs, with_resized_joined
from gpuview.sources.slurm.runs import (
    FIELDS,
    FIRST_TO_MEASURE_ALL_GPUS,
    OPTIONAL_FIELDS,
    UNKNOWN_AMOUNT,
    parse_runs,
)
from gpuview.sources.slurm.site import Site, site_of

T = TypeVar("T")

TIMEOUT_S = 120
NARROWEST_S = 10 * MINUTE
RUNS_A_SLICE = 20_000  # slices grow or shrink towards so many
OVERLAP_S = 2
MAY_BE_PARTIAL = "this may be partial: no other user's run was seen, and slurmdbd may hide them"


def open_history(context: SourceContext) -> Reader[HistoryQuery, History]:
    return HistoryLoader(accounting_of(context)).read


def open_steps(context: SourceContext) -> Reader[RunQuery, RunFacts]:
    return accounting_of(context).read_run


def open_ending(context: SourceContext) -> Reader[RunQuery, Job]:
    return accounting_of(context).read_ending


def open_recent(context: SourceContext) -> Reader[int, Listing[Job]]:
    return accounting_of(context).read_recent


def accounting_of(context: SourceContext) -> "Accounting":
    return context.shared(Accounting, site_of(context))


class HistoryLoader:
    def __init__(self, accounting: "Accounting", clock: Callable[[], float] = time.time) -> None:
        self._accounting, self._clock = accounting, clock
        self._load: _Load | None = None

    def read(self, query: HistoryQuery) -> History:
        """One more slice. After the last one, the next call starts anew."""
        if not self._load or self._load.query != query:
            self._load = _Load(self._accounting, query, self._clock())
        history = self._load.next_part(self._clock())
        if history.progress is None:
            self._load = None
        return history


class _Load:
    """One window. The work for a slice does not grow with the slices before it."""

    def __init__(self, accounting: "Accounting", query: HistoryQuery, now: float) -> None:
        self._accounting, self.query, self._window = accounting, query, query.window(now)
        self._reached: float | None = self._window.end  # None once all is read
        self._slice_s = self._window.end if query.jobs else _first_slice_s(query)
        self._runs: list[Job] = []
        self._reaching_back: set[Hashable] = set()  # the runs that an earlier slice may have too
        self._warning: str | None = None
        self._runaways = 0
        self._has_runs = self._has_gpus = False

    def next_part(self, now: float) -> History:
        window, query, end = self._window, self.query, self._reached
        new = [] if end is None else self._read_slice(end, now)
        if query.part_by_part:
            self._runs = []
        self._runs += new
        if any(run.state == RESIZING for run in new):
            self._runs = with_resized_joined(self._runs)
        progress = None
        if self._reached is not None:
            progress = (window.end - self._reached) / (window.end - window.start)
        elif query.part_by_part and new:
            progress = 1.0
        is_sure_enough = self._reached is not None or bool(query.jobs and self._has_runs)
        hidden = self._accounting.hidden(query.users, if_in_doubt=not is_sure_enough)
        return History(tuple(self._runs), self._any_warning(), progress, hidden, window=window)

    def _read_slice(self, end: float, now: float) -> Sequence[Job]:
        accounting, query = self._accounting, self.query
        start = max(self._window.start, end - self._slice_s)
        # Steps are costly for the database, so for all users they wait until a run is opened.
        steps = [] if query.users or query.jobs or query.with_steps else ["-X"]
        found = accounting.ask_between(start, end, *steps, *_selection(query))
        runs = {_identity(facts.run): facts.run for facts in found.rows}
        new = [run for key, run in runs.items() if not self._was_read(key, run, end)]
        self._reaching_back.update(key for key, run in runs.items() if _began_by(run, start))
        self._reached = start if start > self._window.start else None
        self._warning = self._warning or found.warning
        growth = min(4, RUNS_A_SLICE / max(1, len(new)))
        self._slice_s = max(NARROWEST_S, self._slice_s * growth)
        marked = corrected(new, accounting.site, now)
        self._runaways += sum(run.state == RUNAWAY for run in marked)
        self._has_runs |= bool(new)
        self._has_gpus |= any(run.gpus for run in new)
        if new and (self._has_gpus or accounting.tracks_gpus):
            return [run._replace(gpus=0) if _lists_no_gpus(run) else run for run in marked]
        return marked

    def _was_read(self, key: Hashable, run: Job, end: float) -> bool:
        is_first_slice = end == self._window.end
        return not is_first_slice and (key in self._reaching_back or not _began_by(run, end))

    def _any_warning(self) -> str | None:
        if self._warning or self._runaways:
            count = plural(self._runaways, "runaway record")
            return self._warning or f"{count} not counted: accounting never heard of the end"
        if self._has_runs and not self._has_gpus and self._accounting.tracks_gpus is False:
            return "accounting does not track GPUs here (AccountingStorageTRES)"
        return None


def _began_by(run: Job, time: float) -> bool:
    return min(run.submit or 0, run.start or math.inf) <= time + OVERLAP_S


def _first_slice_s(query: HistoryQuery) -> float:
    """Where memory is to stay bounded, a slice must be small until the site's pace is known."""
    return 2 * HOUR if query.part_by_part else 8 * DAY if query.users else DAY


def _identity(run: Job) -> Hashable:
    return run.raw_id, run.submit, run.start


def _lists_no_gpus(run: Job) -> bool:
    return run.gpus is None and run.gpu_fraction != UNKNOWN_AMOUNT


class Accounting:
    """Runs sacct, and remembers what this site's version and settings offer."""

    def __init__(self, site: Site) -> None:
        self.site = site
        self._widest_s = math.inf
        self._has_seen_others = False

    def hidden(self, users: Sequence[str] = (), if_in_doubt: bool = True) -> str | None:
        """Says what slurmdbd keeps from me of those users' runs, or of everybody's."""
        site = self.site
        if tuple(users) == (site.me,):
            return None
        if site.knows_databases_privacy:
            return site.hidden("jobs", by=site.database)
        may_hide = if_in_doubt and not self._has_seen_others and not site.is_operator
        return MAY_BE_PARTIAL if may_hide else None

    def read_run(self, wanted: RunQuery) -> RunFacts:
        records = self.ask(f"--jobs={wanted.raw_id}", keep_steps=True).rows
        own = [facts for facts in records if facts.run.raw_id == wanted.raw_id]
        runs = parts_of_runs(facts.run for facts in own)
        for restarts, parts in enumerate(runs):
            if wanted.submit in (submitted := {part.submit for part in parts}):
                steps = (
                    step for each in own if each.run.submit in submitted for step in each.steps
                )
                (run,) = corrected([joined(parts)], self.site, time.time())
                others = tuple(joined(each) for each in runs if each is not parts)
                run = run._replace(restarts=run.restarts or restarts)
                return RunFacts(run, tuple(steps), others)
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
        """An unknown field is fatal, so the optional ones are asked for only where they exist."""
        known = _checked(SLURM_COMMANDS.run("sacct", "-e")).split()
        return (*FIELDS, *(field for field in OPTIONAL_FIELDS if field in known))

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
        # Only my own submit lines are shown, so they are not asked of everybody's runs.
        is_narrow = any(x.startswith("--jobs=") or x == f"--user={self.site.me}" for x in options)
        names = [name for name in self._fields if is_narrow or name != "SubmitLine"]
        fields = "-o", ",".join(names)
        parser = partial(
            parse_runs,
            fields=names,
            me=self.site.me,
            separator=separator,
            keep_steps=keep_steps,
            cluster=self.site.name,
            memory=memory_accounting(self.site.controller.settings),
        )
        result = self.site.commands.parse(
            parser, "sacct", *layout, *options, *fields, timeout_s=TIMEOUT_S
        )
        if "Invalid user id" in result.stderr:
            return Listing(warning=result.error_line)
        found = checked_listing("sacct", _checked(result))
        me = self.site.me
        self._has_seen_others |= any(facts.run.user != me for facts in found.rows)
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


def utc(epoch: float) -> str:
    """Slurm's commands are run in UTC, since a local time may happen twice in one night."""
    return datetime.fromtimestamp(epoch, timezone.utc).strftime("%Y-%m-%dT%H:%M:%S")


def _between(start: float, end: float) -> Sequence[str]:
    return ("-S", utc(start), "-E", utc(end + 1)) if start else ()
