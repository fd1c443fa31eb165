"""Says where a job's time goes, from a long look at it, and what would make it faster."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from statistics import fmean, median
from typing import get_args

from gpuview.analysis.where.ranks import Rank, name_of, teams_of
from gpuview.analysis.where.standing import running_pct, waiting_share
from gpuview.model.finding import Finding
from gpuview.model.job import Job
from gpuview.model.stacks import Activity, NodeLook, ProcessLook, Spot, StackFrame
from gpuview.model.text import capitalised, plural

# Shares of the ranks' time, in percent.
STARVED_PCT = 30
SAVING_PCT = 25
COMMUNICATING_PCT = 40
ON_CPU_PCT = 60
STRAGGLER_GAP_PCT = 30  # by which a rank waits less than its peers
# Shares of a CPU, in percent.
OFF_CPU_PCT = 50  # a process that loads data and runs less than this waits for storage
FULL_SHARE = 0.85  # of a node's CPUs
MORE_THAN_SPINNING_PCT = 300  # a rank that waits for its GPU keeps two CPUs busy at most
UNUSED_GPU_PCT = 5


def time_pct(processes: Iterable[ProcessLook]) -> dict[Activity, float] | None:
    """Returns the share of the processes' samples that each activity has, or None without any."""
    counts = Counter[Activity]()
    for spot in (spot for process in processes for spot in process.spots):
        counts[spot.activity] += spot.samples
    if not (total := counts.total()):
        return None
    return {activity: round(100 * counts[activity] / total, 1) for activity in get_args(Activity)}


def hot_spots(processes: Iterable[ProcessLook]) -> list[tuple[Spot, float]]:
    """Returns a spot for each place, with that place's share of the samples, the largest first."""
    spots = [spot for process in processes for spot in process.spots]
    total = sum(spot.samples for spot in spots)
    counts = Counter[StackFrame]()
    usual: dict[StackFrame, Spot] = {}
    for spot in sorted(spots, key=lambda spot: -spot.samples):
        if spot.frame and spot.awaits != "work":
            counts[spot.frame] += spot.samples
            usual.setdefault(spot.frame, spot)
    return [(usual[frame], round(100 * count / total, 1)) for frame, count in counts.most_common()]


def _hottest(processes: Iterable[ProcessLook], activity: Activity | None) -> StackFrame | None:
    spots = (spot for spot, _ in hot_spots(processes) if activity in (None, spot.activity))
    return next((spot.frame for spot in spots), None)


def _in(frame: StackFrame | None) -> str:
    return f" {'at' if str(frame) == frame.place else 'in'} {frame}" if frame else ""


def slowness(ranks: Sequence[Rank], looks: Sequence[NodeLook], job: Job | None) -> list[Finding]:
    """Returns what slows the ranks down, the likeliest cause first."""
    sampled = [rank for rank in ranks if rank.process.spots]
    if not (shares := time_pct(rank.process for rank in sampled)):
        return []
    for team in teams_of(sampled):
        if finding := _straggler(team):
            return [finding]
    found = list(_model_on_cpu(sampled, shares, job))
    if shares["data"] >= STARVED_PCT:
        found.insert(0, _starved(sampled, shares["data"], looks, job))
    processes = [rank.process for rank in sampled]
    if (pct := shares["saving"]) >= SAVING_PCT:
        frame = _hottest(processes, "saving")
        message = f"It spends {pct:.0f}% of this time saving{_in(frame)}."
        advice = "Unless this look met a rare checkpoint, save less often or in the background."
        found.append(_finding("underused", "saving", message, advice, frame))
    if (pct := shares["communication"]) >= COMMUNICATING_PCT:
        frame = _hottest(processes, "communication")
        message = f"Its ranks spend {pct:.0f}% of their time communicating{_in(frame)}."
        advice = "Exchange less, or less often. A wait for the GPU can show here too."
        found.append(_finding("underused", "communicating", message, advice, frame))
    return found


def _finding(kind: str, brief: str, message: str, advice: str, frame: StackFrame | None) -> Finding:
    return Finding(kind, "warn", brief, message, advice, place=frame.place if frame else None)


def _straggler(team: Sequence[Rank]) -> Finding | None:
    """Finds the one rank that waits far less than all of its peers."""
    if len(team) < 2:
        return None
    slowest, *peers = sorted(team, key=lambda rank: waiting_share(rank.process))
    own_pct, next_pct = (100 * waiting_share(rank.process) for rank in (slowest, peers[0]))
    if next_pct - own_pct < STRAGGLER_GAP_PCT:
        return None
    theirs = {spot.frame: pct for spot, pct in hot_spots(rank.process for rank in peers)}
    spots = hot_spots([slowest.process])
    spot, pct = max(spots, key=lambda x: x[1] - theirs.get(x[0].frame, 0), default=(Spot(0), 0))
    frame = (spot.awaits == "helpers" and _hottest(slowest.workers, None)) or spot.frame
    waiting_pct = 100 * median(waiting_share(rank.process) for rank in peers)
    others = "The other rank waits" if len(peers) == 1 else f"The other {len(peers):,} wait"
    message = (
        f"{capitalised(name_of([slowest]))} is slow: it spends {pct:.0f}% of its time{_in(frame)}. "
        f"{others} {waiting_pct:.0f}% of the time."
    )
    advice = "Give the ranks equal work, and check that rank's data and CPUs."
    finding = _finding("straggler", "straggler", message, advice, frame)
    return finding._replace(node=slowest.node, rank=slowest.number)


