"""A rule about a job: what it can find, for which jobs, and from which evidence."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from gpuview.analysis.verdicts.evidence import JobEvidence, Part
from gpuview.model.finding import Finding
from gpuview.model.job import Job


class Undecided(NamedTuple):
    """A check yields this where the evidence neither shows these kinds nor rules them out."""

    kinds: tuple[str, ...]


Outcomes = Iterable[Finding | Undecided]


class Rule(NamedTuple):
    kinds: tuple[str, ...]  # of the findings that it can give
    applies_to: Callable[[Job], bool]
    check: Callable[[JobEvidence], Outcomes]
    needs: tuple[Part, ...] = ()  # without one of these it is not run, and its kinds are unchecked
    uses: tuple[Part, ...] = ()  # it runs without these, but may then be undecided
    suppresses: tuple[str, ...] = ()  # the kinds of later rules that its findings explain


def is_waiting(job: Job) -> bool:
    return job.state == "PENDING"


def is_running(job: Job) -> bool:
    return job.state == "RUNNING"


def holds_nodes(job: Job) -> bool:
    """Returns whether it runs, or is suspended, starting or completing."""
    return bool(job.nodes) and not job.has_ended and not is_waiting(job)


def has_ended(job: Job) -> bool:
    return job.has_ended


def has_run(job: Job) -> bool:
    """Returns whether it has started, and its end is known."""
    return job.is_ending_known and job.start is not None and job.end is not None


def was_stopped(job: Job) -> bool:
    """Returns whether the scheduler or a person ended it while it ran."""
    stops = "TIMEOUT", "DEADLINE", "CANCELLED", "PREEMPTED", "REQUEUED", "NODE_FAIL"
    return job.state in stops and has_run(job)
