"""Tells a job's ranks from their workers, from launchers and from whatever runs beside them."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Literal, NamedTuple

from gpuview.model.hostlist import compress, compress_numbers
from gpuview.model.stacks import A_CHILD, NodeLook, ProcessLook, RankMark

Role = Literal["rank", "worker", "launcher", "other"]

_LAUNCHERS = re.compile(
    r"srun|mpirun|mpiexec.*|prterun|prted|orted|hydra_\w+|pmi_proxy|slurmstepd.*|sge_shepherd"
    r"|torchrun|pt_elastic|starter(-suid)?|Apptainer.*|Singularity.*"
)
_WRAPPERS = re.compile(  # these launch only if they have children
    r"(ba|da|z|k|tc|c)?sh|slurm_script|\d+|.*\.sh|time|timeout|env|uv|conda|mamba|micromamba|pixi"
    r"|poetry|apptainer|singularity|enroot|nsys|make|xargs|stdbuf|numactl"
)
_LAUNCHING_CODE = re.compile(
    r"torch/distributed/(run|launch)\.py|/elastic/agent/|accelerate/commands/|deepspeed/launcher/"
    r"|horovod/runner/"
)
_BYSTANDERS = re.compile(
    r"tee|tail|cat|grep|sed|awk|ts|sleep|watch|nvidia-smi|nvitop|dcgmi|wandb.*|gpu_stats"
    r"|tensorboard|torch_shm_manag|squashfuse.*|fuse-overlayfs|sshd?|tmux.*"
)
_BYSTANDING_CODE = re.compile(r"multiprocessing/resource_tracker\.py|/wandb/sdk/service/")
_SPAWNED = "torch/multiprocessing/spawn.py", "_wrap"


class Rank(NamedTuple):
    """A process that does the job's work, with the processes that it has started."""

    node: str
    process: ProcessLook
    mark: RankMark | None
    workers: tuple[ProcessLook, ...] = ()
    bystanders: tuple[ProcessLook, ...] = ()
    is_unmarked_peer: bool = False  # it has no number, but its stack shows it to be one of several

    @property
    def number(self) -> int | None:
        return self.mark.number if self.mark else None

    @property
    def key(self) -> tuple[str, int]:
        return self.node, self.process.pid

    @property
    def team(self) -> object:
        """Returns a value that all ranks share which may wait for each other."""
        if self.mark and self.mark.size != 1:
            return self.mark.team
        return "unmarked" if self.is_unmarked_peer else self.key


class Member(NamedTuple):
    """Any process of the job, with the rank that it is or works for."""

    node: str
    process: ProcessLook
    role: Role
    rank: Rank | None = None


@lru_cache(maxsize=8)  # a page is drawn anew each second
def members_of(looks: tuple[NodeLook, ...]) -> list[Member]:
    return [member for look in looks for member in _Family(look, len(looks) == 1).members()]


def ranks_among(members: Sequence[Member]) -> list[Rank]:
    ranks = (member.rank for member in members if member.rank and member.role == "rank")
    return sorted(ranks, key=lambda rank: (rank.number is None, rank.number or 0, rank.key))


def teams_of(ranks: Sequence[Rank]) -> list[list[Rank]]:
    teams = defaultdict(list)
    for rank in ranks:
        teams[rank.team].append(rank)
    return list(teams.values())


def numbers_of(ranks: Sequence[Rank]) -> str:
    """Returns the ranks' numbers as '0-3,7', or their pids if one has no number."""
    numbers = [rank.number for rank in ranks if rank.number is not None]
    is_numbered = len(numbers) == len(ranks)
    return compress_numbers(sorted(numbers if is_numbered else (r.process.pid for r in ranks)))


def name_of(ranks: Sequence[Rank], longest: int = 30) -> str:
    """Returns a name such as 'rank 11 on gpu08', or only their count if that would be long."""
    one, several = "rank", "ranks"
    if any(rank.number is None for rank in ranks):
        one, several = "process", "processes"
    numbers = numbers_of(ranks)
    nodes = compress(sorted({rank.node for rank in ranks}))
    where = f" on {nodes}" if len(nodes) <= longest or len(ranks) == 1 else ""
    if len(numbers) > longest:
        return f"{len(ranks):,} {several}{where}"
    return f"{several if len(ranks) > 1 else one} {numbers}{where}"


def _runs(code: re.Pattern[str], process: ProcessLook) -> bool:
    return any(code.search(frame.file) for frame in process.frames)


def _is_bystander(process: ProcessLook) -> bool:
    return bool(_BYSTANDERS.fullmatch(process.name)) or _runs(_BYSTANDING_CODE, process)


def _is_spawned_by_torch(process: ProcessLook) -> bool:
    file, function = _SPAWNED
    return any(f.function == function and f.file.endswith(file) for f in process.frames)


