"""What the options of the command line ask for: a filter, a scope and a form of output."""

import math
import os
import sys
from datetime import date, timedelta
from typing import Any

from gpuview.analysis.verdicts.judge import parts_for
from gpuview.model.backend import Backend
from gpuview.model.dates import date_reading, parse_date
from gpuview.model.history_query import HistoryQuery
from gpuview.model.hostlist import split_list
from gpuview.model.job import is_job_id
from gpuview.model.queue_query import QueueQuery
from gpuview.model.readings import WINDOWS
from gpuview.model.stacks import BRIEF_LOOK_S, LONGEST_LOOK_S
from gpuview.model.text import clean
from gpuview.model.units import format_duration, parse_time_limit
from gpuview.reports.commands import SBATCH, Options, duration_of
from gpuview.reports.output import Output, UsageError
from gpuview.schedulers.slurm.options import read_request
from gpuview.tables.filter import Filter
from gpuview.tables.filter_parser import checked
from gpuview.tables.table import TIME_GROUPINGS
from gpuview.views.findings import kinds_asked_for
from gpuview.views.queries import about_jobs, history_query, queue_query
from gpuview.views.view import Scope

MOST_QUEUE_COMMANDS = 16

_FILTER_FLAGS = (
    "user", "job", "queue", "host", "account", "partition", "qos", "group", "name", "state", "node",
)  # fmt: skip
_FORMATS = {"json": "json", "csv": "csv", "parsable": "pipes"}


def filter_of(options: Options, me: str) -> Filter:
    flags = Filter()
    for name in _FILTER_FLAGS:
        values = [
            clean(value).strip() for given in options.get(name, ()) for value in split_list(given)
        ]
        if name in options and not values:
            raise UsageError(f"the {name} that was given is empty")
        if name == "user" and "me" in options:
            values.append(me)
        flags = flags.with_term(name, *values, sign="=" if name == "name" else ":")
    if not flags and "filter" not in options:
        return flags
    from gpuview.views.catalogue import VOCABULARY, parse_filter  # which imports every view

    typed = [parse_filter(text, me) for text in options.get("filter", ())]
    return Filter(checked(flags, VOCABULARY, me).terms + sum((each.terms for each in typed), ()))


def output_of(options: Options) -> Output:
    formats: list[Any] = [form for flag, form in _FORMATS.items() if flag in options] or ["text"]
    if len(formats) > 1:
        raise UsageError("--json, --csv and -P do not go together")
    if "type_columns" in options and formats[0] not in ("csv", "pipes"):
        raise UsageError("--type-columns goes with --csv or -P")
    by = options.get("by", "").lower().replace(",", " ").split()
    if "previous" in options and not (by and set(by).isdisjoint(TIME_GROUPINGS)):
        raise UsageError("--previous goes with --by, and not by day, week or month")
    return Output(
        format=formats[0],
        header="no_header" not in options,
        sort=options.get("sort"),
        by=",".join(by) if "by" in options else None,
        columns=tuple(name.strip() for name in split_list(options.get("shown", ""))),
        colour=options.get("color", "auto"),
        is_check="check" in options,
        type_columns="type_columns" in options,
        with_previous="previous" in options,
    )


def scope_of(command: str, options: Options, wanted: Filter, backend: Backend) -> Scope:
    if command == "free" and backend.me in wanted.wanted("user"):
        wanted = wanted.without("user")  # what I could get does not depend on where my jobs are
    scopes = {
        "why": _scope_of_why,
        "wait": _scope_of_wait,
        "plan": _scope_of_plan,
        "where": _scope_of_where,
        "metrics": _scope_of_why,
        "compare": _scope_of_compare,
        "notices": _scope_of_notices,
    }
    scope = scopes.get(command, _scope)(options, wanted, backend)
    return scope._replace(metric=options.get("metric"), is_over_time="over_time" in options)


