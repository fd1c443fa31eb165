"""Which GPUs each running job holds. Only scontrol knows, so it is asked once for each job."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from gpuview.model.job import UNKNOWN_TYPE, Job, Queue
from gpuview.model.snapshot import SourceError
from gpuview.model.source import Reader
from gpuview.model.text import original
from gpuview.sources.context import SourceContext
from gpuview.sources.slurm import values
from gpuview.sources.slurm.queue import read_queue
from gpuview.sources.slurm.site import Site, site_of

# Patterns that begin with plain text are found many times faster.
_RECORD_START = re.compile(r"\nJobId=(\d+) ")
_NODE_DETAIL = re.compile(r" Nodes=(\S+) CPU_IDs=\S* Mem=\d+ GRES(?:_IDX)?=(\S*)")


def open_reader(context: SourceContext) -> Reader[None, Queue]:
    return IndexedQueue(site_of(context)).read


class Grant(NamedTuple):
    indices: Mapping[str, tuple[int, ...]]
    by_type: Mapping[str, int]


class IndexedQueue:
    """Everybody's jobs, with their GPU indices."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._grants: dict[tuple[str, float | None], Grant | None] = {}

    def read(self, _query: None = None) -> Queue:
        queue = read_queue(self._site)
        # Every job, since `--exclusive` takes GPUs that an untracked request does not show.
        running = {_run(job): job for job in queue.rows if job.nodes}
        self._grants = {run: grant for run, grant in self._grants.items() if run in running}
        new = [job for run, job in running.items() if run not in self._grants]
        warning = queue.warning
        if new:
            try:
                grants = parse_grants(_show(self._site, new), queue.rows + queue.ended)
                self._grants.update({_run(job): grants.get(job.raw_id) for job in new})
            except SourceError as error:
                warning = warning or f"no GPU indices for new jobs: {error}"
        rows = tuple(
            _granted(job, self._grants.get(_run(job))) if job.nodes else job for job in queue.rows
        )
        return replace(queue, rows=rows, warning=warning)


def _run(job: Job) -> tuple[str, float | None]:
    return job.raw_id, job.start  # a requeued job gets other GPUs


def _show(site: Site, jobs: Sequence[Job]) -> str:
    """scontrol takes one id or none."""
    only = [jobs[0].raw_id] if len(jobs) == 1 else []
    result = site.commands.parse(
        _without_pending, "scontrol", "-a", "-d", "-o", "show", "job", *only
    )
    return "" if "Invalid job id" in result.stderr else result.checked("scontrol")


def _without_pending(chunks: Iterable[str]) -> str:
    lines = (line for chunk in chunks for line in chunk.removesuffix("\n").split("\n") if chunk)
    return "".join(f"{line}\n" for line in lines if " JobState=PENDING " not in line)


def _granted(job: Job, grant: Grant | None) -> Job:
    if not grant or not grant.indices:
        return job
    job = job._replace(gpu_indices=grant.indices)
    if not grant.by_type or (UNKNOWN_TYPE in grant.by_type and job.gpus):
        return job
    return job._replace(gpus=sum(grant.by_type.values()), gpus_by_type=grant.by_type)


def parse_grants(text: str, jobs: Sequence[Job]) -> dict[str, Grant]:
    """scontrol prints names and comments unescaped, so each record is checked against squeue."""
    for job in jobs:
        for label, free_text in (("JobName", job.name), ("WorkDir", job.workdir)):
            if free_text and "=" in free_text:
                text = text.replace(f" {label}={original(free_text)} ", f" {label}= ")
    nodes = {job.raw_id: job.nodes for job in jobs if job.nodes}
    claims = defaultdict(list)
    pieces = _RECORD_START.split(f"\n{text}")
    for raw_id, record in zip(pieces[1::2], pieces[2::2], strict=True):
        if raw_id in nodes and (grant := _grant(record, nodes[raw_id])):
            claims[raw_id].append(grant)
    # Two records that disagree mean a forgery, and no way to tell which one it is.
    return {key: found[0] for key, found in claims.items() if found.count(found[0]) == len(found)}


def _grant(record: str, nodes: Sequence[str]) -> Grant | None:
    indices = {}
    by_type: Counter[str] = Counter()
    seen: list[str] = []
    try:
        # The real details come before the command, the paths and the comment.
        for names, gres in _NODE_DETAIL.findall(record.partition(" MinCPUsNode=")[0]):
            held = sorted({index for entry in values.gres(gres) for index in entry.indices or ()})
            for node in values.nodes(names):
                seen.append(node)
                by_type.update(values.gpus_by_type(gres))
                if held:
                    indices[node] = tuple(held)
    except ValueError:
        return None
    return Grant(indices, dict(by_type)) if sorted(seen) == sorted(nodes) else None
