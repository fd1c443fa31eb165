"""Says in words where a job stands: which rank, on which line, and who waits for it."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from gpuview.analysis.where.ranks import Rank, members_of, name_of, ranks_among, teams_of
from gpuview.analysis.where.standing import (
    Kind,
    Standing,
    awaited_helpers,
    awaited_thread,
    computes,
    culprit_of,
    grouped,
    standing_of,
)
from gpuview.model import stacks
from gpuview.model.finding import Finding, Severity
from gpuview.model.hostlist import compress_numbers
from gpuview.model.stacks import NodeLook, ProcessLook, StackFrame
from gpuview.model.text import capitalised, plural
from gpuview.model.units import format_duration, format_size
from gpuview.stacks.meaning import telling_frame

GROUPS_NAMED = 3

_ADVICE = {
    stacks.A_LOCK: "Find out what holds that lock.",
    stacks.A_PIPE: "Find out what should be at the other end of that pipe.",
    stacks.A_SOCKET: "Give that call a timeout.",
}
_MOST_TELLING_FIRST: tuple[Kind, ...] = (
    "awaited", "missing", "apart", "together", "blocked", "moving",
)  # fmt: skip


class Tense(NamedTuple):
    """For how long the job has stood so, if that is known, and whether it is over."""

    seconds: float | None = None
    is_past: bool = False

    def be(self, count: int) -> str:
        if self.seconds:
            return "had been" if self.is_past else "has been" if count == 1 else "have been"
        return ("was", "were")[count > 1] if self.is_past else ("is", "are")[count > 1]

    def verb(self, present: str, past: str, count: int = 1) -> str:
        return past if self.is_past else present + "s" * (count == 1)

    @property
    def lasting(self) -> str:
        return f" for {format_duration(self.seconds)}" if self.seconds else ""


@lru_cache(maxsize=8)  # a page is drawn anew each second
def standings_in(looks: tuple[NodeLook, ...]) -> list[Standing]:
    """Returns how each launch in the job stands, the most telling first."""
    is_whole = not any(look.error for look in looks)
    found = (standing_of(team, is_whole) for team in teams_of(ranks_among(members_of(looks))))
    return sorted(found, key=lambda each: (_MOST_TELLING_FIRST.index(each.kind), -len(each.ranks)))


def frame_of(rank: Rank) -> StackFrame | None:
    """Returns the frame at which a rank is held up, which may be its worker's or its thread's."""
    thread = awaited_thread(rank)
    return (
        telling_frame(thread) if thread else culprit_of(rank).spot.frame or rank.process.spot.frame
    )


def as_finding(standing: Standing, kind: str, severity: Severity, tense: Tense) -> Finding:
    named = grouped(standing.suspects or standing.ranks)
    first = named[0 if standing.kind == "apart" else -1][0]
    frame = frame_of(first)
    is_named = standing.kind in ("awaited", "apart") or len(standing.ranks) == 1
    state = standing.pause or ("busy" if standing.suspects_work else kind)
    return Finding(
        kind,
        severity,
        f"{state} {format_duration(tense.seconds or 0)}",
        _message(standing, tense),
        "" if standing.pause else _advice(standing, first),
        tuple(_evidence(standing, first, tense)),
        node=first.node if is_named else None,
        place=frame.place if frame else None,
        rank=first.number if is_named else next(iter(standing.missing), None),
    )


def _at(process: ProcessLook, frame: StackFrame | None, preposition: str = "in") -> str:
    if not frame:
        return f" in {process.name}"
    return f" {'at' if str(frame) == frame.place else preposition} {frame}"


def _wait_of(rank: Rank) -> str:
    """Returns the call in which a rank waits, and its place."""
    spot = rank.process.spot
    if not spot.frame:
        return _at(rank.process, None)
    is_collective = spot.awaits == "ranks" or spot.call == "backward"
    if not is_collective:
        return _at(rank.process, spot.frame)
    callers = (
        frame for frame in rank.process.own_frames if frame.function.lstrip("_") != spot.call
    )
    return f" in {spot.call} ({next(callers, spot.frame).place})"


def _subject(ranks: Sequence[Rank], standing: Standing) -> str:
    if len(ranks) < len(standing.ranks) or standing.missing:
        return capitalised(name_of(ranks))
    return {1: "It", 2: "Both ranks"}.get(len(ranks), f"All {len(ranks):,} ranks")


def _message(standing: Standing, tense: Tense) -> str:
    ranks, waiters = standing.ranks, standing.waiters
    if standing.kind == "apart":
        groups = grouped(ranks)
        told = [name_of(group) + _wait_of(group[0]) for group in groups[:GROUPS_NAMED]]
        more = f", and {len(groups) - len(told)} more" if len(groups) > len(told) else ""
        waiting = f"{tense.be(2)} waiting in different places{tense.lasting}"
        return f"Its ranks {waiting}: {', '.join(told)}{more}."
    if standing.kind in ("missing", "together"):
        usual = grouped(ranks)[-1][0]
        waiting = f"{tense.be(len(ranks))} waiting{tense.lasting}{_wait_of(usual)}"
        if standing.kind == "together":
            return f"{_subject(ranks, standing)} {waiting}."
        count = len(standing.missing)
        gone = f"Rank{'s' * (count > 1)} {compress_numbers(standing.missing)}"
        is_gone = Tense(None, tense.is_past).be(count)
        return f"{gone} {is_gone} missing. {_others(len(ranks))} {waiting}."
    *rest, named = grouped(standing.suspects)
    said = f"{_subject(named, standing)} {_doing(named, standing, tense)}."
    if others := [rank for group in rest for rank in group]:
        said += f" {capitalised(name_of(others))} {Tense(None, tense.is_past).be(len(others))}"
        said += (
            f"{_at(others[0].process, frame_of(others[0])) if len(rest) == 1 else ' elsewhere'}."
        )
    if waiters:
        them = "it" if len(standing.suspects) == 1 else "them"
        said += f" {_others(len(waiters))} {tense.verb('wait', 'waited', len(waiters))} for {them}."
    return said


def _others(count: int) -> str:
    return "The other rank" if count == 1 else f"The other {count:,}"


def _doing(ranks: Sequence[Rank], standing: Standing, tense: Tense) -> str:
    rank = ranks[0]
    culprit = culprit_of(rank)
    if standing.pause:
        state = f" {standing.pause}"
    elif culprit.state == "stopped":
        state = " stopped by a signal"
    elif computes(rank):
        state = " busy" if standing.waiters or tense.seconds else ""
    else:
        state = " stuck" if tense.seconds else " standing still"
    helper = ""
    if culprit is not rank.process and culprit.frames:
        is_loading = any(frame.file.endswith("dataloader.py") for frame in rank.process.frames)
        helper = f", in {'a data loader worker' if is_loading else 'a worker'}"
    elif awaited_thread(rank):
        helper = ", in one of its threads"
    return f"{tense.be(len(ranks))}{state}{tense.lasting}{_at(culprit, frame_of(rank))}{helper}"


def _evidence(standing: Standing, rank: Rank, tense: Tense) -> Iterator[str]:
    if standing.kind in ("awaited", "blocked", "moving"):
        yield from _signs_of_life(rank, tense)
    if standing.kind == "together" and standing.missing:
        yield f"no stack was seen of rank {compress_numbers(standing.missing)}"
    if standing.kind == "awaited":
        largest = grouped(standing.waiters)[-1]
        verb = tense.verb("wait", "waited", len(largest))
        yield f"{name_of(largest)} {verb}{_wait_of(largest[0])}"


def _waiting_on(rank: Rank) -> str:
    """Returns what the rank's culprit is blocked on. Of a thread, that is not known."""
    culprit = culprit_of(rank)
    return "" if culprit.spot.awaits == "helpers" else culprit.waiting_on or ""


