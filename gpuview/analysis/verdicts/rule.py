"""All findings on a job that runs."""

from collections.abc import Iterator

from gpuview.analysis.gpus.held_gpu import HeldGpu
from gpuview.analysis.verdicts.advice import advised
from gpuview.analysis.verdicts.evidence import Observed
from gpuview.analysis.verdicts.rules import gpu_use, host_use, log_health
from gpuview.analysis.verdicts.rules.hang import hung
from gpuview.model.finding import Finding, most_serious_first
from gpuview.model.job import Job
from gpuview.model.power import may_be_spinning
from gpuview.model.settings import Settings


def running_findings(job: Job, observed: Observed, settings: Settings) -> tuple[Finding, ...]:
    found = list(gpu_use.faults(job, observed.gpus))
    if job.state == "RUNNING":
        found += (advised(each, job) for each in _findings(job, observed, settings))
    return most_serious_first(found) if found else ()


def _findings(job: Job, observed: Observed, settings: Settings) -> Iterator[Finding]:
    gpus, logs, recordings, live, processes = observed
    # A mean over a step of time may hold the previous job's work.
    since = (job.start or 0) + max((gpu.report.step_s for gpu in gpus if gpu.report), default=0)
    hang = hung(job, [gpu.reading for gpu in gpus], logs, since)
    yield from filter(None, (hang, log_health.failure_so_far(logs), log_health.nan_loss(logs)))
    if hang:  # it explains all else
        return
    is_pausing = log_health.is_pausing(logs)
    if not is_pausing or settings.idle_cancel_after_s:  # the site's rule knows no pauses
        yield from gpu_use.idle(job, gpus, settings)
    if silence := log_health.unusual_silence(job, logs):
        yield log_health.silent(silence, any(map(_works, gpus)))
    else:
        yield from log_health.will_time_out(job, logs)
    yield from host_use.memory_pressure(job, recordings, live)
    if not is_pausing and (uses := gpu_use.recent_uses(gpus, since)):
        yield from gpu_use.straggler(uses)
        yield from gpu_use.starved(job, uses, host_use.busy_cpus(job, recordings, live, processes))


def _works(gpu: HeldGpu) -> bool:
    return (gpu.reading.util_pct or 0) > gpu_use.WORKING_PCT and not may_be_spinning(gpu.reading)
