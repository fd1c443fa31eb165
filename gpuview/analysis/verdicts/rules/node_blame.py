"""Weighs whether a run failed by its own fault or by its node's."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from gpuview.analysis.verdicts.evidence import JobEvidence, NodeRecords, NodeXid
from gpuview.logs.causes import HARDWARE, NODE_FAILURE
from gpuview.model.finding import Finding
from gpuview.model.history import NodePastQuery
from gpuview.model.hostlist import compress
from gpuview.model.job import Job
from gpuview.model.text import plural
from gpuview.model.units import MINUTE, format_time
from gpuview.model.xid import xid_in_words
from gpuview.schedulers.dialects import DIALECTS

# The time around a run's end that counts. A health check takes a while to drain a node.
BEFORE_S = 5 * MINUTE
AFTER_S = 10 * MINUTE
XID_BEFORE_S = 35 * MINUTE  # the other ranks wait for half an hour at most
LEAST_OTHER_USERS = 2
MANY_CORRECTED_ERRORS = 92  # an Xid that kills nothing

# No node brings these about.
OWN_FAULTS = frozenset(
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
VAGUE = frozenset({"collective", "crash", "failed"})


def may_be_a_nodes_fault(run: Job) -> bool:
    return run.state in ("FAILED", "NODE_FAIL") and bool(run.nodes and run.end)


def node_past_query(runs: Sequence[Job]) -> NodePastQuery | None:
    """Returns one query for the nodes of all these runs that may have failed by a node's fault."""
    if not (failed := list(filter(may_be_a_nodes_fault, runs))):
        return None
    ends = [run.end or 0 for run in failed]
    nodes = frozenset(node for run in failed for node in run.nodes)
    return NodePastQuery(nodes, min(ends) - BEFORE_S, max(ends) + AFTER_S)


def with_node_blame(finding: Finding, evidence: JobEvidence) -> list[Finding]:
    """Returns the run's cause with what its nodes' records add, and any suspicion of a node."""
    run = evidence.job
    if finding.kind in OWN_FAULTS or not run.end or not run.nodes:
        return [finding]
    records = evidence.nodes or NodeRecords()
    on_its_gpus = (
        NodeXid(gpu.node, gpu.reading.label, xid)
        for gpu in evidence.gpus or ()
        for xid in gpu.reading.xids
    )
    own_xids = dict(_fatal_xids(run, on_its_gpus))
    xids = dict(_fatal_xids(run, records.xids)) | own_xids
    signs = [*xids.items(), *_taken_out(records).items(), *_other_failures(records)]
    if own_xids and finding.kind in VAGUE:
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
        return [finding._replace(evidence=(*finding.evidence, *_all_clear(finding, run, records)))]
    exclude = DIALECTS[run.scheduler].exclude_option(suspects)
    said = tuple(f"{node}: {sign}" for node, sign in signs)
    if is_certain:
        advice = f"It is not your fault. Run it again with {exclude}"
        return [finding._replace(advice=advice, evidence=finding.evidence + said, node=suspects[0])]
    message = f"It may have been the fault of {compress(suspects)}."
    advice = f"Run it again with {exclude}"
    return [
        finding,
        Finding("suspect-node", "warn", "suspect node", message, advice, said, suspects[0]),
    ]


def is_near_its_end(run: Job, time: float | None, before_s: float = BEFORE_S) -> bool:
    end = run.end or 0
    return time is not None and max(run.start or 0, end - before_s) <= time <= end + AFTER_S


def _fatal_xids(run: Job, xids: Iterable[NodeXid]) -> Iterator[tuple[str, str]]:
    for node, gpu, xid in xids:
        is_fatal = xid.meaning.blame in ("hardware", "driver") and xid.code != MANY_CORRECTED_ERRORS
        if is_fatal and is_near_its_end(run, xid.time, XID_BEFORE_S):
            yield node, f"GPU {gpu} at {format_time(xid.time)}, {xid_in_words(xid.code)}"


def _taken_out(records: NodeRecords) -> Mapping[str, str]:
    return {
        node: f"{'drained' if 'drain' in state else 'down'} at {format_time(time)}: {reason}"
        for node, time, state, reason, *_ in records.events
        if reason
    }


def _other_failures(records: NodeRecords) -> Iterator[tuple[str, str]]:
    for node in dict.fromkeys(failure.node for failure in records.other_failures):
        here = [failure for failure in records.other_failures if failure.node == node]
        if (users := len(set(here))) >= LEAST_OTHER_USERS:
            yield node, f"{plural(len(here), 'job')} of {users} other users failed there within 5m"


def _all_clear(finding: Finding, run: Job, records: NodeRecords) -> list[str]:
    """Clears the nodes, where all records could be seen and the cause leaves room for doubt."""
    if finding.kind not in VAGUE or not records.is_complete:
        return []
    looks = "looks healthy: it was" if len(run.nodes) == 1 else "look healthy: they were"
    return [f"{compress(run.nodes)} {looks} not drained, and other jobs did not keep failing there"]
