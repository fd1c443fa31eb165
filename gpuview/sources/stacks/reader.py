"""Takes a look at a job of mine: on this node directly, or through one step on all its nodes."""

import time
from collections import defaultdict, deque

from gpuview.model.settings import Settings
from gpuview.model.snapshot import Listing, SourceError
from gpuview.model.source import Reader
from gpuview.model.stacks import LookQuery, NodeLook
from gpuview.model.text import clean
from gpuview.schedulers.slurm.dialect import step_in, task_on_each
from gpuview.sources.children import close_streams
from gpuview.sources.context import SourceContext
from gpuview.sources.schedulers import SRUN, for_cluster, gpuview_on_nodes

ANSWER_WITHIN_S = 30  # after the look's own time
CHECK_EVERY_S = 0.02
MOST_LINES = 10_000  # for each node; that is 6 MB of compressed stacks
LONGEST_LINE = 2000


def open_here(_context: SourceContext) -> Reader[LookQuery, Listing[NodeLook]]:
    def read(query: LookQuery) -> Listing[NodeLook]:
        from gpuview.sources.stacks.local import look_here  # psutil is slow to import

        elsewhere = (NodeLook(node, error="it takes a step") for node in query.nodes[1:])
        return Listing((look_here(query), *elsewhere))

    return read


def open_by_step(context: SourceContext) -> Reader[LookQuery, Listing[NodeLook]]:
    return lambda query: _through_a_step(query, context.settings, context.cluster)


def _through_a_step(query: LookQuery, settings: Settings, cluster: str | None) -> Listing[NodeLook]:
    """Returns a look for each node, which has an error where the node gave none."""
    lines: deque[str] = deque(maxlen=MOST_LINES * len(query.nodes))
    options = *step_in(query.job_id, query.raw_id), *task_on_each(query.nodes), "--gres=none"
    command = *gpuview_on_nodes(settings), "look", str(query.seconds)
    srun = for_cluster(SRUN, cluster).stream(
        "srun", *options, *command, on_line=lambda line: lines.append(line[:LONGEST_LINE])
    )
    deadline = time.monotonic() + query.seconds + ANSWER_WITHIN_S

    from gpuview.sources.stacks import files  # while the nodes work, since it is slow to import

    while srun.exit_code is None and time.monotonic() < deadline and len(lines) != lines.maxlen:
        time.sleep(CHECK_EVERY_S)
    close_streams([srun])
    parts = defaultdict(list)
    complaints = []
    for line in lines.copy():
        match line.split():
            case [files.MARK, node, part]:
                parts[node].append(part)
            case [_, *_]:
                complaints.append(clean(line.strip()[:300]))
    causes = (each for each in complaints if "execve()" in each or "No module named" in each)
    cause = next(causes, None) or next(reversed(complaints), "it gave no answer")
    if not parts:
        raise SourceError(f"no stacks could be taken: {cause}")
    return Listing(
        tuple(
            files.from_parts(node, parts[node]) if node in parts else NodeLook(node, error=cause)
            for node in query.nodes
        )
    )
