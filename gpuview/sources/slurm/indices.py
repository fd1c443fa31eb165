"""Finds which GPUs each running job holds. Only scontrol knows, and it is asked once per job."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from gpuview.model.job import UNKNOWN_TYPE, Job, Queue
from gpuview.model.queue_query import QueueQuery
from gpuview.model.snapshot import SourceError
from gpuview.model.source import Reader
from gpuview.model.text import clean, original
from gpuview.sources.context import SourceContext
from gpuview.sources.slurm import values
from gpuview.sources.slurm.queue_parts import QueueParts
from gpuview.sources.slurm.site import Site, site_of

# Patterns that begin with plain text are found many times faster.
_RECORD_START = re.compile(r"\n(?:scontrol: )?JobId=(\d+) ")
_NODE_DETAIL = re.compile(r" Nodes=(\S+) CPU_IDs=\S* Mem=\d+ GRES(?:_IDX)?=(\S*)")


MOST_ASKED_BY_ID = 2000
# How many grants to keep of jobs outside the part of the queue being read, in case it widens again.
MOST_KEPT_UNSEEN = 20_000


def open_reader(context: SourceContext) -> Reader[QueueQuery, Queue]:
    return IndexedQueue(site_of(context)).read


class Grant(NamedTuple):
    indices: Mapping[str, tuple[int, ...]]
    by_type: Mapping[str, int]


class IndexedQueue:
    """Reads the queue, and adds to each running job the indices of its GPUs."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._parts = QueueParts(site)
        self._grants: dict[tuple[str, float | None], Grant | None] = {}

    def read(self, query: QueueQuery) -> Queue:
        queue = self._parts.read(query)
        if not query.with_indices:
            return queue
        # `--exclusive` takes GPUs that the request does not show. squeue shows them only where
        # accounting tracks GPUs.
        is_tracked = "gres/gpu" in (self._site.controller.words("AccountingStorageTRES") or ())
        running = {
            _run_key(job): job
            for job in queue.rows
            if job.nodes and (job.gpu_amount != 0 or (job.exclusive == "job" and not is_tracked))
        }
        if queue.query.is_whole or len(self._grants) > MOST_KEPT_UNSEEN + len(running):
            self._grants = {run: grant for run, grant in self._grants.items() if run in running}
        new = [job for run, job in running.items() if run not in self._grants]
        warning = queue.warning
        if new:
            try:
                grants = _read_grants(self._site, new, queue)
                self._grants.update({_run_key(job): grants.get(job.raw_id) for job in new})
            except SourceError as error:
                warning = warning or f"no GPU indices for new jobs: {error}"
        rows = tuple(
            _with_grant(job, self._grants.get(_run_key(job))) if job.nodes else job
            for job in queue.rows
        )
        return replace(queue, rows=rows, warning=warning)


def _run_key(job: Job) -> tuple[str, float | None]:
    return job.raw_id, job.start  # a requeued job gets other GPUs


def _read_grants(site: Site, jobs: Sequence[Job], queue: Queue) -> dict[str, Grant | None]:
    """Returns the GPUs granted to each of the jobs, by raw id.

    A job whose record another job's text has forged is asked for a second time.
    """
    listed = queue.rows + queue.ended
    are_most = queue.query.is_whole and 2 * len(jobs) > len(listed)
    grants = parse_grants(_show_jobs(site, jobs, are_most or len(jobs) > MOST_ASKED_BY_ID), listed)
    if disputed := [job for job in jobs if job.raw_id in grants and not grants[job.raw_id]]:
        grants |= parse_grants(_show_jobs(site, disputed, are_all=False), disputed)
    return grants


def _show_jobs(site: Site, jobs: Sequence[Job], are_all: bool) -> str:
    """Returns scontrol's detailed records of the jobs, or of all jobs, without the pending ones.

    scontrol takes one id or none, but reads any number of commands from its input.
    """
    show = partial(site.commands.parse, _without_pending, "scontrol", "-a", "-d", "-o")
    if are_all:
        return show("show", "job").checked("scontrol")
    result = show(stdin="".join(f"show job {job.raw_id}\n" for job in jobs))
    errors = [line for line in result.stderr.splitlines() if "Invalid job id" not in line]
    if errors and "JobId=" not in result.stdout:
        raise SourceError(clean(f"scontrol: {errors[-1]}"))
    return result.stdout


def _without_pending(chunks: Iterable[str]) -> str:
    lines = (line for chunk in chunks for line in chunk.removesuffix("\n").split("\n") if chunk)
    return "".join(f"{line}\n" for line in lines if " JobState=PENDING " not in line)


def _with_grant(job: Job, grant: Grant | None) -> Job:
    if not grant or not grant.indices:
        return job
    job = job._replace(gpu_indices=grant.indices)
    if not grant.by_type or (UNKNOWN_TYPE in grant.by_type and job.gpus):
        return job
    return job._replace(gpus=sum(grant.by_type.values()), gpus_by_type=grant.by_type)


def parse_grants(text: str, jobs: Sequence[Job]) -> dict[str, Grant | None]:
    """Parses scontrol's job records into each job's GPUs by raw id, or None where records conflict.

    scontrol prints names and comments unescaped, so each record is checked against squeue's `jobs`.
    """
    by_raw_id = {job.raw_id: job for job in jobs}
    claims = defaultdict(list)
    for job, record in _records(f"\n{text}", by_raw_id):
        if job.nodes and (grant := _grant(record, job.nodes)):
            claims[job.raw_id].append(grant)
    # Two records that disagree mean a forgery, and no way to tell which one it is.
    return {
        key: found[0] if found.count(found[0]) == len(found) else None
        for key, found in claims.items()
    }


def _records(text: str, jobs: Mapping[str, Job]) -> Iterator[tuple[Job, str]]:
    """Yields each known job with the text of its record, starting after the job's name.

    The job's own name and folder are skipped, so that they cannot pass for the start of a record.
    """

    def next_start(at: int) -> int:
        return match.start() if (match := _RECORD_START.search(text, at)) else len(text)

    def after(label: str, free_text: str | None, at: int) -> int:
        found = text.find(f" {label}=", at, next_start(at) + 1)
        expected = f" {label}={original(free_text or '')}"
        return found + len(expected) if found >= 0 and text.startswith(expected, found) else at

    at = 0
    while match := _RECORD_START.search(text, at):
        at = match.end() - 1
        if job := jobs.get(match[1]):
            start = after("JobName", job.name, at)
            at = next_start(after("WorkDir", job.workdir, start))
            yield job, text[start:at]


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
