"""Reads Grid Engine's finished jobs from qacct."""

import math
import re
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import partial
from typing import NamedTuple

from gpuview.model.history import History, RunQuery
from gpuview.model.history_query import HistoryQuery
from gpuview.model.job import Job, JobId, Span, Usage
from gpuview.model.snapshot import Listing, SourceError
from gpuview.model.source import Reader
from gpuview.model.text import clean
from gpuview.model.units import DAY, known_total
from gpuview.schedulers.grid_engine.dialect import GRID_ENGINE
from gpuview.sources.context import SourceContext
from gpuview.sources.schedulers import SGE_COMMANDS
from gpuview.sources.sge import values
from gpuview.sources.sge.grid import GridEngine
from gpuview.sources.sge.my_jobs import jobs_of
from gpuview.sources.sge.site import Consumables, Resource, gpu_fields

TIMEOUT_S = 120
LIMIT_ENFORCED = 37
TIME_LIMIT_ENFORCED = 44
LONGEST_RUN_S = 90 * DAY
SIGNALLED = 128

_TOTALS = re.compile(r"^(?:Total System Usage|OWNER +WALLCLOCK)", re.MULTILINE)
# The first figure under the heading. With no runs, nothing follows the line.
_TOTAL_TIME = re.compile(r"WALLCLOCK.*\n=+\n(?:\s*\Z|\S* +(\d{1,18})\b)")
_PARALLEL = re.compile(r"^granted_pe +(?!NONE)\S", re.MULTILINE)
_NOTHING_RECORDED = re.compile(r"no jobs running since startup|job (id|name) \S+ not found")


class _Part(NamedTuple):
    """One accounting record of a parallel job: the job's own, or that of one of its tasks."""

    run: Job
    is_task: bool  # True only if the record is marked as a task's


def open_history(context: SourceContext) -> Reader[HistoryQuery, History]:
    return partial(read_history, context.shared(GridEngine, context.settings))


def open_ending(context: SourceContext) -> Reader[RunQuery, Job]:
    return partial(read_ending, context.shared(GridEngine, context.settings))


def read_history(cell: GridEngine, query: HistoryQuery) -> History:
    window = query.window(time.time())
    selects_by_end = cell.flavour.startswith("SGE 8")  # the others may fail on -E
    selection = _selection(query, window, selects_by_end)
    result = SGE_COMMANDS.run("qacct", *selection, timeout_s=TIMEOUT_S)
    empty = _NOTHING_RECORDED.search(result.stdout[:200] + result.stderr)
    text = "" if empty else result.checked("qacct")
    warning = None
    try:
        consumables = cell.consumables
    except SourceError as error:  # qacct reads a file, and works with qmaster down
        consumables = Consumables(None, None)
        warning = f"no GPU counts: {error}"
    listing = parse_history(text, consumables)
    if listing.warning and not listing.rows:
        raise SourceError("qacct: its output could not be understood")
    wanted = tuple(run for run in listing.rows if _is_wanted(run, query, window))
    if not selects_by_end:
        wanted = tuple(run for run in wanted if (run.end or run.submit or 0) >= window.start)
        warning = warning or _unread_runs(query, window)
    elif wanted and _PARALLEL.search(text):
        try:
            wanted = _without_unfinished(wanted, query)
        except SourceError as error:
            warning = warning or f"tasks of a running parallel job may be listed as runs: {error}"
    return History(wanted, listing.warning or warning, window=window)


def _without_unfinished(runs: Sequence[Job], query: HistoryQuery) -> tuple[Job, ...]:
    """Leaves out the finished tasks of parallel jobs that still run.

    Son of Grid Engine does not mark a task's record, so only the queue tells it from a run's.
    """
    began = {job.id: job.start for job in jobs_of(query.users or ["*"]).rows if job.nodes}
    return tuple(run for run in runs if (run.start or 0) < (began.get(run.id) or math.inf))