def _shows_a_rank(process: ProcessLook) -> bool:
    return _is_spawned_by_torch(process) or any(spot.awaits == "ranks" for spot in process.spots)


class _Family:
    """The job's processes on one node."""

    def __init__(self, look: NodeLook, is_only_node: bool) -> None:
        self._node = look.node
        self._is_only_node = is_only_node
        self._processes = {process.pid: process for process in look.processes}
        self._children: dict[int | None, list[ProcessLook]] = defaultdict(list)
        seen: set[int] = set()
        for process in self._processes.values():  # a parent is older, so there is no circle
            self._children[process.ppid if process.ppid in seen else None].append(process)
            seen.add(process.pid)

    def members(self) -> list[Member]:
        found = list(self._walk(None))
        ranks = [each.rank for each in found if each.rank and each.role == "rank"]
        # Beside a program that has ranks, or beside any program, the rest only stand by.
        for is_main in (_is_one_of_several, _is_a_program):
            if main := {rank.key for rank in ranks if is_main(rank)}:
                return [
                    each
                    if not each.rank or each.rank.key in main
                    else each._replace(role="other", rank=None)
                    for each in found
                ]
        return found

    def _descendants(self, process: ProcessLook) -> list[ProcessLook]:
        found = list(self._children[process.pid])
        for each in found:
            found += self._children[each.pid]
        return found

    def _walk(self, parent: ProcessLook | None) -> Iterator[Member]:
        siblings = self._children[parent and parent.pid]
        spawned = list(filter(_is_spawned_by_torch, siblings))
        has_peers = parent is not None and any(map(_shows_a_rank, siblings))
        for process in siblings:
            if self._launches(process):
                yield Member(self._node, process, "launcher")
                yield from self._walk(process)
                continue
            mark = process.mark
            has_inherited_it = parent and mark == parent.mark and len(siblings) > 1
            is_peer = has_peers and not _is_bystander(process)
            if process in spawned and (has_inherited_it or not mark):  # in the order of their ranks
                mark = (
                    RankMark(spawned.index(process), None, "spawn") if self._is_only_node else None
                )
            elif is_peer and has_inherited_it and sum(not _is_bystander(s) for s in siblings) > 1:
                mark = None
            yield from self._rank_and_helpers(process, mark, is_peer)

    def _launches(self, process: ProcessLook) -> bool:
        if _LAUNCHERS.fullmatch(process.name) or _runs(_LAUNCHING_CODE, process):
            return True
        below = self._descendants(process)
        if _WRAPPERS.fullmatch(process.name) and not process.frames:
            return bool(below)
        if any(each.mark and each.mark != process.mark and not each.mark.number for each in below):
            return True
        waits_for_them = process.waiting_on == A_CHILD or process.spot.awaits != "ranks"
        starts_ranks = any(_shows_a_rank(x) or _LAUNCHERS.fullmatch(x.name) for x in below)
        return starts_ranks and waits_for_them and not self._ranks_started_by(process)

    def _ranks_started_by(self, process: ProcessLook) -> list[ProcessLook]:
        """Returns the children that are ranks too, as Lightning's rank 0 starts the others."""
        children = self._children[process.pid]
        return [each for each in children if each.mark and each.mark != process.mark]

    def _rank_and_helpers(
        self, process: ProcessLook, mark: RankMark | None, is_peer: bool
    ) -> Iterator[Member]:
        peers = self._ranks_started_by(process)
        if peers and (theirs := peers[0].mark):
            mark = theirs._replace(number=0)
        others = {each.pid for peer in peers for each in (peer, *self._descendants(peer))}
        below = [each for each in self._descendants(process) if each.pid not in others]
        workers = tuple(each for each in below if not _is_bystander(each))
        bystanders = tuple(filter(_is_bystander, below))
        rank = Rank(self._node, process, mark, workers, bystanders, is_peer and not mark)
        yield Member(self._node, process, "rank", rank)
        yield from (Member(self._node, each, "worker", rank) for each in workers)
        yield from (Member(self._node, each, "other", rank) for each in bystanders)
        for peer in peers:
            yield from self._rank_and_helpers(peer, peer.mark, is_peer=True)


def _is_one_of_several(rank: Rank) -> bool:
    is_marked = rank.mark is not None and (rank.mark.size or 0) > 1
    is_spawned = rank.mark is not None and rank.mark.team == "spawn"
    return _is_a_program(rank) and (is_marked or is_spawned or rank.is_unmarked_peer)


def _is_a_program(rank: Rank) -> bool:
    """Returns whether it is more than a shell that waits for input, or a command such as tee."""
    process = rank.process
    is_a_shell = not process.frames and _WRAPPERS.fullmatch(process.name)
    is_a_task = rank.mark is not None and (rank.mark.size or 0) > 1 and process.name != "tee"
    return not (is_a_shell or _is_bystander(process)) or (is_a_task and not process.frames)
