"""What happened on some nodes around the time at which a job failed on them."""

from collections.abc import Iterator
from functools import partial

from gpuview.model.history import NodeEvent, NodePast, NodePastQuery
from gpuview.model.hostlist import compress
from gpuview.model.snapshot import SourceError
from gpuview.model.source import Reader
from gpuview.model.text import clean
from gpuview.sources.context import SourceContext
from gpuview.sources.schedulers import SLURM_COMMANDS
from gpuview.sources.slurm import values
from gpuview.sources.slurm.history import Accounting, accounting_of, utc


def open_reader(context: SourceContext) -> Reader[NodePastQuery, NodePast]:
    return partial(_read, accounting_of(context))


def _read(accounting: Accounting, query: NodePastQuery) -> NodePast:
    nodes = compress(sorted(query.nodes))
    selection = "-X", "-a", f"--nodelist={nodes}", "--state=FAILED,NODE_FAIL"
    failed = accounting.ask_between(query.start, query.end, *selection).rows
    window = f"start={utc(query.start)}", f"end={utc(query.end)}"
    try:
        text = SLURM_COMMANDS.output(
            "sacctmgr", "-nP", "show", "event", "event=node", f"nodes={nodes}", *window,
            *accounting.site.in_database, "format=nodename,start,state,reason",
        )  # fmt: skip
        events = tuple(parse_events(text))
    except SourceError:  # as under PrivateData=events
        events = None
    return NodePast(events, tuple(facts.run for facts in failed), bool(accounting.hidden()))


def parse_events(text: str) -> Iterator[NodeEvent]:
    for line in text.splitlines():
        fields = clean(line).split("|", 3)  # a reason may hold the separator
        if len(fields) == 4 and (time := values.epoch(fields[1])):
            yield NodeEvent(fields[0], time, fields[2].lower(), fields[3])
