"""Finds GPUs that a job holds and does not use."""

from collections.abc import Iterator, Sequence
from itertools import takewhile

from gpuview.analysis.gpus.recorded import is_partly_measured
from gpuview.analysis.verdicts.evidence import GpuEvidence, IdleRule, JobEvidence
from gpuview.analysis.verdicts.logs import last_written
from gpuview.analysis.verdicts.rule import Rule, Undecided, has_run, is_running, was_stopped
from gpuview.analysis.verdicts.rules.log_health import LEAST_STALL_S, is_pausing, unusual_silence
from gpuview.analysis.verdicts.stalls import stall_of
from gpuview.model.finding import Finding
from gpuview.model.gpu_time import UNUSED_PCT
from gpuview.model.job import Job
from gpuview.model.job_size import JobSize
from gpuview.model.units import MINUTE, format_duration

# A run that ended by itself may tidy up without its GPUs, but not for this share of its time.
LONGEST_IDLE_END_SHARE = 0.25
MOST_NAMED = 6

_KINDS = ("idle", "unused-gpus")


def _idle_now(evidence: JobEvidence) -> Iterator[Finding | Undecided]:
    job, rule = evidence.job, evidence.idle_rule
    if is_pausing(evidence.readable_logs) and not rule.cancel_after_s:  # the site knows no pauses
        return
    gpus = evidence.judged_gpus
    if not (unused := [gpu for gpu in gpus if gpu.idle_s is not None]):
        if any(_is_quiet_in_its_only_reading(gpu, rule) for gpu in gpus):
            yield Undecided(_KINDS)
        return
    times_s = [gpu.idle_s or 0 for gpu in unused]
    duration = format_duration(min(times_s))
    places = [(gpu.node, gpu.reading.label) for gpu in unused]
    said = f"{_named(places)} under {rule.below_pct:g}% in every sample"
    held = job.gpus or len(gpus)
    if len(unused) >= held:
        message = f"It has left {_its_gpus(held)} idle for {duration}."
        advice = "Check that it is not stuck; cancel it if it is done."
        finding = Finding("idle", "warn", f"idle {duration}", message, advice, (said,))
    else:
        message = f"It has left {len(unused)} of its {held} GPUs idle for {duration}."
        finding = _some_unused(job, len(unused), held, message, said)
        stalls = (stall_of(gpu.reading, (job.start or 0) + gpu.step_s) for gpu in unused)
        if any(stall and stall.has_fallen for stall in stalls):  # so it needs them
            advice = "They worked before. Check that their processes are alive, and not stuck."
            finding = finding._replace(advice=advice, next_size=None)
    yield _with_sites_rule(finding, times_s, rule)


def _is_quiet_in_its_only_reading(gpu: GpuEvidence, rule: IdleRule) -> bool:
    pct = gpu.reading.util_pct
    return pct is not None and pct < rule.below_pct and len(gpu.reading.trace.samples) < 2


def _with_sites_rule(finding: Finding, times_s: Sequence[float], rule: IdleRule) -> Finding:
    """Adds how long the job has left, where the site cancels such jobs."""
    counts_any = rule.cancel_if == "any"
    if not rule.cancel_after_s or not (counts_any or finding.kind == "idle"):
        return finding
    left_s = rule.cancel_after_s - (max(times_s) if counts_any else min(times_s))
    when = f"in about {format_duration(left_s)}" if left_s >= MINUTE else "at any moment"
    allowed = format_duration(rule.cancel_after_s)
    return finding._replace(
        severity="bad" if left_s <= rule.cancel_after_s / 2 else "warn",
        message=f"{finding.message} This site allows {allowed}, and may cancel it {when}.",
    )


