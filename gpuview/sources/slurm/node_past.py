"""Reads what happened to nodes, around a job's failure or in the window of a history."""

import math
import time
from functools import partial

from gpuview.model.history import ClusterPast, ClusterSize, NodeEvent, NodePast, NodePastQuery
from gpuview.model.history_query import HistoryQuery
from gpuview.model.hostlist import compress
from gpuview.model.job import UNKNOWN_TYPE
from gpuview.model.snapshot import Absent, SourceError
from gpuview.model.source import Reader
from gpuview.model.text import clean
from gpuview.sources.context import SourceContext
from gpuview.sources.schedulers import SLURM_COMMANDS
from gpuview.sources.slurm import values
from gpuview.sources.slurm.history import Accounting, accounting_of, utc
from gpuview.sources.slurm.site import Site

FIELDS = "nodename", "start", "end", "state", "tres", "reason"


def open_reader(context: SourceContext) -> Reader[NodePastQuery, NodePast]:
    return partial(_around_failure, accounting_of(context))


def open_cluster_past(context: SourceContext) -> Reader[HistoryQuery, ClusterPast]:
    return partial(_in_window, accounting_of(context))


def _around_failure(accounting: Accounting, query: NodePastQuery) -> NodePast:
    nodes = compress(sorted(query.nodes))
    selection = "-X", "-a", f"--nodelist={nodes}", "--state=FAILED,NODE_FAIL"
    failed = accounting.ask_between(query.start, query.end, *selection).rows
    past = _events(accounting.site, query.start, query.end, "event=node", f"nodes={nodes}")
    return NodePast(past.events, tuple(facts.run for facts in failed), bool(accounting.hidden()))


def _in_window(accounting: Accounting, query: HistoryQuery) -> ClusterPast:
    if not accounting.tracks_gpus:
        raise Absent("accounting is not known to track GPUs")
    start, end, _ = query.window(time.time())
    return _events(accounting.site, start, end)


def _events(site: Site, start: float, end: float, *conditions: str) -> ClusterPast:
    window = f"start={utc(start)}", f"end={utc(end)}"
    try:
        text = SLURM_COMMANDS.output(
            "sacctmgr", "-nP", "show", "event", *conditions, *window, *site.in_database,
            f"format={','.join(FIELDS)}",
        )  # fmt: skip
    except SourceError:  # as under PrivateData=events
        return ClusterPast()
    return parse_events(text)


def parse_events(text: str) -> ClusterPast:
    """Parses `sacctmgr show event` into node events and cluster sizes.

    An event with no node gives the cluster's size.
    """
    events = []
    sizes = []
    for line in text.splitlines():
        fields = clean(line).split("|", len(FIELDS) - 1)  # a reason may hold the separator
        if len(fields) != len(FIELDS) or not (start := values.epoch(fields[1])):
            continue
        node, _, until, state, resources, reason = fields
        end = values.epoch(until) or math.inf
        tres = values.tres(resources)
        if node:
            events.append(NodeEvent(node, start, state.lower(), reason, end, tres.gpus or 0))
        else:
            typed = {name: n for name, n in tres.gpus_by_type.items() if name != UNKNOWN_TYPE}
            sizes.append(ClusterSize(start, end, tres.gpus or 0, typed))
    return ClusterPast(tuple(events), tuple(sizes))
