"""`gpuview log`: prints a job's log, and may follow it until the job ends."""

import sys
import time
from collections.abc import Sequence
from dataclasses import replace

from gpuview.analysis.log_paths import job_logs, with_remembered_logs
from gpuview.model import roles
from gpuview.model.backend import Backend
from gpuview.model.job import LEFT_THE_QUEUE, Job, JobRow
from gpuview.model.log import (
    NO_SUCH_FILE,
    LogPartQuery,
    LogQuery,
    LogText,
    with_only_colours,
    without_colours,
)
from gpuview.model.snapshot import SourceError
from gpuview.model.source import serving
from gpuview.model.units import KIB, MIB
from gpuview.reports.output import Output, UsageError
from gpuview.reports.printing import OK, SOURCE_FAILED, problems
from gpuview.reports.reading import read_once
from gpuview.reports.text import wants_colour
from gpuview.tables.filter import Filter
from gpuview.views.jobs.follow import follow_job
from gpuview.views.jobs.why import LOOKUP_VIEW, jobs_in_question, missing, namesakes
from gpuview.views.needs import Needs, queue_of
from gpuview.views.queries import about_jobs
from gpuview.views.view import Scope

FOLLOW_EVERY_S = 0.5
LONGEST_LINE = MIB
TAIL_LINES = 5  # of each task of an array
TAIL_BYTES = 16 * KIB
COMPARED_BYTES = 1024  # of what was printed last, to notice that the file has been written anew


def _find_jobs(job_id: str, wanted: Filter, backend: Backend) -> list[Job]:
    scope = about_jobs(Scope(wanted), [job_id])
    state = read_once(LOOKUP_VIEW, scope, backend)
    if not (rows := jobs_in_question(state, scope)):
        reasons = *problems(LOOKUP_VIEW, state, scope, Output()), *missing(state, scope)
        raise SourceError("; ".join(dict.fromkeys(reasons)))
    if both := namesakes(state, scope):
        print(f"gpuview: {both}", file=sys.stderr)
    return [with_remembered_logs(row.job, state.collected.log_places) for row in rows]


def _print_last_lines(
    jobs: Sequence[Job], stream: str, printer: "_Printer", backend: Backend
) -> None:
    """Prints the end of each task's log under its id, as tail does for several files."""
    (source,) = serving(backend.sources, roles.LOG, None, None)
    for job in (job for job in jobs if job.state != "PENDING"):
        logs = job_logs(job)
        query = logs.get(stream, logs["stdout"])._replace(window_bytes=TAIL_BYTES)
        print(f"==> {job.id} {job.state.lower()} <==")
        try:
            text = backend.open_reader(source)(query)
        except SourceError as error:
            print(f"({query.path}: {error})")
        else:
            assert isinstance(text, LogText)
            printer.write("".join(f"{line}\n" for line in text.lines[-TAIL_LINES:]).encode())


class _Printer:
    """Prints the last state of each line. On a terminal, a progress bar also moves."""

    def __init__(self, colour: bool) -> None:
        self._colour = colour
        self._open_line = b""
        self._start = "\r\x1b[K" if sys.stdout.isatty() else ""
        self._is_drawn = False

    def _shown(self, line: bytes) -> str:
        text = line.rstrip(b"\r").rpartition(b"\r")[2].decode(errors="replace")
        text = "\t".join(map(with_only_colours, text.split("\t")))
        start, self._is_drawn = self._start if self._is_drawn else "", False
        return start + (text if self._colour else without_colours(text))

    def write(self, data: bytes) -> None:
        *lines, rest = (self._open_line + data).split(b"\n")
        sys.stdout.writelines(self._shown(line) + "\n" for line in lines)
        self._open_line = rest[rest.rstrip(b"\r").rfind(b"\r") + 1 :]
        if len(self._open_line) > LONGEST_LINE:
            self.finish()

    def pause(self) -> None:
        if self._start and self._open_line:
            # Without wrapping, so that the line can be drawn over.
            sys.stdout.write(f"\x1b[?7l{self._shown(self._open_line)}\x1b[?7h")
            self._is_drawn = True
        sys.stdout.flush()

    def finish(self) -> None:
        if self._open_line:
            self.write(b"\n")