def _signs_of_life(rank: Rank, tense: Tense) -> Iterator[str]:
    """Yields what /proc says of the process that holds the rank up."""
    process = culprit_of(rank)
    who = "it"
    if process is not rank.process:
        helpers = len(awaited_helpers(rank))
        among = f", one of {helpers}," if helpers > 1 else ""
        who = f"{'worker' if process.frames else f'its child {process.name}'} {process.pid}{among}"
    if (waiting_on := _waiting_on(rank)) not in ("", stacks.AN_EVENT):
        yield f"{who} {tense.verb('wait', 'waited')} on {waiting_on}"
        who = "it"
    cpu_pct, rate = process.cpu_pct or 0, process.io_bytes_per_s
    cpu = "no CPU" if cpu_pct < 1 else f"{cpu_pct:.0f}% of a CPU"
    moves = f"{tense.verb('read', 'read')} and {tense.verb('write', 'wrote')}"
    amount = f"{format_size(rate)}/s" if rate else "nothing"
    yield f"{who} {tense.verb('use', 'used')} {cpu}, and {moves} {amount}"


def _advice(standing: Standing, rank: Rank) -> str:
    if standing.kind == "apart":
        return "Every rank must make the same collective calls, in the same order."
    if standing.kind == "missing":
        ranks = plural(len(standing.missing), "rank")
        return f"Look in the log for why {ranks} ended early, or never started."
    if standing.kind == "together":
        return "No rank stands out, so suspect the network or a GPU."
    if standing.suspects_work:
        return "Whether that is a long computation or an endless loop is not known. Read that line."
    culprit = culprit_of(rank)
    waiting_on = _waiting_on(rank)
    if culprit.state == "stopped":
        return f"kill -CONT {culprit.pid} on {rank.node} lets it go on."
    if waiting_on.startswith("/") or waiting_on == stacks.STORAGE:
        return f"Check that file system on {rank.node}."
    advice = (text for start, text in _ADVICE.items() if waiting_on.startswith(start))
    return next(advice, "Find out what that line waits for.")
