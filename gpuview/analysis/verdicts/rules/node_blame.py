"""Was it the job, or its node?"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from gpuview.logs.causes import HARDWARE, NODE_FAILURE
from gpuview.model.finding import Finding
from gpuview.model.gpu import Gpu
from gpuview.model.history import NodePast, NodePastQuery
from gpuview.model.hostlist import compress
from gpuview.model.job import Job
from gpuview.model.node import Node
from gpuview.model.text import plural
from gpuview.model.units import MINUTE, format_time
from gpuview.model.xid import xid_in_words
from gpuview.schedulers.dialects import DIALECTS

BEFORE_S, AFTER_S = 5 * MINUTE, 10 * MINUTE  # its end; a health check takes a while to drain a node
XID_BEFORE_S = 35 * MINUTE  # the other ranks wait for half an hour at most
LEAST_OTHER_USERS = 2
MANY_CORRECTED_ERRORS = 92  # an Xid that kills nothing

# No node brings these about.
_OWN_FAULTS = frozenset(
    {
        "gpu-oom",
        "host-oom",
        "nan-loss",
        "device-assert",
        "usage",
        "time-limit",
        "cancelled",
        "preempted",
    }
)
# These say that something went wrong, and not why.
_VAGUE = frozenset({"collective", "crash", "failed"})


class NodeRecords(NamedTuple):
    """Of a run's nodes."""

    past: NodePast | None = None
    nodes: Sequence[Node] = ()  # as they are now
    gpus: Sequence[tuple[str, Gpu]] = ()  # from its recording, each with its node
    all_gpus: Sequence[tuple[str, Gpu]] = ()  # it may have held only some of these


def node_past_query(runs: Sequence[Job]) -> NodePastQuery | None:
    """One for all of these that may be a node's fault."""
    failed = [run for run in runs if run.state in ("FAILED", "NODE_FAIL") and run.nodes and run.end]
    if not failed:
        return None
    ends = [run.end or 0 for run in failed]
    nodes = frozenset(node for run in failed for node in run.nodes)
    return NodePastQuery(nodes, min(ends) - BEFORE_S, max(ends) + AFTER_S)


def with_node_blame(finding: Finding, run: Job, records: NodeRecords) -> list[Finding]:
    """The finding on its cause, and what the records of its nodes add."""
    if finding.kind in _OWN_FAULTS or not run.end or not run.nodes:
        return [finding]
    own_xids = dict(_fatal_xids(run, records.gpus))
    xids = dict(_fatal_xids(run, records.all_gpus)) | own_xids
    signs = [*xids.items(), *_taken_out(run, records).items(), *_other_failures(run, records.past)]
    if own_xids and finding.kind in _VAGUE:
        finding = finding._replace(
            kind=HARDWARE.kind, brief=HARDWARE.brief, message=f"It {HARDWARE.what}.", node=None
        )
    is_certain = finding.kind in (HARDWARE.kind, NODE_FAILURE.kind)
    suspects = sorted({node for node, _ in signs})
    if is_certain and not suspects:
        suspects = (
            [finding.node] if finding.node else list(run.nodes) if len(run.nodes) == 1 else []
        )
    if not suspects:
        return [
            finding._replace(evidence=(*finding.evidence, *_all_clear(finding, run, records.past)))
        ]
    exclude = DIALECTS[run.scheduler].exclude_option(suspects)
    evidence = tuple(f"{node}: {sign}" for node, sign in signs)
    if is_certain:
        advice = f"It is not your fault. Run it again with {exclude}"
        return [
            finding._replace(advice=advice, evidence=finding.evidence + evidence, node=suspects[0])
        ]
    message = f"It may have been the fault of {compress(suspects)}."
    advice = f"Run it again with {exclude}"
    return [
        finding,
        Finding("suspect-node", "warn", "suspect node", message, advice, evidence, suspects[0]),
    ]


def _is_near_its_end(run: Job, time: float | None, before_s: float = BEFORE_S) -> bool:
    end = run.end or 0
    return time is not None and max(run.start or 0, end - before_s) <= time <= end + AFTER_S


def _fatal_xids(run: Job, gpus: Sequence[tuple[str, Gpu]]) -> Iterator[tuple[str, str]]:
    for node, gpu in gpus:
        for xid in gpu.xids:
            is_fatal = (
                xid.meaning.blame in ("hardware", "driver") and xid.code != MANY_CORRECTED_ERRORS
            )
            if is_fatal and _is_near_its_end(run, xid.time, XID_BEFORE_S):
                yield node, f"GPU {gpu.label} at {format_time(xid.time)}, {xid_in_words(xid.code)}"


def _taken_out(run: Job, records: NodeRecords) -> Mapping[str, str]:
    past_events = (records.past and records.past.events) or ()
    events = [
        *((node.name, node.reason_at, node.state, node.reason) for node in records.nodes),
        *((each.node, each.time, each.state, each.reason) for each in past_events),
    ]
    return {
        node: f"{'drained' if 'drain' in state else 'down'} at {format_time(time or 0)}: {reason}"
        for node, time, state, reason in events
        if node in run.nodes and reason and _is_near_its_end(run, time)
    }


def _other_failures(run: Job, past: NodePast | None) -> Iterator[tuple[str, str]]:
    failed = [
        other
        for other in (past.failed_runs if past else ())
        if other.user != run.user and abs((other.end or 0) - (run.end or 0)) <= BEFORE_S
    ]
    for node in run.nodes if failed else ():
        here = [other for other in failed if node in other.nodes]
        if (users := len({other.user for other in here})) >= LEAST_OTHER_USERS:
            yield node, f"{plural(len(here), 'job')} of {users} other users failed there within 5m"


def _all_clear(finding: Finding, run: Job, past: NodePast | None) -> list[str]:
    """Only where all records could be seen, and the cause leaves room for doubt."""
    if finding.kind not in _VAGUE or not past or past.events is None or past.hides_others:
        return []
    return [f"no event or run of failures on {compress(run.nodes)} points to the node"]