def read_ending(cell: GridEngine, wanted: RunQuery) -> Job:
    """Returns the accounting record of how a run ended, or raises SourceError if there is none.

    Ids are reused and jobs restarted, so only a record that ends after the start counts.
    """
    began = wanted.start or wanted.submit or 0
    for run in reversed(read_history(cell, HistoryQuery(jobs=(wanted.raw_id,))).rows):
        if run.raw_id == wanted.raw_id and (run.end or run.submit or 0) >= began:
            return run
    raise SourceError("accounting has no record of its end yet")


def _selection(query: HistoryQuery, window: Span, selects_by_end: bool) -> list[str]:
    """Returns the qacct options that select the query's jobs, as far as qacct can.

    It takes one job and one owner at most, so the caller has to filter the answer further.
    """
    options = ["-j"]
    if len(query.jobs) == 1:
        options.append(str(JobId.parse(query.jobs[0]).number))
    options += _owner(query)
    if selects_by_end and window.start:
        options += "-E", "-b", _stamp(window.start)
    elif not selects_by_end and (start := _earliest_start(query, window)):
        options += "-b", _stamp(start)
    return options


def _owner(query: HistoryQuery) -> list[str]:
    return ["-o", *query.users] if len(query.users) == 1 else []


def _stamp(moment: float) -> str:
    return datetime.fromtimestamp(moment).strftime("%Y%m%d%H%M.%S")


def _earliest_start(query: HistoryQuery, window: Span) -> float | None:
    """Returns from when runs are read where qacct selects by their start, or None for all."""
    start = window.start - LONGEST_RUN_S
    return start if start > DAY and len(query.jobs) != 1 else None


def _unread_runs(query: HistoryQuery, window: Span) -> str | None:
    """Returns a warning if a run that began too early to be read may reach into the window.

    The records of all earlier runs could fill gigabytes, so only their total time is asked for.
    """
    if not (start := _earliest_start(query, window)):
        return None
    result = SGE_COMMANDS.run("qacct", *_owner(query), "-e", _stamp(start), timeout_s=TIMEOUT_S)
    if _NOTHING_RECORDED.search(result.stderr):
        return None
    total = _TOTAL_TIME.search(result.stdout)
    if total and float(total[1] or 0) < LONGEST_RUN_S:
        return None
    day = f"{datetime.fromtimestamp(start):%Y-%m-%d}"
    return f"runs that began before {day} were not read, and may reach into this window"


def _is_wanted(run: Job, query: HistoryQuery, window: Span) -> bool:
    numbers = {JobId.parse(job).number for job in query.jobs}
    return (
        (not query.users or run.user in query.users)
        and (not query.accounts or run.account in query.accounts)
        and (not numbers or JobId.parse(run.id).number in numbers)
        and (run.start or run.submit or 0) <= window.end
    )


def parse_history(text: str, consumables: Consumables) -> Listing[Job]:
    banner, *blocks = re.split(r"^={20,}$", _TOTALS.split(text, maxsplit=1)[0], flags=re.MULTILINE)
    runs = []
    unreadable = int(bool(banner.strip()) and not blocks)
    parallel: dict[str, list[_Part]] = defaultdict(list)
    for block in blocks:
        pairs = (clean(line).partition(" ") for line in block.split("\n"))
        record = {key: value.strip() for key, _, value in pairs}
        if (
            not re.fullmatch(r"[0-9]{1,18}", record.get("jobnumber", ""))
            or "exit_status" not in record
        ):
            unreadable += 1
        elif _given(record, "granted_pe") or _given(record, "pe_taskid"):
            run = _run(record, consumables)
            parallel[run.id].append(_Part(run, is_task=bool(_given(record, "pe_taskid"))))
        else:
            runs.append(_run(record, consumables))
    runs += (run for parts in parallel.values() for run in _whole_runs(parts))
    return Listing.of(runs, unreadable)


