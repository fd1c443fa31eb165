"""Wires the sources to a report or to the app. What only one command needs is imported for it."""

import contextlib
import errno
import gc
import io
import os
import signal
import sys
from collections.abc import Sequence
from functools import partial
from typing import NoReturn

from gpuview import arguments, config
from gpuview.model.backend import Backend
from gpuview.model.failures import limit_reached
from gpuview.model.job import JobId, is_job_id
from gpuview.model.recording import Outlets
from gpuview.model.settings import Settings
from gpuview.model.snapshot import SourceError
from gpuview.model.text import clean
from gpuview.options import filter_of, output_of, scope_of, stop_rule_of
from gpuview.reports.commands import Options
from gpuview.reports.help_desk import whose_view
from gpuview.reports.output import Output, UsageError
from gpuview.reports.printing import print_report
from gpuview.reports.settings import as_toml
from gpuview.reports.views import views_of
from gpuview.sources import debug, environment, files, ulimits
from gpuview.sources.children import end_all
from gpuview.sources.live import live_backend
from gpuview.tables.filter import Filter, FilterError
from gpuview.views.view import Scope

WRONG_USAGE = 2
OWNERS_ALONE = 0o600
_WRITE_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO, errno.EBADF)

_REPORT_ONLY = (
    "json",
    "csv",
    "no_header",
    "sort",
    "by",
    "parsable",
    "shown",
    "color",
    "check",
    "save",
)


def main(argv: Sequence[str] | None = None) -> NoReturn:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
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
    """Ends the child processes, flushes the output and exits at once.

    An ordinary exit would wait for threads that may be stuck in a driver or a file system.
    """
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
        from gpuview.reports.completion import script

        print(script(parser, options["shell"]))
        return 0
    if command == "probe":
        from gpuview.sources.telemetry.probe import serve

        gc.enable()
        return serve(options.get("only_on"))
    if command == "look":
        from gpuview.sources.stacks.local import serve as serve_look

        gc.enable()
        return serve_look(options["seconds"])
    try:
        if command == "record":
            return _record(options)
        flags = {key: options[key] for key in Settings._fields if key in options}
        settings = config.load(options.get("config"), flags)
        if command == "config":
            print(f"# Your own file is {config.user_file()}\n\n{as_toml(settings)}", end="")
            return 0
        _open_debug_log(options.get("debug"))
        backend = _backend(settings, demo="demo" in options)
        wanted = filter_of(options, backend.me)
        if command == "job-ids":
            from gpuview.reports.completion import my_job_ids

            print(*my_job_ids(scope_of("why", options, wanted, backend), backend), sep="\n")
            return 0
        if command == "log":
            return _print_log(options, backend)
        if command and is_job_id(command):
            wants_a_report = options.get("subjects") or not options.keys().isdisjoint(_REPORT_ONLY)
            if _has_a_terminal() and not wants_a_report:
                return _open_app(options, wanted, backend, job_id=command)
            options["subjects"], command = [command, *options.get("subjects", ())], "why"
        if command:
            user, wanted = whose_view(command, options, wanted, backend)
            if user != backend.me:
                backend = _backend(backend.settings, backend.demo, other_user=user)
            output, scope = output_of(options), scope_of(command, options, wanted, backend)
            if command == "wait":
                return _wait(scope, output, backend)
            if "save" in options:
                return _save(options["save"], scope, output, backend)
            return print_report(views_of(command, options), scope, output, backend)
        return _open_app(options, wanted, backend)
    except (config.ConfigError, FilterError, UsageError) as error:
        print(f"gpuview: {clean(str(error))}", file=sys.stderr)
        return WRONG_USAGE


def _record(options: Options) -> int:
    from gpuview.reports.guard import Guard
    from gpuview.sources.recordings import command
    from gpuview.sources.recordings.recorder import Setup

    rule, arguments = stop_rule_of(options)

    def load_settings() -> Settings:
        try:
            return config.load(options.get("config"), {})
        except config.ConfigError as error:
            raise SourceError(str(error)) from None

    def open_guard(settings: Settings, outlets: Outlets) -> Guard | None:
        own = settings._replace(read_only=False, clusters="", ssh="")
        is_wanted = settings.notify_command or rule.after_s is not None
        return Guard(live_backend(own), rule, outlets) if is_wanted else None

    gc.enable()
    if named := options.get("config"):
        arguments += "--config", os.path.abspath(os.path.expanduser(named))
    setup = Setup(load_settings, arguments, open_guard)
    match options.get("program"):
        case ["--", program, *words]:
            command.record_and_become(setup, [program, *words])
        case [word, *_]:
            raise UsageError(f"record takes no '{word}'; a command to run goes after --")
    if not command.record(setup):
        raise UsageError(command.NOT_IN_A_JOB)
    return 0


def _open_debug_log(path: str | None) -> None:
    try:
        if path is not None:
            debug.open_log(path)
    except OSError as error:
        raise UsageError(f"--debug {path}: {error.strerror}") from None


def _backend(settings: Settings, demo: bool, other_user: str | None = None) -> Backend:
    if demo:
        from gpuview.sources.demo.backend import demo_backend

        return demo_backend(settings, other_user=other_user)
    return live_backend(settings, other_user)


def _wait(scope: Scope, output: Output, backend: Backend) -> int:
    from gpuview.reports.wait import wait

    gc.enable()
    return wait(scope, output, backend)


def _save(path: str, scope: Scope, output: Output, backend: Backend) -> int:
    from gpuview.reports.save import save_and_print

    return save_and_print(path, partial(files.save, mode=OWNERS_ALONE), scope, output, backend)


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


def _has_a_terminal() -> bool:
    return sys.stdin.isatty() and sys.stdout.isatty() and os.environ.get("TERM") != "dumb"


def _open_app(options: Options, wanted: Filter, backend: Backend, job_id: str | None = None) -> int:
    from gpuview.monitor.early import EarlyMonitor
    from gpuview.views.choices import Choices
    from gpuview.views.tabs import tab_named

    if stray := [name for name in _REPORT_ONLY if name in options]:
        flag = "--" + stray[0].replace("_", "-").replace("shown", "columns")
        raise UsageError(f"{flag} belongs to a report, as in 'gpuview jobs {flag}'")
    if not _has_a_terminal():
        raise UsageError("the app needs a terminal; try a report, such as 'gpuview gpus'")
    environment.prepare_for_the_app()
    ulimits.share_one_heap()
    # The first view's polls start now, so that the scheduler answers while Textual is imported.
    view, scope = tab_named(backend.settings.tab).first_view, Choices(wanted).scope(backend.me)
    monitor = EarlyMonitor(backend, lambda state: view.needs(state, scope).first_requests)
    monitor.catch_up()
    ulimits.check_room_for_the_app()  # out of memory, Python's compiler reports a syntax error
    from gpuview.ui.lifecycle import run_app

    ulimits.check_room_for_the_app()
    monitor.catch_up()  # the first frame is then drawn once, with what has answered
    settings = backend.settings
    return run_app(
        backend, wanted, monitor, lambda: _backend(settings, demo=True), exit_now, job_id
    )
