"""Works out which ranks wait, and which of the others they wait for."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Literal, NamedTuple

from gpuview.analysis.where.ranks import Rank
from gpuview.model import stacks
from gpuview.model.stacks import STILL_SHARE, Pause, ProcessLook, Stack

SPINNING_PCT = 50
COMPUTING_PCT = 5
MOST_RANKS = 1_000_000  # a larger WORLD_SIZE counts something else

# awaited    some ranks wait for the suspects
# apart      all wait, but in different places
# missing    all wait, and some ranks have no process
# together   all wait in one place
# blocked    nobody waits for a rank, and all stand still
# moving     at least one gets on, and nobody waits for it
Kind = Literal["awaited", "apart", "missing", "together", "blocked", "moving"]

_MAY_BE_FOR_PEERS = (stacks.A_LOCK, stacks.A_SOCKET, stacks.AN_EVENT)


class Standing(NamedTuple):
    """How the ranks of one launch stand to each other."""

    kind: Kind
    ranks: Sequence[Rank]
    suspects: Sequence[Rank] = ()
    waiters: Sequence[Rank] = ()
    missing: Sequence[int] = ()  # the numbers of ranks that have no process

    @property
    def suspects_work(self) -> bool:
        """Returns whether a suspect that does not itself wait for ranks uses a CPU."""
        return self.kind != "apart" and any(map(computes, self.suspects))

    @property
    def pause(self) -> Pause | None:
        """Returns what a suspect is doing that is known to take long, unless it is deadlocked."""
        pauses = (pause_of(rank) for rank in self.suspects if self.kind != "apart")
        return next(filter(None, pauses), None)

    @property
    def still_s(self) -> float:
        """Returns for how long the ranks that wait, or else all, have stood where they are."""
        return min(rank.process.still_s for rank in self.waiters or self.ranks)

    @property
    def all_still_s(self) -> float:
        """Returns for how long every rank has stood still, with the workers that it waits for."""
        helpers = (each for rank in self.suspects for each in awaited_helpers(rank))
        return min(each.still_s for each in (*(rank.process for rank in self.ranks), *helpers))


def standing_of(team: Sequence[Rank], is_whole: bool) -> Standing:
    """`is_whole` says that every node was read, so that a rank with no process is missing."""
    size = max((rank.mark.size or 0 for rank in team if rank.mark), default=0)
    expected = range(size if 1 < size <= MOST_RANKS else 0)
    missing = sorted(set(expected) - {rank.number for rank in team})
    if len(team) == 1 and not missing:
        return _without_waiters(team)
    waiters = _waiters(team)
    waiting = {rank.key for rank in waiters}
    if not waiters:
        return _without_waiters(team)
    if suspects := [rank for rank in team if rank.key not in waiting]:
        return Standing("awaited", team, suspects, waiters)
    if missing:
        return Standing("missing" if is_whole else "together", team, (), waiters, missing)
    groups = grouped(team)
    if len(groups) == 1:
        return Standing("together", team, (), waiters)
    fewest = [rank for group in groups if len(group) < len(groups[-1]) for rank in group]
    return Standing("apart", team, fewest or team, waiters)


def _without_waiters(team: Sequence[Rank]) -> Standing:
    is_blocked = all(rank.process.stays_in_place and not computes(rank) for rank in team)
    return Standing("blocked" if is_blocked else "moving", team, team)


def _waiters(team: Sequence[Rank]) -> list[Rank]:
    """Returns the ranks that wait for others.

    On a GPU a rank may wait on any line, and a program that is not Python shows no call. So where
    no stack proves a wait, those wait that spin or listen while another rank is blocked otherwise.
    """
    sure = [rank for rank in team if surely_waits(rank.process)]
    likely = [rank for rank in team if not surely_waits(rank.process) and _may_wait(rank.process)]
    rest = len(team) - len(sure) - len(likely)
    if not sure:
        likely = _without_the_odd(likely) if not rest else likely
        waiting = {rank.key for rank in likely}
        others = [rank for rank in team if rank.key not in waiting]
        return likely if others and not any(map(computes, others)) else []
    return [*sure, *likely] if rest or len(likely) > len(sure) else sure


def _without_the_odd(ranks: Sequence[Rank]) -> list[Rank]:
    """Returns those that spin, or failing that the largest group that waits on the same thing."""
    if spinning := [rank for rank in ranks if (rank.process.cpu_pct or 0) >= SPINNING_PCT]:
        return spinning
    groups = grouped(ranks)
    return groups[-1] if len(groups) > 1 and len(groups[-1]) > len(groups[-2]) else list(ranks)


def waiting_share(process: ProcessLook) -> float:
    """Returns the share of its time in which it waited for other ranks, or for its GPU."""
    samples = process.samples or 1
    for_ranks = sum(spot.samples for spot in process.spots if spot.awaits == "ranks") / samples
    for_gpu = sum(spot.samples for spot in process.spots if spot.awaits == "gpu") / samples
    if process.uses_gpu:
        return for_ranks + for_gpu
    # With no GPU, a backward pass computes for as long as it uses a CPU.
    return for_ranks + min(for_gpu, max(0, 1 - running_pct(process) / 100))


def running_pct(process: ProcessLook) -> float:
    """Returns the share of the time in which its main thread ran, or was ready to."""
    ran_pct = process.cpu_pct if process.main_cpu_pct is None else process.main_cpu_pct
    return (ran_pct or 0) + (process.queued_pct or 0)


def surely_waits(process: ProcessLook) -> bool:
    is_stopped = process.state == "stopped"
    return not is_stopped and process.stays_in_place and waiting_share(process) >= STILL_SHARE


def _may_wait(process: ProcessLook) -> bool:
    if process.state == "stopped" or not process.stays_in_place:
        return False
    spins = running_pct(process) >= SPINNING_PCT
    if not process.frames:
        return spins or process.waiting_on in _MAY_BE_FOR_PEERS
    spot = process.spot
    return spins and process.uses_gpu and spot.activity == "compute" and not spot.pause


def awaited_helpers(rank: Rank) -> list[ProcessLook]:
    """Returns the workers that a rank waits for, and that are not idle themselves."""
    process = rank.process
    if process.spot.awaits != "helpers" and process.waiting_on != stacks.A_CHILD:
        return []
    is_loading = any(frame.file.endswith("dataloader.py") for frame in process.frames)
    helpers = [each for each in rank.workers if each.state != "ended"]
    helpers = helpers or [each for each in rank.bystanders if not (is_loading or each.frames)]
    busy = [each for each in helpers if each.spot.awaits != "work" or each.state == "stopped"]
    return [each for each in busy if each.waiting_on != stacks.A_CHILD] or busy


def culprit_of(rank: Rank) -> ProcessLook:
    """Returns the process that holds a rank up: the worker that it waits for, or itself."""
    helpers = awaited_helpers(rank)
    return max(helpers, key=lambda each: (bool(each.frames), each.still_s), default=rank.process)


def awaited_thread(rank: Rank) -> Stack | None:
    """Returns the stack of the thread that a rank waits for.

    That is its only thread in the user's code, or the only one that runs the waiting class.
    """
    process = rank.process
    if process.spot.awaits != "helpers" or awaited_helpers(rank):
        return None
    threads = list(process.threads)
    if len(threads) > 1 and process.spot.frame:
        owner = process.spot.frame.function.partition(".")[0] + "."
        threads = [each for each in threads if any(x.function.startswith(owner) for x in each)]
    return threads[0] if len(threads) == 1 else None


def computes(rank: Rank) -> bool:
    """Returns whether the rank or its workers use a CPU. An unknown use counts as one."""
    processes = rank.process, *rank.workers, *awaited_helpers(rank)
    if rank.process.cpu_pct is None:
        return True
    return sum((each.cpu_pct or 0) + (each.queued_pct or 0) for each in processes) >= COMPUTING_PCT


def pause_of(rank: Rank) -> Pause | None:
    process, culprit = rank.process, culprit_of(rank)
    paused = [spot for spot in process.spots if spot.pause]
    if not paused or 2 * sum(spot.samples for spot in paused) <= process.samples:
        return None
    is_inert = not computes(rank) and not any(x.io_bytes_per_s for x in (process, culprit))
    waits_in_vain = (culprit.waiting_on or "").startswith((stacks.A_LOCK, stacks.A_PIPE))
    has_own_helper = culprit is process and process.spot.awaits == "helpers"
    is_deadlocked = is_inert and waits_in_vain and not has_own_helper
    return None if is_deadlocked or culprit.state == "stopped" else paused[0].pause


def is_blocked_by_accident(process: ProcessLook) -> bool:
    """Returns whether it waits on something on which no program means to wait for long."""
    waiting_on, spot = process.waiting_on or "", process.spot
    is_a_file = "/" in waiting_on and not waiting_on.startswith("/dev/")
    is_deadlocked = waiting_on == stacks.A_LOCK and spot.activity == "data" and not spot.awaits
    is_stopped = process.state == "stopped" or waiting_on == stacks.STORAGE
    return is_a_file or is_deadlocked or is_stopped or spot.awaits == "ranks"


def stack_key(process: ProcessLook) -> Hashable:
    """Returns a value that processes share which stand in the same place."""
    if not process.frames:
        return process.name, process.state, process.waiting_on
    return tuple(frame[:3] for frame in process.own_frames or process.frames), process.spot.call


def grouped(ranks: Sequence[Rank]) -> list[list[Rank]]:
    """Returns the ranks by the place in which they stand, the smallest group first."""
    groups = defaultdict(list)
    for rank in ranks:
        groups[stack_key(rank.process)].append(rank)
    return sorted(groups.values(), key=len)
