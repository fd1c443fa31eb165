"""Finds a job whose GPUs only wait for each other. By utilisation, it would look perfect.

A light job draws the same low power as a hang, so readings that were always low prove nothing.
It takes a fall from the job's own past, a log that stopped, or GPUs that stopped beside the others.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gpuview.analysis.verdicts.evidence import GpuEvidence, JobEvidence
from gpuview.analysis.verdicts.logs import last_written, logs_until_its_end
from gpuview.analysis.verdicts.rule import Rule, Undecided, is_running, was_stopped
from gpuview.analysis.verdicts.rules.log_health import (
    LEAST_STALL_S,
    LONGEST_PAUSE_S,
    Silence,
    is_pausing,
    tells_of_a_pause,
    unusual_silence,
)
from gpuview.analysis.verdicts.stalls import Stall, before_the_kill, stall_of
from gpuview.logs.progress import reports_progress
from gpuview.model.finding import Finding
from gpuview.model.gpu import Gpu
from gpuview.model.job import Job
from gpuview.model.log_scan import LogScan
from gpuview.model.power import may_be_spinning, most_power_w
from gpuview.model.text import plural
from gpuview.model.units import MINUTE, format_duration, mean

HUNG_AFTER_S = 15 * MINUTE
# With a silent log it takes less time. It takes more where some GPUs have stopped, since that is
# also how a job looks while one rank saves a checkpoint.
ALL_SPINNING_AFTER_S = 5 * MINUTE
SOME_SPINNING_AFTER_S = 10 * MINUTE
STALLED_AFTER_S = 20
# Memory activity from which a hang is in doubt, and above which it is ruled out.
SOME_TRAFFIC_PCT = 3
REAL_TRAFFIC_PCT = 10

_UNDECIDED = Undecided(("hung", "stalled"))


class Pattern(NamedTuple):
    """All of a job's measured GPUs spin or have stopped, and at least one of them spins."""

    stalls: Sequence[Stall]
    model: Gpu  # one of those GPUs

    @property
    def spinning(self) -> list[Stall]:
        return [stall for stall in self.stalls if stall.power_w is not None]

    @property
    def stopped(self) -> list[Stall]:
        return [stall for stall in self.stalls if stall.power_w is None]

    @property
    def seconds(self) -> float:
        return min(stall.seconds for stall in self.stalls)

    @property
    def traffic_pct(self) -> float:
        return max(stall.traffic_pct or 0 for stall in self.spinning)

    @property
    def is_a_change(self) -> bool:
        """Returns whether the readings themselves show that the job once did more."""
        return any(stall.has_fallen for stall in self.stalls)

    def limited_to(self, seconds: float) -> "Pattern":
        stalls = [each._replace(seconds=seconds, is_open_ended=False) for each in self.stalls]
        return self._replace(stalls=stalls)

    def __str__(self) -> str:
        spinning = self.spinning
        power = f"{mean(stall.power_w for stall in spinning) or 0:.0f}"
        if before_w := mean(stall.power_before_w for stall in spinning):
            power += f" W, down from {before_w:.0f} W"
        elif limit_w := most_power_w(self.model):
            power += f" of {limit_w:.0f} W"
        is_silent = all(each.traffic_pct is not None and each.traffic_pct < 1 for each in spinning)
        traffic = " with no memory traffic" if is_silent else ""
        stopped = f", and {len(self.stopped)} at 0%" if self.stopped else ""
        shortest = min(self.stalls, key=lambda stall: stall.seconds)
        lasting = format_duration(shortest.seconds) + (" or more" if shortest.is_open_ended else "")
        return (
            f"{plural(len(spinning), 'GPU')} at 100%{traffic}, at {power}{stopped}, for {lasting}"
        )


def _hang(evidence: JobEvidence) -> Iterator[Finding | Undecided]:
    job = evidence.job
    gpus = [gpu for gpu in evidence.judged_gpus if gpu.reading.util_pct is not None]
    gpus = before_the_kill(gpus) if job.has_ended else gpus
    if not any(may_be_spinning(gpu.reading) for gpu in gpus):
        return
    logs = logs_until_its_end(job, evidence.readable_logs)
    if not all(len(gpu.reading.trace.samples) > 1 for gpu in gpus):
        yield from () if _advances(logs, within_s=LEAST_STALL_S) else [_UNDECIDED]
        return
    pattern = _pattern(job, gpus)
    if pattern and _advances(logs, within_s=pattern.seconds / 2):
        # It made progress on these very readings, so only a long silence since then counts.
        silence = unusual_silence(job, logs, least_s=HUNG_AFTER_S)
        pattern = pattern.limited_to(silence.seconds) if silence else None
    if not pattern:
        return
    if not job.has_ended:
        yield from _while_it_runs(job, pattern, logs)
    elif not _was_pausing(pattern, evidence.readable_logs):
        yield from _at_its_end(job, pattern, logs)


def _pattern(job: Job, gpus: Sequence[GpuEvidence]) -> Pattern | None:
    """Returns None if one of the GPUs really works."""
    # A mean over a step of time may hold the previous job's work.
    found = [stall_of(gpu.reading, (job.start or 0) + gpu.step_s) for gpu in gpus]
    pattern = Pattern(list(filter(None, found)), gpus[0].reading)
    if not all(found) or pattern.traffic_pct > REAL_TRAFFIC_PCT:
        return None
    return pattern if pattern.seconds + gpus[0].step_s >= STALLED_AFTER_S else None


