"""Wires the sources to a report or to the app, and imports no more than that takes."""

import contextlib
import errno
import gc
import io
import os
import signal
import sys
from collections.abc import Sequence
from dataclasses import fields
from datetime import date, timedelta
from typing import TYPE_CHECKING, Any, NoReturn

from gpuview import arguments, config
from gpuview.model.backend import Backend
from gpuview.model.dates import date_reading, parse_date
from gpuview.model.failures import limit_reached
from gpuview.model.history import HistoryQuery
from gpuview.model.hostlist import split_list
from gpuview.model.job import JobId, is_job_id
from gpuview.model.queue_query import QueueQuery
from gpuview.model.readings import WINDOWS
from gpuview.model.settings import Settings
from gpuview.model.snapshot import SourceError
from gpuview.model.text import clean
from gpuview.model.units import parse_time_limit
from gpuview.reports.commands import REPORTS, SBATCH, Options
from gpuview.reports.printing import Output, UsageError, print_report
from gpuview.sources import debug, ulimits
from gpuview.sources.children import end_all
from gpuview.tables.filter import Filter
from gpuview.tables.filter_parser import FilterError, checked
from gpuview.views.queries import about_jobs, history_query, queue_query
from gpuview.views.view import Scope

if TYPE_CHECKING:
    from gpuview.monitor.early import EarlyMonitor

WRONG_USAGE = 2
MOST_QUEUE_COMMANDS = 16
_WRITE_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO, errno.EBADF)

_REPORT_ONLY = ("json", "csv", "no_header", "sort", "by", "parsable", "shown", "color", "check")
_FILTER_FLAGS = (
    "user",
    "job",
    "queue",
    "host",
    "account",
    "partition",
    "qos",
    "group",
    "name",
    "state",
    "node",
)
_FORMATS = {"json": "json", "csv": "csv", "parsable": "pipes"}


def main(argv: Sequence[str] | None = None) -> NoReturn:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda caught, _: exit_now(128 + caught))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace", encoding=None if sys.stdout.isatty() else "utf-8")
    try:
        ulimits.keep_address_space_small()
        status = run(argv)
        sys.stdout.flush()
        exit_now(status)
    except BrokenPipeError:  # as in `gpuview jobs | head`
        exit_now(128 + signal.SIGPIPE)
    except Exception as error:
        if cause := limit_reached(error) or _write_error(error):
            print(f"gpuview: {cause}", file=sys.stderr)
        else:
            sys.excepthook(*sys.exc_info())
        exit_now(1)


def _write_error(error: Exception) -> str | None:
    if isinstance(error, OSError) and error.errno in _WRITE_ERRORS:
        return f"cannot write the output: {error.strerror}"
    return None


def exit_now(status: int) -> NoReturn:
    """An ordinary exit would wait for threads that may be stuck in a driver or a file system."""
    end_all()
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError, RuntimeError):
            stream.flush()
    os._exit(status)


def run(argv: Sequence[str] | None) -> int:
    words = sys.argv[1:] if argv is None else argv
    parser = arguments.build_parser(words)
    options = arguments.parse(parser, words)
    command = options.get("command")
    if "version" in options:
        from importlib.metadata import version

        print("gpuview", version("gpuview-tui"))
        return 0
    if command == "completion":
        import shtab

        print(shtab.complete(parser, options["shell"]))
        return 0
    if command == "probe":
        from gpuview.sources.telemetry.probe import serve

        gc.enable()
        return serve(options.get("only_on"))
    if command == "record":
        return _record(options)
    try:
        flags = {key.name: options[key.name] for key in fields(Settings) if key.name in options}
        settings = config.load(options.get("config"), flags)
        if command == "config":
            from gpuview.reports.settings import as_toml

            print(f"# Your own file is {config.user_file()}\n\n{as_toml(settings)}", end="")
            return 0
        _open_debug_log(options.get("debug"))
        backend = _backend(settings, demo="demo" in options)
        wanted = _filter(options, backend.me)
        if command == "log":
            return _print_log(options, backend)
        if command and is_job_id(command):
            wants_a_report = options.get("subjects") or not options.keys().isdisjoint(_REPORT_ONLY)
            if _has_a_terminal() and not wants_a_report:
                return _open_app(options, wanted, backend, job_id=command)
            options["subjects"], command = [command, *options.get("subjects", ())], "why"
        if command:
            scopes = {"why": _scope_of_why, "wait": _scope_of_why, "plan": _scope_of_plan}
            output, scope = _output(options), scopes.get(command, _scope)(options, wanted, backend)
            if command == "wait":
                return _wait(scope._replace(until=options.get("until", "end")), output, backend)
            return print_report(REPORTS[command].views(options), scope, output, backend)
        return _open_app(options, wanted, backend)
    except (config.ConfigError, FilterError, UsageError) as error:
        print(f"gpuview: {clean(str(error))}", file=sys.stderr)
        return WRONG_USAGE


def _record(options: Options) -> int:
    from gpuview.sources.recordings.recorder import NOT_IN_A_JOB, record

    def load_settings() -> Settings:
        try:
            return config.load(options.get("config"), {})
        except config.ConfigError as error:
            raise SourceError(str(error)) from None

    gc.enable()
    if record(load_settings):
        return 0
    print(f"gpuview: {NOT_IN_A_JOB}", file=sys.stderr)
    return WRONG_USAGE