def _scope(options: Options, wanted: Filter, backend: Backend) -> Scope:
    now = backend.clock()
    try:
        start = parse_date(options["start"], now) if "start" in options else None
        end = parse_date(options["end"], now, after=start) if "end" in options else None
        job_time_s = parse_time_limit(options["time"]) if "time" in options else 0
    except ValueError as error:
        raise UsageError(error) from None
    if start and start > (end or now):
        raise UsageError("the start lies after the end")
    typed_dates = (options[key] for key in ("start", "end") if key in options)
    readings = [*wanted.readings, *filter(None, map(date_reading, typed_dates))]
    if end and start == end:
        readings.append(_empty_window(end))
    for reading in readings:
        print(f"gpuview: {clean(reading)}", file=sys.stderr)
    me = None if "all_users" in options else backend.me
    needs_steps = "causes" in options or "steps" in parts_for(kinds_asked_for(wanted))
    history = history_query(HistoryQuery(start=start, end=end, with_steps=needs_steps), wanted, me)
    return Scope(
        wanted,
        history,
        WINDOWS[options.get("window", "1h")],
        job_time_s,
        queue_query(wanted, MOST_QUEUE_COMMANDS),
    )


def _scope_of_why(options: Options, wanted: Filter, backend: Backend) -> Scope:
    """Tells job ids, logs and saved evidence apart. A file named as an id is given as ./4821."""
    from gpuview.reports.save import is_evidence, read_evidence

    subjects = options.get("subjects", ())
    paths = dict.fromkeys(os.path.abspath(each) for each in subjects if not is_job_id(each))
    saved = [evidence for path in filter(is_evidence, paths) for evidence in read_evidence(path)]
    logs = (clean(path) for path in paths if not is_evidence(path))
    scope = _scope({"start": "24h", **options}, wanted, backend)
    scope = scope._replace(files=tuple(logs), saved=tuple(saved))
    if job_ids := list(filter(is_job_id, (*subjects, *wanted.wanted("job")))):
        return about_jobs(scope, job_ids, MOST_QUEUE_COMMANDS)
    return (
        scope
        if wanted.only("user", "job")
        else scope._replace(queue=QueueQuery.of_user(backend.me))
    )


def _job_ids(options: Options, wanted: Filter) -> list[str]:
    job_ids = [*options.get("subjects", ()), *wanted.wanted("job")]
    if wrong := [each for each in job_ids if not is_job_id(each)]:
        raise UsageError(f"'{wrong[0]}' is not a job id such as 4821 or 4821_3")
    return job_ids


def _scope_of_where(options: Options, wanted: Filter, _backend: Backend) -> Scope:
    job_ids = _job_ids(options, wanted)
    if len(job_ids) + ("pid" in options) != 1:
        raise UsageError("where takes the id of one job, as in 'gpuview where 4821', or --pid")
    seconds = duration_of(options, "look", "--for")
    if seconds is not None and not BRIEF_LOOK_S < seconds <= LONGEST_LOOK_S:
        raise UsageError(f"--for takes from 2s to {format_duration(LONGEST_LOOK_S)}")
    look_s = math.ceil(seconds or BRIEF_LOOK_S)
    scope = Scope(wanted.without("job"), pid=options.get("pid"), look_s=look_s)
    return about_jobs(scope, job_ids) if job_ids else scope


def _scope_of_compare(options: Options, wanted: Filter, backend: Backend) -> Scope:
    _job_ids(options, wanted)
    return _scope_of_why(options, wanted.without("job"), backend)


def _scope_of_notices(options: Options, wanted: Filter, backend: Backend) -> Scope:
    scope = _scope({**options, "all_users": True}, wanted, backend)
    over = options.get("over", scope.over_gpu_hours)
    if not 0 <= over < math.inf:
        raise UsageError("--over takes a number of GPU-hours, such as 50")
    return scope._replace(over_gpu_hours=over)


def _scope_of_wait(options: Options, wanted: Filter, backend: Backend) -> Scope:
    _job_ids(options, Filter())
    return _scope_of_why(options, wanted, backend)._replace(until=options.get("until", "end"))


def _scope_of_plan(options: Options, wanted: Filter, backend: Backend) -> Scope:
    given = tuple(
        (name.removeprefix(SBATCH), clean(value))
        for name, value in options.items()
        if name.startswith(SBATCH)
    )
    try:
        read_request((), given)
    except ValueError as error:
        raise UsageError(error) from None
    subject = options.get("subject") or next(iter(wanted.wanted("job")), None)
    scope = _scope(options, wanted.with_term("job"), backend)
    return scope._replace(plan_options=given, plan_subject=subject and clean(subject))


def _empty_window(end: float) -> str:
    next_day = date.fromtimestamp(end) + timedelta(days=1)
    return (
        f"a day is read as its start, so this window is empty; for all of it, write -E {next_day}"
    )