def _advances(logs: Sequence[LogScan], within_s: float) -> bool:
    log = last_written(logs)
    return bool(log and (log.silent_s or 0) < within_s and reports_progress(log.last_lines[-1]))


def _while_it_runs(
    job: Job, pattern: Pattern, logs: Sequence[LogScan]
) -> Iterator[Finding | Undecided]:
    silence = unusual_silence(job, logs)
    overdue = unusual_silence(job, logs, least_s=LEAST_STALL_S)
    if not (pattern.is_a_change or overdue or _may_have_stopped_unseen(pattern)):
        yield _UNDECIDED
    elif pattern.seconds >= _hung_after_s(pattern, bool(silence)) and not is_pausing(logs):
        yield _hung(job, pattern, silence, list(_doubts(job, pattern, silence, logs)))
    elif pattern.is_a_change or overdue:
        is_suspicious = overdue or pattern.seconds >= _hung_after_s(pattern, has_silent_log=True)
        yield Finding(
            "stalled",
            "warn" if is_suspicious and not is_pausing(logs) else "info",
            f"stalled {format_duration(pattern.seconds)}",
            "Its GPUs have stalled. It is too early to call it hung.",
            "It may be saving or evaluating. Look again in a few minutes.",
            (str(pattern), *filter(None, [overdue and str(overdue)])),
        )
    else:
        yield _UNDECIDED


def _at_its_end(
    run: Job, pattern: Pattern, logs: Sequence[LogScan]
) -> Iterator[Finding | Undecided]:
    """The scheduler's last line hides when the log fell silent, so a shorter stall counts too."""
    silence = unusual_silence(run, logs)
    if not (pattern.is_a_change or silence):
        yield _UNDECIDED
    elif pattern.seconds >= _hung_after_s(pattern, has_silent_log=True):
        doubts = list(_doubts(run, pattern, silence, logs))
        if pattern.seconds < HUNG_AFTER_S and not silence:
            doubts.append("but a long checkpoint or evaluation would look the same")
        yield _hung(run, pattern, silence, doubts)._replace(
            message=f"It {'may have been' if doubts else 'looked'} hung at its end.",
            advice=f"{'' if doubts else 'More time would not have helped. '}{_likely_reason(run)}",
        )
    elif pattern.seconds >= LEAST_STALL_S:
        brief = f"stalled {format_duration(pattern.seconds)}"
        message = "Its GPUs had stalled at its end, too briefly to call it hung."
        yield Finding("stalled", "info", brief, message, evidence=(str(pattern),))


def _was_pausing(pattern: Pattern, logs: Sequence[LogScan]) -> bool:
    """Returns whether the program's own last line tells of a pause that may last that long."""
    own_lines = (
        [line for line in log.last_lines if not line.startswith(("slurmstepd", "srun:", "["))]
        if log.stop
        else log.last_lines
        for log in logs
    )
    is_told = any(tells_of_a_pause(lines[-1]) for lines in own_lines if lines)
    return is_told and pattern.seconds < LONGEST_PAUSE_S


def _may_have_stopped_unseen(pattern: Pattern) -> bool:
    """Returns whether some GPUs have been at 0% since before the oldest reading."""
    return any(stall.is_open_ended for stall in pattern.stopped)


def _hung_after_s(pattern: Pattern, has_silent_log: bool) -> float:
    if not has_silent_log:
        return HUNG_AFTER_S
    return SOME_SPINNING_AFTER_S if pattern.stopped else ALL_SPINNING_AFTER_S


def _doubts(
    job: Job, pattern: Pattern, silence: Silence | None, logs: Sequence[LogScan]
) -> Iterator[str]:
    """Yields whatever keeps the verdict from being `bad`."""
    if silence:
        if not pattern.is_a_change and not silence.follows_progress:
            yield "but it may be a light job that prints little"
        return
    if unmeasured := max(0, (job.gpus or 0) - len(pattern.stalls)):
        yield f"but nothing measures {unmeasured} of its GPUs"
    if pattern.traffic_pct >= SOME_TRAFFIC_PCT:
        yield f"but their memory is active {pattern.traffic_pct:.0f}% of the time"
    if not pattern.is_a_change:
        yield "but it may be a light job that never used the others"
    log = last_written(logs)
    tells_of_errors = any(each.failure and not each.failure.is_guess for each in logs)
    if log and (log.silent_s or 0) < pattern.seconds / 2 and not tells_of_errors:
        yield "but its log is still written"


def _hung(job: Job, pattern: Pattern, silence: Silence | None, doubts: Sequence[str]) -> Finding:
    return Finding(
        "hung",
        "warn" if doubts else "bad",
        f"hung{'?' if doubts else ''} {format_duration(pattern.seconds)}",
        "It may be hung." if doubts else "It looks hung.",
        f"{_likely_reason(job)} See its log, then cancel it.",
        (str(pattern), *([str(silence)] if silence else []), *doubts),
    )


def _likely_reason(job: Job) -> str:
    if (job.gpus or 0) > 1:
        return "One rank may have died or fallen behind."
    return "It may wait for another process, or in a kernel that never ends."


HANG = Rule(
    ("hung", "stalled"),
    lambda job: is_running(job) or was_stopped(job),
    _hang,
    needs=("gpus",),
    uses=("logs",),
    suppresses=(
        "stalled", "idle", "unused-gpus", "silent", "will-time-out", "straggler", "starved",
        "underused",
    ),
)  # fmt: skip
