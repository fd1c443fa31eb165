"""Starts and ends the process. The recorder and the helpers on other nodes import no view."""

import contextlib
import errno
import gc
import io
import os
import signal
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, NoReturn

from gpuview import arguments, config
from gpuview.model.failures import limit_reached
from gpuview.model.recording import Outlets, StopRule
from gpuview.model.settings import Settings
from gpuview.model.snapshot import SourceError
from gpuview.model.text import clean
from gpuview.reports.commands import Options, duration_of
from gpuview.reports.output import UsageError
from gpuview.reports.settings import as_toml
from gpuview.sources import ulimits
from gpuview.sources.children import end_all

if TYPE_CHECKING:
    from gpuview.reports.guard import Guard

WRONG_USAGE = 2
_WRITE_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO, errno.EBADF)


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
        from gpuview import wiring

        return wiring.run(options, settings, exit_now)
    except (config.ConfigError, UsageError) as error:
        print(f"gpuview: {clean(str(error))}", file=sys.stderr)
        return WRONG_USAGE


def _record(options: Options) -> int:
    from gpuview.sources.recordings import command
    from gpuview.sources.recordings.recorder import Setup

    rule, arguments = _stop_rule_of(options)

    def load_settings() -> Settings:
        try:
            return config.load(options.get("config"), {})
        except config.ConfigError as error:
            raise SourceError(str(error)) from None

    def open_guard(settings: Settings, outlets: Outlets) -> "Guard | None":
        if not settings.notify_command and rule.after_s is None:
            return None
        from gpuview.reports.guard import Guard
        from gpuview.sources.live import live_backend

        own = settings._replace(read_only=False, clusters="", ssh="")
        return Guard(live_backend(own), rule, outlets)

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


def _stop_rule_of(options: Options) -> tuple[StopRule, list[str]]:
    """Returns when the recorder is to stop its job, and the arguments that say so again."""
    after_s = duration_of(options, "stop_after_hung", "--stop-after-hung")
    if after_s is None:
        if "requeue" in options:
            raise UsageError("--requeue goes with --stop-after-hung")
        return StopRule(), []
    if options["stop_after_hung"].isdecimal():  # sbatch would read it as minutes
        raise UsageError("--stop-after-hung takes a time with its unit, such as 15m")
    requeues = "requeue" in options
    return StopRule(after_s, requeues), [
        f"--stop-after-hung={after_s:.0f}s",
        *["--requeue"] * requeues,
    ]
