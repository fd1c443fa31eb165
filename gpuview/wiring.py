"""Wires the sources to a report or to the app. What only one command needs is imported for it."""

import gc
import os
import sys
from collections.abc import Callable
from functools import partial
from typing import NoReturn

from gpuview.model.backend import Backend
from gpuview.model.job import JobId, is_job_id
from gpuview.model.settings import Settings
from gpuview.options import filter_of, output_of, scope_of
from gpuview.reports.commands import Options
from gpuview.reports.help_desk import whose_view
from gpuview.reports.output import Output, UsageError
from gpuview.reports.printing import print_report
from gpuview.reports.views import views_of
from gpuview.sources import debug, environment, files, ulimits
from gpuview.sources.live import live_backend
from gpuview.tables.filter import Filter, FilterError
from gpuview.views.view import Scope

Exit = Callable[[int], NoReturn]

OWNERS_ALONE = 0o600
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


def run(options: Options, settings: Settings, exit_now: Exit) -> int:
    """Prints the report that the options name, or opens the app, and returns the exit status."""
    command = options.get("command")
    _open_debug_log(options.get("debug"))
    backend = _backend(settings, demo="demo" in options)
    try:
        wanted = filter_of(options, backend.me)
    except FilterError as error:
        raise UsageError(error) from None
    if command == "job-ids":
        from gpuview.reports.completion import my_job_ids

        print(*my_job_ids(scope_of("why", options, wanted, backend), backend), sep="\n")
        return 0
    if command == "log":
        return _print_log(options, wanted, backend)
    if command and is_job_id(command):
        wants_a_report = options.get("subjects") or not options.keys().isdisjoint(_REPORT_ONLY)
        if _has_a_terminal() and not wants_a_report:
            return _open_app(options, wanted, backend, exit_now, command)
        options = {**options, "subjects": [command, *options.get("subjects", ())]}
        command = "why"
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
    return _open_app(options, wanted, backend, exit_now)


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


def _print_log(options: Options, wanted: Filter, backend: Backend) -> int:
    from gpuview.reports.log import print_log

    try:
        JobId.parse(options["id"])
    except ValueError as error:
        raise UsageError(error) from None
    stream = "stderr" if "err" in options else "stdout"
    return print_log(
        options["id"], wanted, stream, "follow" in options, options.get("color", "auto"), backend
    )


def _has_a_terminal() -> bool:
    return sys.stdin.isatty() and sys.stdout.isatty() and os.environ.get("TERM") != "dumb"


def _open_app(
    options: Options, wanted: Filter, backend: Backend, exit_now: Exit, job_id: str | None = None
) -> int:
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