class _Log:
    def __init__(self, stream: str, printer: _Printer, backend: Backend) -> None:
        (source,) = serving(backend.sources, roles.LOG_PART, None, None)
        self._read, self._stream, self._printer = backend.open_reader(source), stream, printer
        self._printed_bytes = 0
        self._last_printed = b""
        self._file: LogQuery | None = None

    @property
    def has_begun(self) -> bool:
        return self._file is not None

    def print_news(self, job: Job) -> None:
        """Prints what was added to the job's log since the last call.

        If the job has no separate stderr file, this prints stdout, which has both streams.
        """
        logs = job_logs(job)
        # The path of a job that waits again is not known yet.
        stays = self._file in logs.values() or job.state == "PENDING"
        wanted = (self._file if stays else None) or logs.get(self._stream, logs["stdout"])
        files = [wanted, logs["stdout"]] if wanted.search_for else [wanted]
        for file in files:
            try:
                self._print_from(file)
                return
            except SourceError as error:
                if file is files[-1] or str(error) != NO_SUCH_FILE:
                    raise SourceError(f"{file.path}: {error}", error.fix) from None

    def _print_from(self, file: LogQuery) -> None:
        while True:
            data = self._read(LogPartQuery(file, self._printed_bytes - len(self._last_printed)))
            assert isinstance(data, bytes)
            is_another_file = self._file is not None and self._file.path != file.path
            if is_another_file or not data.startswith(self._last_printed):
                self._begin_again()
                continue
            if not (new := data[len(self._last_printed) :]):
                return
            self._file, self._last_printed = file, data[-COMPARED_BYTES:]
            self._printed_bytes += len(new)
            self._printer.write(new)

    def _begin_again(self) -> None:
        """Restarts at the log's beginning, since a requeued job truncates or changes its log."""
        self._printer.finish()
        self._printer.pause()
        print("gpuview: the log begins again", file=sys.stderr)
        self._printed_bytes, self._last_printed, self._file = 0, b"", None


def _follow(job: Job, log: _Log, printer: _Printer, backend: Backend) -> Job:
    """Prints the log as it grows, and returns the job once it has ended.

    It waits for a pending job to start, and keeps going while the scheduler does not answer.
    """
    while not job.has_ended:
        until = time.monotonic() + backend.settings.scheduler_interval_s
        while time.monotonic() < until:
            try:
                if log.has_begun or job.state != "PENDING":  # or it may be an earlier job's file
                    log.print_news(job)
            except SourceError as error:
                if not str(error).endswith(NO_SUCH_FILE):
                    raise
            printer.pause()
            time.sleep(FOLLOW_EVERY_S)
        job = _as_it_is_now(job, backend)
    return job


def _as_it_is_now(job: Job, backend: Backend) -> Job:
    view = replace(
        LOOKUP_VIEW, needs=lambda *_: Needs(required=[queue_of(job)]), rows=lambda *_: ()
    )
    row = follow_job(JobRow(job), read_once(view, Scope(), backend))
    return row.job if row else job._replace(state=LEFT_THE_QUEUE)


def print_log(
    job_id: str, wanted: Filter, stream: str, follows: bool, colour: str, backend: Backend
) -> int:
    printer = _Printer(wants_colour(colour))
    log = _Log(stream, printer, backend)
    try:
        job, *others = _find_jobs(job_id, wanted, backend)
        if others and follows:
            raise UsageError(f"-f follows one log; name one task, such as {job.id}")
        if backend.demo:
            print("DEMO: simulated data")
        if others:
            _print_last_lines([job, *others], stream, printer, backend)
            return OK
        if job.state == "PENDING" and not follows:
            raise SourceError(f"job {job.id} has not started", "-f waits for it.")
        log.print_news(_follow(job, log, printer, backend) if follows else job)
    except SourceError as error:
        print(f"gpuview: {'. '.join(filter(None, (str(error), error.fix)))}", file=sys.stderr)
        return SOURCE_FAILED
    printer.finish()
    return OK