def _open_debug_log(path: str | None) -> None:
    try:
        if path is not None:
            debug.open_log(path)
    except OSError as error:
        raise UsageError(f"--debug {path}: {error.strerror}") from None


def _backend(settings: Settings, demo: bool) -> Backend:
    if demo:
        from gpuview.sources.demo.backend import demo_backend

        return demo_backend(settings)
    from gpuview.sources.live import live_backend

    return live_backend(settings)


def _filter(options: Options, me: str) -> Filter:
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
    from gpuview.views.catalogue import VOCABULARY, parse_filter

    typed = [parse_filter(text, me) for text in options.get("filter", ())]
    return Filter(checked(flags, VOCABULARY, me).terms + sum((each.terms for each in typed), ()))


def _output(options: Options) -> Output:
    formats: list[Any] = [form for flag, form in _FORMATS.items() if flag in options] or ["text"]
    if len(formats) > 1:
        raise UsageError("--json, --csv and -P do not go together")
    if "type_columns" in options and formats[0] not in ("csv", "pipes"):
        raise UsageError("--type-columns goes with --csv or -P")
    return Output(
        format=formats[0],
        header="no_header" not in options,
        sort=options.get("sort"),
        by=",".join(options["by"].lower().replace(",", " ").split()) if "by" in options else None,
        columns=tuple(name.strip() for name in split_list(options.get("shown", ""))),
        colour=options.get("color", "auto"),
        is_check="check" in options,
        type_columns="type_columns" in options,
    )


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
    history = history_query(HistoryQuery(start=start, end=end), wanted, me)
    return Scope(
        wanted,
        history,
        WINDOWS[options.get("window", "1h")],
        job_time_s,
        queue_query(wanted, MOST_QUEUE_COMMANDS),
    )


def _scope_of_why(options: Options, wanted: Filter, backend: Backend) -> Scope:
    """A file whose name reads as an id is given as ./4821."""
    subjects = options.get("subjects", ())
    files = (clean(os.path.abspath(each)) for each in subjects if not is_job_id(each))
    scope = _scope({"start": "24h", **options}, wanted, backend)
    scope = scope._replace(files=tuple(dict.fromkeys(files)))
    if job_ids := list(filter(is_job_id, (*subjects, *wanted.wanted("job")))):
        return about_jobs(scope, job_ids, MOST_QUEUE_COMMANDS)
    return (
        scope
        if wanted.only("user", "job")
        else scope._replace(queue=QueueQuery.of_user(backend.me))
    )


def _scope_of_plan(options: Options, wanted: Filter, backend: Backend) -> Scope:
    from gpuview.schedulers.slurm.options import read_request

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


def _wait(scope: Scope, output: Output, backend: Backend) -> int:
    from gpuview.reports.wait import wait

    if scope.files:
        raise UsageError(
            f"'{os.path.basename(scope.files[0])}' is not a job id such as 4821 or 4821_3"
        )
    gc.enable()
    return wait(scope, output, backend)


def _print_log(options: Options, backend: Backend) -> int:
    from gpuview.reports.log import print_log

    try:
        JobId.parse(options["id"])
    except ValueError as error:
        raise UsageError(error) from None
    stream = "stderr" if "err" in options else "stdout"
    return print_log(
        options["id"], stream, "follow" in options, options.get("color", "auto"), backend
    )


def _empty_window(end: float) -> str:
    next_day = date.fromtimestamp(end) + timedelta(days=1)
    return (
        f"a day is read as its start, so this window is empty; for all of it, write -E {next_day}"
    )


def _start_first_polls(wanted: Filter, backend: Backend) -> "EarlyMonitor":
    """The scheduler then answers while Textual is imported."""
    from gpuview.monitor.early import EarlyMonitor
    from gpuview.views.choices import Choices
    from gpuview.views.tabs import tab_named

    view, scope = tab_named(backend.settings.tab).views[0], Choices(wanted).scope(backend.me)
    monitor = EarlyMonitor(backend, lambda state: view.needs(state, scope).requests)
    monitor.start_due_polls()
    return monitor


def _has_a_terminal() -> bool:
    return sys.stdin.isatty() and sys.stdout.isatty() and os.environ.get("TERM") != "dumb"


def _open_app(options: Options, wanted: Filter, backend: Backend, job_id: str | None = None) -> int:
    if stray := [name for name in _REPORT_ONLY if name in options]:
        flag = "--" + stray[0].replace("_", "-").replace("shown", "columns")
        raise UsageError(f"{flag} belongs to a report, as in 'gpuview jobs {flag}'")
    if not _has_a_terminal():
        raise UsageError("the app needs a terminal; try a report, such as 'gpuview gpus'")
    os.environ.setdefault("TEXTUAL_FPS", "240")  # at 60, a key waits up to 17 ms to be drawn
    monitor = _start_first_polls(wanted, backend)
    ulimits.check_room_for_the_app()  # out of memory, Python's compiler reports a syntax error
    from gpuview.ui.lifecycle import run_app

    ulimits.check_room_for_the_app()
    settings = backend.settings
    return run_app(
        backend, wanted, monitor, lambda: _backend(settings, demo=True), exit_now, job_id
    )
