"""Says why a job waits, and which job really holds it up."""

from collections.abc import Iterator, Sequence

from gpuview.analysis.verdicts.evidence import AwaitedJob, JobEvidence, QueueStanding
from gpuview.analysis.verdicts.rule import Rule, is_waiting
from gpuview.model.finding import Finding
from gpuview.model.units import format_duration
from gpuview.schedulers.dialects import why_waiting

SHOWN_LINKS = 6
BLOCKING_KINDS = ("never", "held", "hung")  # such a job does not end unless somebody acts


def _reason(evidence: JobEvidence) -> Iterator[Finding]:
    standing = evidence.standing or QueueStanding()
    reason = standing.reason or why_waiting(evidence.job)
    yield _held_up_by(standing.awaited, reason) if standing.awaited else reason


def _held_up_by(chain: Sequence[AwaitedJob], reason: Finding) -> Finding:
    holder, its_finding = chain[-1]
    evidence = [f"job {holder.id}: {_standing(chain[-1])}"]
    evidence += [f"it waits for {_links(chain)}"] if len(chain) > 1 else []
    finding = reason._replace(
        message=f"It is held up by job {holder.id} {holder.name}.",
        evidence=(*evidence, *reason.evidence),
    )
    if its_finding and its_finding.kind in BLOCKING_KINDS:
        return finding._replace(
            severity="warn", advice=f"For job {holder.id}: {its_finding.advice}"
        )
    return finding


def _standing(awaited: AwaitedJob) -> str:
    if awaited.finding:
        return awaited.finding.message
    left_s = awaited.job.time_left_s
    limit = f", with at most {format_duration(left_s)} to go" if left_s else ""
    return f"It is {awaited.job.state.lower()}{limit}."


def _links(chain: Sequence[AwaitedJob]) -> str:
    ids = [awaited.job.id for awaited in chain]
    shown = ids if len(ids) <= SHOWN_LINKS else [*ids[:2], f"{len(ids) - 4} more", *ids[-2:]]
    return ", which waits for ".join(shown) if len(ids) == 2 else " → ".join(shown)


REASON = Rule(
    ("queued", "limit", "dependency", "held", "maintenance", "never"), is_waiting, _reason
)
