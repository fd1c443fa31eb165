"""What the readings of a running job's GPUs say of it."""

from collections.abc import Iterator, Sequence

from gpuview.analysis.gpus import HeldGpu
from gpuview.model.finding import Finding
from gpuview.model.job import Job
from gpuview.model.units import format_duration


def job_findings(job: Job, gpus: Sequence[HeldGpu]) -> Iterator[Finding]:
    """The most serious first."""
    for gpu in gpus:
        for finding in gpu.findings:
            if finding.kind == "hardware" and finding.severity == "bad":
                place = f"GPU {gpu.reading.label} of {gpu.node}"
                yield finding._replace(message=f"{place}: {finding.message}.")
    if idle := [gpu.idle_s for gpu in gpus if gpu.idle_s is not None]:
        yield _idle(len(idle), job.gpus or len(gpus), format_duration(min(idle)))


def _idle(count: int, held: int, duration: str) -> Finding:
    if count >= held:
        message = (
            f"It has left {'its GPU' if held == 1 else f'its {held} GPUs'} idle for {duration}."
        )
        return Finding("idle", "warn", f"idle {duration}", message)
    message = f"It has left {count} of its {held} GPUs idle for {duration}."
    return Finding("unused-gpus", "warn", f"{count} of {held} idle", message)
