"""Measures the GPU time that jobs spent hung beyond doubt, and the time that is in doubt."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from gpuview.analysis.schedule import Schedule
from gpuview.analysis.verdicts.evidence import GpuEvidence, JobEvidence
from gpuview.analysis.verdicts.judge import judge
from gpuview.analysis.verdicts.rules.hang import HANG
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


class _Spins:
    """Finds the spins in which a run was at a given time."""

    def __init__(self, spins: Iterable[Spin], schedule: Schedule) -> None:
        self._hostnames = schedule.inventory.hostnames
        self._by_node = defaultdict(list)
        for spin in spins:
            for name in spin.nodes:
                self._by_node[name].append(spin)

    def of(self, run: Job, at: float) -> list[tuple[str, Spin]]:
        """Returns each spin once, after the name of the run's node."""
        found = {
            id(spin): (node, spin)
            for node in run.nodes
            for name in (node, self._hostnames.get((run.cluster, node), node))
            for spin in self._by_node.get(node_key(name), ())
            if spin.raw_id in ("", run.raw_id)
            and spin.start < at <= spin.end + LONGEST_UNSEEN_SPIN_S
        }
        return list(found.values())


def with_hung_time(
    rows: Sequence[JobRow],
    spins: Sequence[Spin],
    unjudged_spins: Sequence[Spin],
    schedule: Schedule,
) -> Sequence[JobRow]:
    """Adds the time of its last spin to each run that ended badly in one, or is still in one.

    That time is hung where the verdict is sure, and may be hung unless the verdict clears the run.
    """
    with_readings = _Spins(spins, schedule)
    unjudged = _Spins(unjudged_spins, schedule)

    def with_hang(row: JobRow) -> JobRow:
        run, measured, counted = row.job, row.measured, row.counted
        if not (measured and counted) or "hung_s" in measured.unknown or run.state == "COMPLETED":
            return row
        doubtful = [
            Portion(spin.start, spin.end, node, GpuTime(maybe_hung_s=spin.end - spin.start))
            for node, spin in unjudged.of(run, counted.end)
        ]
        end = run.end if run.has_ended and run.end else counted.end
        if own := [spin for _, spin in with_readings.of(run, end)]:
            evidence = JobEvidence(run, gpus=_gpus_in(own, run, schedule))
            if is_surely_hung(judge(evidence).findings):
                return _with_portions(row, spinning_time(evidence))
            if evidence.has("gpus") and not any(HANG.check(evidence)):
                return row
            doubtful = doubtful or list(map(_in_doubt, spinning_time(evidence)))
        return _with_portions(row, doubtful, unknown=("hung_s",)) if doubtful else row

    return list(map(with_hang, rows))


def _in_doubt(portion: Portion) -> Portion:
    return portion._replace(time=GpuTime(maybe_hung_s=portion.time.hung_s))


def _with_portions(
    row: JobRow, portions: Iterable[Portion], unknown: tuple[str, ...] = ()
) -> JobRow:
    """Adds whatever of the portions lies in the counted part of a measured run."""
    assert row.measured and row.counted
    added = Measured(tuple(portions)).between(row.counted.start, row.counted.end).portions
    if not added:
        return row
    own = row.measured
    return row._replace(measured=Measured(own.portions + added, own.unknown + unknown))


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
