"""Reads a part of the queue. The controller itself selects only by one user or one job id."""

import time
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from gpuview.model.job import Job, Queue
from gpuview.model.queue_query import QueueQuery
from gpuview.model.units import MINUTE
from gpuview.schedulers.slurm.dialect import SLURM
from gpuview.sources.slurm.listpids import list_pids
from gpuview.sources.slurm.queue import read_queue
from gpuview.sources.slurm.site import Site

MOST_COMMANDS = 24  # with more, one reading of the whole queue is the lighter load
RECORD_LASTS_S = 2 * MINUTE


class _Record(NamedTuple):
    read_at: float
    job: Job

    def at(self, now: float) -> Job:
        job = self.job
        if job.state != "RUNNING" or job.elapsed_s is None:
            return job
        return job._replace(elapsed_s=job.elapsed_s + int(now - self.read_at))


class QueueParts:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._last: Queue = Queue()
        self._last_read_at = 0.0
        self._kept: Mapping[str, _Record] = {}  # the last answer's jobs that were read earlier

    def read(self, query: QueueQuery) -> Queue:
        now = time.monotonic()
        queue = None if query.is_whole else self._read_part(query, now)
        if queue is None:
            queue = read_queue(self._site, earlier=self._last.rows)
            self._kept = {}
        self._last = queue
        self._last_read_at = now
        return queue

    def _read_part(self, query: QueueQuery, now: float) -> Queue | None:
        site = self._site
        if len(query.users) + len(query.jobs) > MOST_COMMANDS:
            return None
        parts = [
            read_queue(site, "--me" if user == site.me else f"--user={user}")
            for user in sorted(query.users)
        ]
        known = {job.raw_id for part in parts for job in part.rows}
        here, kept = self._on_this_node(query.node, known, now)
        numbers = (query.jobs - {job.number for part in parts for job in part.rows}) | here
        if len(numbers) > MOST_COMMANDS:
            return None
        parts += (read_queue(site, f"--jobs={number}") for number in sorted(numbers))
        self._kept = kept
        rows = [*(each.at(now) for each in kept.values()), *(j for p in parts for j in p.rows)]
        is_only_mine = QueueQuery.of_user(site.me).covers(query)
        return Queue(
            SLURM.in_queue_order(_distinct(rows)),
            next(filter(None, (part.warning for part in parts)), None),
            hidden=None if is_only_mine else site.hidden("jobs"),
            ended=tuple(_distinct(job for part in parts for job in part.ended)),
            query=query,
        )

    def _on_this_node(
        self, node: str | None, known: Collection[str], now: float
    ) -> tuple[set[str], dict[str, _Record]]:
        """Returns the raw ids of this node's jobs to ask for, and the earlier records to reuse.

        A job that still has processes here has not ended, so only the oldest such record is read
        again in each poll, once it has expired.
        """
        if not node or not self._site.is_my_cluster:
            return set(), {}
        with_processes = set(list_pids().values())
        earlier = {
            job.raw_id: self._kept.get(job.raw_id) or _Record(self._last_read_at, job)
            for job in self._last.by_node.get(node, ())
        }
        others = (with_processes | earlier.keys()).difference(known)
        kept = {raw_id: earlier[raw_id] for raw_id in others & with_processes & earlier.keys()}
        oldest = min(kept, key=lambda raw_id: kept[raw_id].read_at, default=None)
        if oldest and now - kept[oldest].read_at > RECORD_LASTS_S:
            del kept[oldest]
        return others - kept.keys(), kept


def _distinct(jobs: Iterable[Job]) -> Iterable[Job]:
    """Returns the jobs without duplicates, keeping the later of two records of a job."""
    return {job.id: job for job in jobs}.values()


def read_again(site: Site, jobs: Collection[Job]) -> Queue:
    """Reads these jobs again, by their ids or by their users, whichever takes fewer commands."""
    numbers = frozenset(job.number for job in jobs)
    users = frozenset(job.user for job in jobs)
    query = QueueQuery(users) if len(users) < len(numbers) else QueueQuery(jobs=numbers)
    return QueueParts(site).read(query)
