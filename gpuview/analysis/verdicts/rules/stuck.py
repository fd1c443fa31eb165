"""Finds a job that is stuck, by the stacks that its recorder took when it stopped advancing."""

from collections.abc import Iterator

from gpuview.analysis.verdicts.evidence import JobEvidence
from gpuview.analysis.verdicts.logs import last_written, logs_until_its_end
from gpuview.analysis.verdicts.rule import Rule, has_run, is_running
from gpuview.analysis.verdicts.rules.log_health import LONGEST_PAUSE_S, Silence, unusual_silence
from gpuview.analysis.where.standing import Standing, culprit_of, is_blocked_by_accident
from gpuview.analysis.where.stuck import Tense, as_finding, standings_in
from gpuview.model.finding import Finding, Severity
from gpuview.model.power import does_work, may_be_spinning
from gpuview.model.recording import STOPPING
from gpuview.model.units import MINUTE

STALLED_AFTER_S = 15
HUNG_AFTER_S = 3 * MINUTE
LEAST_SILENCE_S = 30
LOG_SLACK_S = 15  # a line may reach the file so long after its rank wrote it


def _stuck(evidence: JobEvidence) -> Iterator[Finding]:
    job = evidence.job
    if not evidence.stacks or job.state == "COMPLETED":
        return
    if not job.has_ended and any(does_work(gpu.reading) for gpu in evidence.judged_gpus):
        return
    standings = standings_in(evidence.stacks)
    if not standings or not _shows_a_standstill(standings[0], evidence):
        return
    standing = standings[0]
    doubts = [] if job.has_ended else list(_doubts(standings, evidence))
    is_hung = _is_hung(standing, evidence) and not doubts
    severity: Severity = "bad" if is_hung else "info" if standing.pause else "warn"
    tense = Tense(standing.still_s, job.has_ended)
    finding = as_finding(standing, "hung" if is_hung else "stalled", severity, tense)
    silence = overdue_log(evidence)
    said = (*finding.evidence, *([str(silence)] if silence else []), *doubts)
    advice = finding.advice
    if is_hung and job.has_ended:
        stopped = any(STOPPING in x for log in evidence.readable_logs for x in log.last_lines)
        said += ("its recorder stopped it for that, as --stop-after-hung asked",) * stopped
        advice = f"{advice} More time would not have helped."
    elif is_hung:
        advice = f"{advice} If it cannot go on, cancel it."
    yield finding._replace(evidence=said, advice=advice.strip())


def overdue_log(evidence: JobEvidence) -> Silence | None:
    logs = logs_until_its_end(evidence.job, evidence.readable_logs)
    return unusual_silence(evidence.job, logs, least_s=LEAST_SILENCE_S)


def _shows_a_standstill(standing: Standing, evidence: JobEvidence) -> bool:
    """Returns whether the stacks are more than those of a healthy job.

    A healthy loop on a GPU stands on one line, and so does a slow one that sleeps. It takes a
    process that has not run at all, or a log that is overdue.
    """
    if standing.still_s < STALLED_AFTER_S and not standing.pause:
        return False
    processes = [*map(culprit_of, standing.suspects), *(x.process for x in standing.waiters)]
    is_asleep = any(process.asleep_s >= STALLED_AFTER_S for process in processes)
    silence = overdue_log(evidence)
    if standing.pause:
        return bool(standing.waiters or silence) and (is_asleep or bool(silence))
    if standing.kind == "moving":
        return False
    if standing.kind == "blocked":
        return not _may_mean_to_wait(standing, evidence) and (is_asleep or bool(silence))
    if standing.kind == "together":  # where they spin, only the GPUs' past can tell
        is_whole = not any(look.error for look in evidence.stacks or ())
        return is_whole and all(process.asleep_s >= STALLED_AFTER_S for process in processes)
    return is_asleep or bool(silence) or standing.kind == "missing"


def _may_mean_to_wait(standing: Standing, evidence: JobEvidence) -> bool:
    """Returns whether it may be a server, a notebook or a program that waits for its GPU."""
    culprits = list(map(culprit_of, standing.suspects))
    spins = any(may_be_spinning(gpu.reading) for gpu in evidence.judged_gpus)
    if spins or any(each.spot.awaits in ("work", "gpu") for each in culprits):
        return True
    silence = overdue_log(evidence)
    stopped_amid_steps = silence and silence.follows_progress and all(x.frames for x in culprits)
    return not (stopped_amid_steps or all(map(is_blocked_by_accident, culprits)))


def _doubts(standings: list[Standing], evidence: JobEvidence) -> Iterator[str]:
    """Yields whatever shows that some part of a running job may still get on."""
    if unread := [look.node for look in evidence.stacks or () if look.error]:
        yield f"but there are no current stacks from {', '.join(unread[:3])}"
    if any(other.suspects_work for other in standings[1:]):
        yield "but another program of the job still works"
    log = last_written(evidence.readable_logs)
    has_written_since = log and (log.silent_s or 0) + LOG_SLACK_S < standings[0].still_s / 2
    if log and has_written_since and log.progress and log.progress.line in log.last_lines[-1:]:
        yield "but its log still tells of progress"


def _is_hung(standing: Standing, evidence: JobEvidence) -> bool:
    """Returns whether all has stood still for long enough, with no suspect that computes."""
    if standing.suspects_work:
        return False
    if standing.kind == "blocked":  # one that polls waits for something outside the job
        culprits = map(culprit_of, standing.suspects)
        if any(each.asleep_s < HUNG_AFTER_S for each in culprits):
            return False
    return standing.all_still_s >= (LONGEST_PAUSE_S if standing.pause else HUNG_AFTER_S)


def located(finding: Finding, evidence: JobEvidence) -> Finding:
    """Adds the job's place to a finding that its readings or its log have given."""
    if finding.kind not in ("hung", "stalled", "silent") or finding.place or not evidence.stacks:
        return finding
    standings = standings_in(evidence.stacks)
    seen = standings and as_finding(standings[0], "", "info", Tense(None, evidence.job.has_ended))
    if not seen or not seen.place:
        return finding
    said = seen.message[0].lower() + seen.message[1:].removesuffix(".")
    return finding._replace(evidence=(said, *finding.evidence), place=seen.place, rank=seen.rank)


STUCK = Rule(
    ("hung", "stalled"),
    lambda job: is_running(job) or has_run(job),
    _stuck,
    uses=("gpus", "logs"),
    suppresses=(
        "hung", "stalled", "unused-gpus", "silent", "will-time-out", "straggler", "starved",
        "underused",
    ),
)  # fmt: skip