def _whole_runs(parts: Sequence[_Part]) -> list[Job]:
    """Merges the records of a parallel job's tasks into one Job for each run.

    Without accounting_summary, each task has a record like the job's own, and only some flavours
    mark it as a task's. But a task is submitted after its job, starts while the job runs, and is
    written before it.
    """
    runs: list[Job] = []
    last_first = parts[::-1]
    for part, is_task in sorted(last_first, key=lambda p: (p.is_task, p.run.submit or 0)):
        at = next((at for at, run in enumerate(runs) if _starts_within(part, run)), None)
        if at is not None:  # the records do not tell what memory was in use at the same time
            cpu_s = known_total([runs[at].usage.cpu_s, part.usage.cpu_s])
            runs[at] = runs[at].with_usage(cpu_s=cpu_s, mem_peak_bytes=None)
        elif not is_task:
            runs.append(part)
    return runs


def _starts_within(task: Job, run: Job) -> bool:
    if not (run.start and run.end and task.start):
        return False
    return run.start <= task.start <= run.end


def _given(record: Mapping[str, str], key: str) -> str | None:
    value = record.get(key)
    return None if value in ("", "NONE", "undefined", "UNKNOWN", "-/-") else value


def _run(record: Mapping[str, str], consumables: Consumables) -> Job:
    task = record.get("taskid", "")
    job_id = record["jobnumber"] + (f".{task}" if re.fullmatch("[1-9][0-9]{0,17}", task) else "")
    asked = record.get("category") or record.get("submit_cmd") or record.get("submit_cmd_line")
    requests = values.resources(",".join(re.findall(r"(?:^| )-l (\S+)", asked or "")))
    slots = values.whole(record.get("slots")) or 1
    share = consumables.share("", slots, requests)

    def is_known(resource: Resource | None) -> bool:
        """Returns whether the record shows how much of the resource the job asked for.

        Only the category has every request: a command line lacks what the script asks for.
        """
        return bool(record.get("category") or (resource and resource.is_named_in(requests)))

    start, end = values.epoch(record.get("start_time")), values.epoch(record.get("end_time"))
    elapsed_s = max(0, end - start) if start and end else 0
    limit_s = values.amount(requests.get("h_rt"))
    failed, _, cause = record.get("failed", "0").partition(":")
    failed_code = values.whole(failed) or 0
    status = values.whole(record.get("exit_status", "").partition(" ")[0]) if start else None
    signal = status - SIGNALLED if status and failed_code and status > SIGNALLED else None
    is_at_limit = limit_s and elapsed_s >= limit_s - 1
    if failed_code == TIME_LIMIT_ENFORCED or (failed_code == LIMIT_ENFORCED and is_at_limit):
        state = "TIMEOUT"
    elif _given(record, "deleted_by"):
        state = "CANCELLED"
    else:
        state = "FAILED" if failed_code or status else "COMPLETED"
    host = _given(record, "hostname")
    return Job(
        id=job_id,
        raw_id=job_id,
        name=record.get("jobname", ""),
        user=record.get("owner", "?"),
        state=state,
        scheduler=GRID_ENGINE.name,
        group=_given(record, "group"),
        account=_given(record, "project") or _given(record, "account"),
        partition=_given(record, "qname"),
        reason=cause.strip() or None,
        submit=values.epoch(record.get("qsub_time")),
        start=start,
        end=end,
        elapsed_s=elapsed_s,
        limit_s=limit_s,
        nodes=(host,) if host else (),
        cpus=slots,
        mem_bytes=share.mem_bytes if is_known(consumables.memory) else None,
        **gpu_fields(share.gpus if is_known(consumables.gpu) else None),
        workdir=_given(record, "cwd"),
        usage=Usage(
            mem_peak_bytes=values.whole(record.get("maxvmem")) or None,
            cpu_s=values.amount(record.get("cpu")),
        ),
        ended_by=_given(record, "deleted_by"),
        exit_code=0 if signal else status,
        signal=signal,
    )
