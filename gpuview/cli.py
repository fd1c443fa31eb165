"""Wires the sources to a report or to the app, and imports no more than that takes."""

import contextlib
import gc
import io
import os
import signal
import sys
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from typing import Any, NoReturn

from gpuview import arguments, config
from gpuview.model.backend import Backend
from gpuview.model.dates import parse_date
from gpuview.model.history import HistoryQuery
from gpuview.model.hostlist import split_list
from gpuview.model.readings import WINDOWS
from gpuview.model.settings import Settings
from gpuview.model.text import clean
from gpuview.reports.report import Request, UsageError
from gpuview.sources import debug
from gpuview.sources.children import end_all
from gpuview.tables.filter import Filter, FilterError

WRONG_USAGE = 2

Options = Mapping[str, Any]

_REPORT_ONLY = ("json", "csv", "no_header", "sort", "by", "parsable", "shown")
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
        signal.signal(number, lambda caught, _: leave(128 + caught))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace", encoding=None if sys.stdout.isatty() else "utf-8")
    try:
        leave(run(argv))
    except BrokenPipeError:  # as in `gpuview jobs | head`
        leave(128 + signal.SIGPIPE)
    except Exception:
        sys.excepthook(*sys.exc_info())
        leave(1)


def leave(status: int) -> NoReturn:
    """An ordinary exit would wait for threads that may be stuck in a driver or a file system."""
    end_all()
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError, RuntimeError):
            stream.flush()
    os._exit(status)


def run(argv: Sequence[str] | None) -> int:
    words = sys.argv[1:] if argv is None else argv
    parser = arguments.build_parser(arguments.COMMANDS if "completion" in words else words)
    options = vars(parser.parse_args(words))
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
    try:
        flags = {key.name: options[key.name] for key in fields(Settings) if key.name in options}
        settings = config.load(options.get("config"), flags)
        if command == "config":
            from gpuview.reports.settings import as_toml

            print(f"# Your own file is {config.user_file()}\n\n{as_toml(settings)}", end="")
            return 0
        _open_debug_log(options.get("debug"))
        backend = _backend(settings, demo="demo" in options)
        if "window" in options:
            backend = backend._replace(
                world=replace(backend.world, timeline_s=WINDOWS[options["window"]])
            )
        wanted = _filter(options, backend.world.me)
        if command:
            from gpuview.reports.printing import print_report

            return print_report(_report_request(options, wanted, backend), backend)
        return _open_app(options, wanted, backend)
    except (config.ConfigError, FilterError, UsageError) as error:
        print(f"gpuview: {clean(str(error))}", file=sys.stderr)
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
        values = [clean(value) for given in options.get(name, ()) for value in split_list(given)]
        if name in options and not values:
            raise UsageError(f"the {name} that was given is empty")
        values += [me] * (name == "user" and "me" in options)
        flags = flags.with_term(name, *values, sign="=" if name == "name" else ":")
    if not flags and "filter" not in options:
        return flags
    from gpuview.tables.catalogue import VOCABULARY, parse_filter

    flags.check(VOCABULARY)
    return Filter(flags.terms + parse_filter(" ".join(options.get("filter", ()))).terms)


def _report_request(options: Options, wanted: Filter, backend: Backend) -> Request:
    formats: list[Any] = [form for flag, form in _FORMATS.items() if flag in options] or ["text"]
    if len(formats) > 1:
        raise UsageError("--json, --csv and -P do not go together")
    now = backend.clock()
    try:
        start, end = (
            parse_date(options[key], now) if key in options else None for key in ("start", "end")
        )
    except ValueError as error:
        raise UsageError(error) from None
    if start and start > (end or now):
        raise UsageError("the start lies after the end")
    return Request(
        options["command"],
        wanted,
        HistoryQuery(start=start, end=end),
        backend.world.me,
        format=formats[0],
        columns=tuple(name.strip() for name in split_list(options.get("shown", ""))),
        header="no_header" not in options,
        sort=options.get("sort"),
        by=options.get("by"),
        cluster="cluster" in options,
        all="all" in options or "all_users" in options,
        here="here" in options,
        sge="sge" in options,
    )


def _open_app(options: Options, wanted: Filter, backend: Backend) -> int:
    if stray := [name for name in _REPORT_ONLY if name in options]:
        flag = "--" + stray[0].replace("_", "-").replace("shown", "columns")
        raise UsageError(f"{flag} belongs to a report, as in 'gpuview jobs {flag}'")
    if not (sys.stdin.isatty() and sys.stdout.isatty()) or os.environ.get("TERM") == "dumb":
        raise UsageError("the app needs a terminal; try a report, such as 'gpuview gpus'")
    os.environ.setdefault("TEXTUAL_FPS", "240")  # at 60, a key waits up to 17 ms to be drawn
    from gpuview.ui.lifecycle import run_app

    settings = backend.world.settings
    return run_app(backend, wanted, lambda: _backend(settings, demo=True), leave)
