"""Finds the nodes on which unrelated jobs keep failing soon after they start."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

from gpuview.model.finding import Finding
from gpuview.model.job import Job
from gpuview.model.node import NodeId
from gpuview.model.snapshot import Listing
from gpuview.model.text import plural
from gpuview.model.units import DAY, MINUTE, format_duration, format_time

FAILING = "failing"
WINDOW_S = DAY
QUICK_S = 5 * MINUTE
LATEST_JOBS = 20
LEAST_USERS = 3
LEAST_SHARE = 0.5
TIMES_THE_RATE = 3
FALSE_ALARMS = 0.01  # the accepted chance of any false alarm in the whole cluster


def _failed_quickly(run: Job) -> bool:
    return run.state in ("FAILED", "NODE_FAIL") and (run.elapsed_s or 0) <= QUICK_S


def _latest_by_node(runs: Sequence[Job]) -> Mapping[NodeId, Sequence[Job]]:
    """Returns the latest runs of each node, newest first.

    An array counts once. Runs on several nodes and runs that have just begun are left out, since
    they say nothing about one node.
    """
    found: dict[NodeId, dict[str, Job]] = defaultdict(dict)
    for run in sorted(runs, key=lambda run: -(run.start or 0)):
        if len(run.nodes) == 1 and (run.has_ended or (run.elapsed_s or 0) > QUICK_S):
            found[run.cluster, run.nodes[0]].setdefault(run.number, run)
    return {node: list(by_number.values())[:LATEST_JOBS] for node, by_number in found.items()}


def _chance_of(failures: int, jobs: int, rate: float) -> float:
    """Returns the probability of at least `failures` failures in `jobs` jobs."""
    return sum(
        math.comb(jobs, count) * rate**count * (1 - rate) ** (jobs - count)
        for count in range(failures, jobs + 1)
    )


def failing_nodes(recent: Sequence[Listing[Job]]) -> dict[NodeId, Finding]:
    """Returns a finding for each node where quick failures are far more common than elsewhere."""
    found = {}
    for cluster in recent:
        latest = _latest_by_node(cluster.rows)
        failed = {node: list(filter(_failed_quickly, runs)) for node, runs in latest.items()}
        all_jobs, all_failed = (sum(map(len, each.values())) for each in (latest, failed))
        for node, runs in failed.items():
            jobs = len(latest[node])
            elsewhere = all_failed - len(runs)
            rate = (elsewhere + 1) / (all_jobs - jobs + 2)  # smoothed, for a small sample
            if (
                len({run.user for run in runs}) >= LEAST_USERS
                and len(runs) / jobs >= max(LEAST_SHARE, TIMES_THE_RATE * rate)
                and _chance_of(len(runs), jobs, rate) * len(latest) <= FALSE_ALARMS
            ):
                found[node] = _finding(node[1], runs, jobs, elsewhere / (all_jobs - jobs))
    return found


def _finding(node: str, failed: Sequence[Job], jobs: int, rate_elsewhere: float) -> Finding:
    users = plural(len({run.user for run in failed}), "user")
    within = format_duration(QUICK_S)
    evidence = (
        f"{len(failed)} of its last {jobs} jobs, of {users}, failed within {within}; "
        f"on other nodes {rate_elsewhere:.0%} do",
        *(
            f"{run.id} {run.name}, {run.user}, after {format_duration(run.elapsed_s or 0)} "
            f"at {format_time(run.end or 0)}"
            for run in failed
        ),
    )
    message = "It looks sick: unrelated jobs keep failing on it."
    return Finding(
        FAILING, "bad", "jobs keep failing", message, "Drain it and check it.", evidence, node
    )
