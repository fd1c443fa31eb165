"""Writes jobs' evidence as JSON, and reads it back: the file of `gpuview why --save`.

Later releases must read every file of an earlier one, so tests/evidence/ holds the fields' names
in place.
"""

from collections.abc import Sequence
from typing import Any

from gpuview.analysis.verdicts.evidence import GpuEvidence, JobEvidence
from gpuview.logs.causes import CAUSES, EXCEPTION, UNEXPLAINED
from gpuview.logs.refinements import REFINEMENTS
from gpuview.model.gpu import Trace
from gpuview.model.job import JobId
from gpuview.model.log_scan import Cause
from gpuview.model.text import clean
from gpuview.schedulers.dialects import DIALECTS
from gpuview.stored import LATEST_TIME, Format

# These options may hold the job's environment, a command or any other text of its owner's.
_PRIVATE_OPTIONS = ("export", "export-file", "wrap", "comment", "extra", "mail-user")
_CAUSES = (*CAUSES, *REFINEMENTS, EXCEPTION, UNEXPLAINED)
_FORMAT = Format("gpuview_evidence", 1, "jobs")


def as_json(jobs: Sequence[JobEvidence]) -> str:
    return _FORMAT.write(list(map(_shareable, jobs)))


def from_json(data: bytes) -> list[JobEvidence]:
    """Returns the evidence in a file. Raises ValueError with the reason if it cannot be read."""
    jobs = _FORMAT.read(data, list[JobEvidence])
    for evidence in jobs:
        job = evidence.job
        JobId.parse(job.id)
        JobId.parse(job.raw_id)
        if max(evidence.read_at, job.submit or 0, job.start or 0, job.end or 0) > LATEST_TIME:
            raise ValueError("it is damaged: its times are not in seconds since 1970")
        if not all(curve.is_consistent for curve in evidence.curves or ()):
            raise ValueError("it is damaged: a curve's steps and values do not match")
        if evidence.host and not all(trace.samples for trace in evidence.host.traces):
            raise ValueError("it is damaged: a node's readings are missing")
        if evidence.job.scheduler not in DIALECTS:
            raise ValueError(f"it names an unknown scheduler, '{evidence.job.scheduler}'")
    return jobs


def _shareable(evidence: JobEvidence) -> JobEvidence:
    submitted = evidence.submitted
    return evidence._replace(
        gpus=evidence.gpus and tuple(map(_without_holders, evidence.gpus)),
        job=evidence.job._replace(submit_line=None),
        printed=(),
        overrides=(),
        submitted=submitted
        and tuple(each for each in submitted if each[0] not in _PRIVATE_OPTIONS),
    )


def _without_holders(gpu: GpuEvidence) -> GpuEvidence:
    """Drops the processes and the users that a GPU's readings name, which may be others'."""
    samples, quiet_since, earlier = gpu.reading.trace
    trace = Trace(
        tuple(sample._replace(holder=None) for sample in samples),
        quiet_since,
        tuple(sample._replace(holder=None) for sample in earlier),
    )
    reading = gpu.reading._replace(processes=None, holders=None, slices=(), facts=(), trace=trace)
    return gpu._replace(reading=reading)


def _cause(fields: dict[str, Any], _kind: type) -> Cause:
    """Returns this release's entry for a cause, since the rules know causes by identity."""
    kind, brief, what, advice = (clean(fields[name]) for name in Cause._fields[:4])
    alike = (each for each in _CAUSES if (each.kind, each.what) == (kind, what))
    unknown = Cause(kind, brief, what, advice)
    return min(alike, key=lambda each: each.advice != advice, default=unknown)


_FORMAT.converter.register_unstructure_hook_func(
    lambda kind: kind is Cause, lambda cause: dict(zip(Cause._fields[:4], cause, strict=False))
)
_FORMAT.converter.register_structure_hook_func(lambda kind: kind is Cause, _cause)
