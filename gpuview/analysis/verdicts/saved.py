"""Writes jobs' evidence as JSON, and reads it back: the file of `gpuview why --save`.

A key is a field's name, and a field that has its default is left out. Later releases must read
every file of an earlier one, so tests/evidence/ holds these names in place.
"""

import json
import math
from collections.abc import Sequence
from typing import Any

import cattrs
from cattrs.cols import (
    is_namedtuple,
    namedtuple_dict_structure_factory,
    namedtuple_dict_unstructure_factory,
)

from gpuview.analysis.verdicts.evidence import GpuEvidence, JobEvidence
from gpuview.logs.causes import CAUSES, EXCEPTION, REFINEMENTS, UNEXPLAINED
from gpuview.model.gpu import Trace
from gpuview.model.job import JobId
from gpuview.model.log_scan import Cause
from gpuview.model.secrets import masked
from gpuview.model.text import clean
from gpuview.schedulers.dialects import DIALECTS

MARK = "gpuview_evidence"
VERSION = 1
LARGEST_NUMBER = 2**63
LATEST_TIME = 2**35

# These options may hold the job's environment, a command or any other text of its owner's.
_PRIVATE_OPTIONS = ("export", "export-file", "wrap", "comment", "extra", "mail-user")
_CAUSES = (*CAUSES, *REFINEMENTS, EXCEPTION, UNEXPLAINED)


def as_json(jobs: Sequence[JobEvidence]) -> str:
    document = {MARK: VERSION, "jobs": [_CONVERTER.unstructure(_shareable(job)) for job in jobs]}
    return json.dumps(document, separators=(",", ":")) + "\n"


def from_json(data: bytes) -> list[JobEvidence]:
    """Returns the evidence in a file. Raises ValueError with the reason if it cannot be read."""
    try:
        document = json.loads(data)
        if (version := document[MARK]) != VERSION:
            raise ValueError(f"it is of version {version!r}, which needs a newer gpuview")
        jobs = _CONVERTER.structure(document["jobs"], list[JobEvidence])
    except cattrs.BaseValidationError as error:
        raise ValueError(f"it is damaged: {cattrs.transform_error(error)[0]}") from None
    except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError, RecursionError) as error:
        raise ValueError(f"it is damaged or cut off: {error}") from None
    for evidence in jobs:
        JobId.parse(evidence.job.id)
        job = evidence.job
        if max(evidence.read_at, job.submit or 0, job.start or 0, job.end or 0) > LATEST_TIME:
            raise ValueError("it is damaged: its times are not in seconds since 1970")
        if evidence.job.scheduler not in DIALECTS:
            raise ValueError(f"it names an unknown scheduler, '{evidence.job.scheduler}'")
    return jobs


def _shareable(evidence: JobEvidence) -> JobEvidence:
    submitted = evidence.submitted
    return evidence._replace(
        gpus=evidence.gpus and tuple(map(_without_holders, evidence.gpus)),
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


def _number(value: Any, _kind: type) -> Any:
    """Returns the value if it is a usable number or infinity, and else raises ValueError."""
    if not isinstance(value, int | float) or not (abs(value) < LARGEST_NUMBER or value == math.inf):
        raise ValueError(f"{value!r} is no usable number")
    return value


def _cause(fields: dict[str, Any], _kind: type) -> Cause:
    """Returns this release's entry for a cause, since the rules know causes by identity."""
    kind, brief, what, advice = (clean(fields[name]) for name in Cause._fields[:4])
    alike = (each for each in _CAUSES if (each.kind, each.what) == (kind, what))
    unknown = Cause(kind, brief, what, advice)
    return min(alike, key=lambda each: each.advice != advice, default=unknown)


def _converter() -> cattrs.Converter:
    converter = cattrs.Converter()
    omits_defaults = True
    converter.register_unstructure_hook_factory(
        is_namedtuple,
        lambda kind: namedtuple_dict_unstructure_factory(kind, converter, omits_defaults),
    )
    converter.register_structure_hook_factory(
        is_namedtuple, lambda kind: namedtuple_dict_structure_factory(kind, converter)
    )
    converter.register_unstructure_hook(str, masked)
    converter.register_structure_hook(str, lambda text, _: clean(str(text)))
    converter.register_structure_hook(float, _number)
    converter.register_structure_hook(int, lambda value, kind: int(_number(value, kind)))
    converter.register_unstructure_hook_func(
        lambda kind: kind is Cause, lambda cause: dict(zip(Cause._fields[:4], cause, strict=False))
    )
    converter.register_structure_hook_func(lambda kind: kind is Cause, _cause)
    return converter


_CONVERTER = _converter()