def _idle_in_run(evidence: JobEvidence) -> Iterator[Finding | Undecided]:
    run = evidence.job
    elapsed_s = run.elapsed_s or 0
    if run.gpu_amount == 0 or elapsed_s < evidence.idle_rule.after_s:
        return
    if run.usage.gpu_util_pct is None or is_partly_measured(run):
        yield Undecided(_KINDS)
        return
    held = run.gpus or 1
    unused = [(node, gpu) for node, gpu, pct in run.usage.gpu_utils if _is_unused(pct)]
    if _is_unused(run.usage.gpu_util_pct) and len(unused) == len(run.usage.gpu_utils):
        message = (
            f"It left {_its_gpus(held)} idle for nearly all of its {format_duration(elapsed_s)}."
        )
        said = f"its mean utilisation was under {UNUSED_PCT}%"
        advice = "Check that the program finds its GPUs, and that it is not stuck."
        yield Finding("idle", "warn", "idle", message, advice, (said,))
    elif (idle_s := _idle_at_its_end_s(evidence)) is not None:
        duration = format_duration(idle_s)
        message = f"It left {_its_gpus(held)} idle for its last {duration}."
        advice = "It was stuck, or had finished its work on them."
        yield Finding("idle", "warn", f"idle {duration}", message, advice)
    elif unused:
        message = f"It never used {len(unused)} of its {held} GPUs."
        said = f"{_named(unused)} under {UNUSED_PCT}% on average"
        finding = _some_unused(run, len(unused), held, message, said)
        # For a run that completed, `oversized` gives all the options for next time together.
        yield finding._replace(next_size=None) if run.state == "COMPLETED" else finding
    elif not evidence.has("gpus"):  # its mean hides how it ended, and perhaps a single GPU
        yield Undecided(_KINDS if held > 1 and not run.usage.gpu_utils else ("idle",))


def _is_unused(pct: float | None) -> bool:
    return pct is not None and pct < UNUSED_PCT


def _idle_at_its_end_s(evidence: JobEvidence) -> float | None:
    """Returns for how long all of the run's GPUs were idle at its end, if that is worth telling."""
    run = evidence.job
    times_s = []
    for gpu in evidence.judged_gpus:
        backwards = reversed(gpu.reading.trace.since(run.start or 0))
        quiet = list(takewhile(lambda sample: _is_unused(sample.util_pct), backwards))
        times_s.append(quiet[0].time - quiet[-1].time if quiet else 0)
    least_s = 0 if was_stopped(run) else LONGEST_IDLE_END_SHARE * (run.elapsed_s or 0)
    is_told = len(times_s) >= (run.gpus or 1)
    return (
        min(times_s)
        if is_told and min(times_s) >= max(least_s, evidence.idle_rule.after_s)
        else None
    )


def _have_stopped(evidence: JobEvidence) -> Iterator[Finding]:
    """Tells of GPUs that all worked and have all stopped, before they count as idle."""
    job, gpus, logs = evidence.job, evidence.judged_gpus, evidence.readable_logs
    found = [stall_of(gpu.reading, (job.start or 0) + gpu.step_s) for gpu in gpus]
    stalls = [stall for stall in found if stall and stall.power_w is None]
    if not gpus or len(stalls) < len(gpus) or not any(stall.has_fallen for stall in stalls):
        return
    seconds = min(stall.seconds for stall in stalls)
    log = last_written(logs)
    if seconds < LEAST_STALL_S or is_pausing(logs) or (log and (log.silent_s or 0) < seconds / 2):
        return
    overdue = unusual_silence(job, logs, least_s=LEAST_STALL_S)
    yield Finding(
        "stalled",
        "warn" if overdue else "info",
        f"stalled {format_duration(seconds)}",
        f"It has not used {_its_gpus(len(gpus))} for {format_duration(seconds)}.",
        "It may be saving or loading. Look again in a few minutes.",
        (str(overdue),) if overdue else (),
    )


def _some_unused(job: Job, count: int, held: int, message: str, said: str) -> Finding:
    advice = "Start a process for each GPU, or ask for fewer."
    finding = Finding("unused-gpus", "warn", f"{count} of {held} idle", message, advice, (said,))
    # On several nodes, the busiest one may need all that it has.
    return finding._replace(next_size=JobSize(gpus=held - count) if len(job.nodes) == 1 else None)


def _its_gpus(count: int) -> str:
    return "its GPU" if count == 1 else f"its {count} GPUs"


def _named(places: Sequence[tuple[str, str]]) -> str:
    names = ", ".join(f"{node}:{label}" for node, label in places[:MOST_NAMED])
    return names + (f" and {len(places) - MOST_NAMED} more" if len(places) > MOST_NAMED else "")


IDLE_NOW = Rule(_KINDS, is_running, _idle_now, needs=("gpus",), suppresses=("stalled",))
IDLE_IN_RUN = Rule(_KINDS, has_run, _idle_in_run, uses=("gpus",))
GPUS_HAVE_STOPPED = Rule(
    ("stalled",),
    is_running,
    _have_stopped,
    needs=("gpus",),
    uses=("logs",),
    suppresses=("stalled", "silent", "will-time-out", "starved", "underused"),
)
