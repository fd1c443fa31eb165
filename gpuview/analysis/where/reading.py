"""Reads one look that a person has asked for: what it shows, and which ranks are the odd ones."""

from collections.abc import Sequence
from typing import NamedTuple

from gpuview.analysis.where.ranks import members_of, ranks_among
from gpuview.analysis.where.slow import slowness
from gpuview.analysis.where.standing import Standing, culprit_of, is_blocked_by_accident
from gpuview.analysis.where.stuck import Tense, as_finding, standings_in
from gpuview.model.finding import Finding
from gpuview.model.job import Job
from gpuview.model.stacks import BRIEF_LOOK_S, STILL_SHARE, NodeLook


class Conclusion(NamedTuple):
    findings: tuple[Finding, ...] = ()  # an `info` only describes where the job is
    odd: frozenset[tuple[str, int]] = frozenset()  # the node and pid of whatever holds it up


class JobSigns(NamedTuple):
    """What is known of the job besides its stacks."""

    job: Job | None = None
    findings: Sequence[Finding] = ()
    silence: str | None = None  # in words, if its log is overdue
    advances: bool = False  # its log has told of progress just now


def conclude(looks: tuple[NodeLook, ...], signs: JobSigns) -> Conclusion:
    if not (standings := standings_in(looks)):
        return Conclusion()
    standing = standings[0]
    look_s = max(look.seconds for look in looks)
    seconds = look_s if look_s > BRIEF_LOOK_S and _stands_throughout(standing, look_s) else None
    if look_s > BRIEF_LOOK_S and not seconds and any(x.process.spots for x in standing.ranks):
        ranks = ranks_among(members_of(looks))
        found = slowness(ranks, looks, signs.job)
        named = {(each.node, each.rank) for each in found if each.kind == "straggler"}
        odd = frozenset(rank.key for rank in ranks if (rank.node, rank.number) in named)
        return Conclusion(tuple(found), odd)
    has_ended = bool(signs.job and signs.job.has_ended)
    finding = as_finding(standing, "stalled", "warn", Tense(seconds, has_ended))
    stuck = [each for each in signs.findings if each.kind in ("hung", "stalled")]
    if judged := next((each for each in stuck if _agree(each, finding)), None):
        return Conclusion((judged,), odd_ones(standing))
    finding = finding._replace(evidence=(*finding.evidence, *filter(None, [signs.silence])))
    is_suspicious = bool(stuck or signs.silence) or _is_suspicious_by_itself(standing)
    if is_suspicious and not signs.advances and not standing.pause:
        return Conclusion((finding, *stuck), odd_ones(standing))
    return Conclusion((finding._replace(severity="info", advice=""), *stuck))


def _stands_throughout(standing: Standing, look_s: float) -> bool:
    """Returns whether a long look shows a job that is stuck, and not only slow."""
    if standing.kind == "moving" or any(len(rank.process.spots) > 1 for rank in standing.ranks):
        return False
    held_up = map(culprit_of, standing.suspects or standing.ranks)
    is_asleep = all(process.asleep_s >= STILL_SHARE * look_s for process in held_up)
    return is_asleep or standing.kind in ("apart", "missing")


def _agree(judged: Finding, seen: Finding) -> bool:
    """Returns whether the recorder's stacks gave that verdict, and the job still stands there."""
    is_placed = judged.place is not None or judged.node is not None
    is_same_node = judged.node in (None, seen.node)
    return is_placed and is_same_node and (judged.rank, judged.place) == (seen.rank, seen.place)


def _is_suspicious_by_itself(standing: Standing) -> bool:
    """Returns whether a healthy job is unlikely to stand so, even for a second."""
    if standing.kind == "blocked":
        culprits = map(culprit_of, standing.suspects)
        return all(process.asleep_s and is_blocked_by_accident(process) for process in culprits)
    if standing.kind == "together":
        return all(rank.process.asleep_s for rank in standing.ranks)
    return standing.kind != "moving"


def odd_ones(standing: Standing) -> frozenset[tuple[str, int]]:
    """Returns the node and pid of the suspects, and of the workers that they wait for."""
    if standing.kind == "moving" or standing.pause:
        return frozenset()
    workers = ((rank.node, culprit_of(rank).pid) for rank in standing.suspects)
    return frozenset((*(rank.key for rank in standing.suspects), *workers))