def _model_on_cpu(
    ranks: Sequence[Rank], shares: dict[Activity, float], job: Job | None
) -> Iterator[Finding]:
    util_pct = job.usage.gpu_util_pct if job else None
    uses_gpu = any(rank.process.uses_gpu for rank in ranks)
    holds_gpus = bool(job.gpu_amount) if job else uses_gpu
    cpu_pct = fmean((rank.process.cpu_pct or 0) + (rank.process.queued_pct or 0) for rank in ranks)
    is_busy = shares["compute"] >= ON_CPU_PCT and cpu_pct >= OFF_CPU_PCT
    is_sure = not uses_gpu or util_pct is not None
    if not holds_gpus or not is_busy or (util_pct or 0) >= UNUSED_GPU_PCT:
        return
    if is_sure or cpu_pct >= MORE_THAN_SPINNING_PCT:
        frame = _hottest((rank.process for rank in ranks), "compute")
        message = f"It {'computes' if is_sure else 'may compute'} on the CPU{_in(frame)}."
        advice = "Move the model and each batch to the GPU, as with .to('cuda')."
        gpu = "it has not opened a GPU" if not uses_gpu else "its GPUs are unused"
        evidence = (f"it keeps {cpu_pct / 100:.1f} CPUs busy" + f", and {gpu}" * is_sure,)
        yield _finding("idle", "on the CPU", message, advice, frame)._replace(evidence=evidence)


def _starved(
    ranks: Sequence[Rank], data_pct: float, looks: Sequence[NodeLook], job: Job | None
) -> Finding:
    """Tells the cause of the wait for data, by the node on which it is longest."""
    worst = max(ranks, key=lambda rank: (time_pct([rank.process]) or {}).get("data", 0))
    here = [rank for rank in ranks if rank.node == worst.node]
    allowed = next(look.cpus for look in looks if look.node == worst.node)
    held = job.cpus // len(job.nodes) if job and job.cpus and job.nodes else allowed
    cpus = min(filter(None, (allowed, held)), default=1)
    workers = [each for rank in here for each in rank.workers if each.spots]
    loading = [each for each in workers if (time_pct([each]) or {}).get("data")]
    waits_for_them = any(spot.awaits == "helpers" for spot in worst.process.spots)
    if waits_for_them and (loading or workers):
        cause, advice, frame = _slow_workers(here, loading or workers, cpus, held or cpus)
    else:
        cause, advice, frame = _no_workers(here, cpus)
    message = f"It waits for data {data_pct:.0f}% of the time. {cause}"
    return _finding("starved", "starved", message, advice, frame)


_FASTER_STORAGE = "Copy the data to the node's own disk, or read it in larger pieces."


def _no_workers(ranks: Sequence[Rank], cpus: int) -> tuple[str, str, StackFrame | None]:
    processes = [rank.process for rank in ranks]
    frame = _hottest(processes, "data")
    spare = cpus // len(ranks) - 1
    data_pct = (time_pct(processes) or {}).get("data", 0)
    off_cpu_pct = 100 - fmean(map(running_pct, processes))
    if any(spot.awaits == "helpers" and spot.activity == "data" for spot in processes[0].spots):
        advice = "Threads share one CPU in Python, so load in worker processes."
        return f"It waits for its own threads{_in(frame)}.", advice, frame
    if off_cpu_pct >= data_pct * (1 - OFF_CPU_PCT / 100):
        cause = f"It has no workers, and waits on storage or the network{_in(frame)}."
        return cause, f"Give its data loader workers (num_workers). {_FASTER_STORAGE}", frame
    advice = f"Give its data loader workers (num_workers): it holds CPUs for {spare}."
    if spare < 1:
        advice = "Ask for more CPUs, and give its data loader workers (num_workers)."
    return f"It has no workers, and loads the data itself{_in(frame)}.", advice, frame


def _slow_workers(
    ranks: Sequence[Rank], workers: Sequence[ProcessLook], cpus: int, held: int
) -> tuple[str, str, StackFrame | None]:
    frame = _hottest(workers, None)
    # Workers that are started anew for each epoch count by the time for which they lived.
    at_once = sum(each.samples for each in workers) / sum(r.process.samples for r in ranks)
    count = max(1, round(at_once))
    its = f"Its {plural(count, 'worker')}" if count > 1 else "Its one worker"
    its += " for each rank" * (len(ranks) > 1)
    measured = [each for each in workers if each.cpu_pct is not None]
    spots = [spot for each in workers for spot in each.spots]
    loading = sum(x.samples for x in spots if x.awaits != "work") / sum(x.samples for x in spots)
    if measured and fmean(map(running_pct, measured)) < OFF_CPU_PCT * loading:
        cause = f"{its} {'wait' if count > 1 else 'waits'} on storage or the network{_in(frame)}."
        return cause, f"{_FASTER_STORAGE} More workers hide the wait too.", frame
    used = sum(x.cpu_pct or 0 for rank in ranks for x in (rank.process, *rank.workers)) / 100
    room = cpus // len(ranks) - 1
    busy = f"{its} {'are' if count > 1 else 'is'} busy{_in(frame)}"
    if count <= max(1, room) and count < cpus // len(ranks) and used < FULL_SHARE * cpus:
        cause = f"{busy}, on {max(1, round(min(used, count * len(ranks))))} of its {cpus} CPUs."
        return cause, f"Use more workers: it holds CPUs for {max(room, count + 1)}.", frame
    advice = "Ask for more CPUs, or prepare the data ahead of time."
    if cpus < held:
        advice = f"It may use only {cpus} of its {held} CPUs there. Give srun --cpus-per-task too."
    return (
        f"{busy}, and {plural(cpus, 'CPU')} {'are' if cpus > 1 else 'is'} too few.",
        advice,
        frame,
    )
