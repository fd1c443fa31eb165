"""Measures the GPU time that jobs spent hung beyond doubt, as the rule for hangs judges it."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from gpuview.analysis.schedule import Schedule
from gpuview.analysis.verdicts.evidence import GpuEvidence, JobEvidence
from gpuview.analysis.verdicts.judge import judge
from gpuview.analysis.verdicts.rule import was_stopped
from gpuview.analysis.verdicts.stalls import as_at, before_the_kill, stall_of
from gpuview.analysis.verdicts.whole_run import LONGEST_UNREAD_END_S, exported_gpus
from gpuview.model.finding import is_surely_hung
from gpuview.model.gpu import Trace
from gpuview.model.gpu_time import GpuTime, Measured, Portion
from gpuview.model.hostlist import node_key
from gpuview.model.job import Job, JobRow
from gpuview.model.measured_window import Spin
from gpuview.model.snapshot import Listing
from gpuview.model.units import MINUTE

LONGEST_UNSEEN_SPIN_S = 20 * MINUTE  # a spin's end is known only to within its last steps


def spinning_time(evidence: JobEvidence) -> Iterator[Portion]:
    """Yields the last stall of each GPU that spins. One that has stopped is idle instead."""
    job, gpus = evidence.job, evidence.judged_gpus
    for gpu in before_the_kill(gpus) if job.has_ended else gpus:
        stall = stall_of(gpu.reading, (job.start or 0) + gpu.step_s)
        if stall and stall.power_w is not None and stall.seconds:
            end = gpu.reading.trace.samples[-1].time
            yield Portion(end - stall.seconds, end, gpu.node, GpuTime(hung_s=stall.seconds))


def with_hung_time(
    rows: Sequence[JobRow], spins: Sequence[Spin], schedule: Schedule
) -> Sequence[JobRow]:
    """Adds the hung time to the runs that ended in one of the spins, or that are still in one."""
    by_node = defaultdict(list)
    for spin in spins:
        for node in schedule.inventory.by_node:
            names = node[1], schedule.inventory.hostnames.get(node, node[1])
            if not spin.nodes.isdisjoint(map(node_key, names)):
                by_node[node].append(spin)

    def with_hang(row: JobRow) -> JobRow:
        run, measured, counted = row.job, row.measured, row.counted
        if not (measured and counted) or "hung_s" in measured.unknown:
            return row
        if run.has_ended and not was_stopped(run):
            return row
        end = run.end if run.has_ended and run.end else counted.end
        own = {
            id(spin): spin
            for node in run.nodes
            for spin in by_node.get((run.cluster, node), ())
            if spin.raw_id in ("", run.raw_id)
            and spin.start < end <= spin.end + LONGEST_UNSEEN_SPIN_S
        }
        if not own:
            return row
        evidence = JobEvidence(run, gpus=_gpus_in(own.values(), run, schedule))
        if not is_surely_hung(judge(evidence).findings):
            return row
        hung = Measured(tuple(spinning_time(evidence))).between(counted.start, counted.end)
        return row._replace(measured=measured._replace(portions=measured.portions + hung.portions))

    return list(map(with_hang, rows))


def _gpus_in(spins: Iterable[Spin], run: Job, schedule: Schedule) -> tuple[GpuEvidence, ...]:
    """Returns each of the run's GPUs once, with its readings from inside the run."""
    end = run.end if run.has_ended and run.end else math.inf
    found = {}
    reports = tuple(report for spin in spins for report in spin.reports)
    for gpu in exported_gpus(run, Listing(reports), schedule):
        since = gpu.reading.trace.since((run.start or 0) + gpu.step_s)
        if samples := tuple(sample for sample in since if sample.time <= end):
            last = samples[-1].time
            found[gpu.node, gpu.reading.key] = gpu._replace(
                reading=as_at(gpu.reading._replace(trace=Trace(samples)), last),
                read_at=last,
                is_outdated=run.has_ended and last < end - LONGEST_UNREAD_END_S,
            )
    return tuple(found.values())


def seconds_hung(evidence: JobEvidence) -> float:
    """Returns for how long all of a hung job's spinning GPUs have spun."""
    return min((each.time.hung_s for each in spinning_time(evidence)), default=0)
