"""Finds the files that a job's output goes to. No scheduler expands all its own patterns."""

import math
from collections.abc import Iterable, Mapping

from gpuview.model import roles
from gpuview.model.job import UNKNOWN_NAME, Job, JobKey, LogPlace, Queue
from gpuview.model.log import LogQuery, LogSearch
from gpuview.model.snapshots import Snapshots
from gpuview.model.text import original
from gpuview.schedulers.dialects import DIALECTS

LogPlaces = Mapping[JobKey, LogPlace]


def job_logs(job: Job) -> dict[str, LogQuery]:
    """Returns a query for the job's 'stdout', and for its 'stderr' if that may be another file."""
    is_guess = job.stdout is None and job.start is not None

    def locate(pattern: str | None, stream: str) -> LogQuery:
        log = DIALECTS[job.scheduler].log_file(job, original(pattern or ""), stream)
        if not is_guess:
            return log
        ids = tuple(dict.fromkeys((job.id, job.id.replace("_", "-"), job.raw_id)))
        search = LogSearch(ids, job.start or 0, job.end or math.inf, stream == "stderr")
        return log._replace(search_for=search)

    stdout = locate(job.stdout, "stdout")
    stderr = locate(job.stderr, "stderr") if is_guess or job.stderr is not None else stdout
    return {"stdout": stdout} if stderr == stdout else {"stdout": stdout, "stderr": stderr}


def my_queues(snapshots: Snapshots, about: Job | None = None) -> list[Queue]:
    """Returns the queues that may list my jobs, or those of one job's scheduler and cluster."""
    where = (about.scheduler, about.cluster) if about else ()
    answers = *snapshots.with_data(roles.QUEUE), *snapshots.with_data(roles.MY_QUEUE)
    return [queue for source, _, queue in answers if source.serves(source.role, *where)]


def my_log_places(queues: Iterable[Queue], me: str) -> frozenset[LogPlace]:
    """Returns the log paths of my jobs in these queues, so that they can be remembered.

    An array's tasks share one entry while their paths are still patterns.
    """

    def place(job: Job) -> LogPlace:
        is_pattern = job.stdout == "" or not set(job.stdout or "").isdisjoint("%$")
        job_id = job.array if job.array and (is_pattern or not job.nodes) else job.id
        key = job.key._replace(id=job_id)
        return LogPlace(key, job.name, job.workdir, job.stdout or "", job.stderr)

    jobs = (job for queue in queues for job in (*queue.by_user.get(me, ()), *queue.ended))
    return frozenset(place(job) for job in jobs if job.user == me and job.stdout is not None)


def with_remembered_logs(run: Job, places: LogPlaces) -> Job:
    """Returns the run with the log paths remembered from the queue, if it has none of its own.

    Job ids are reused in time, so the job's name must match too.
    """
    if run.stdout is not None:
        return run
    place = places.get(run.key) or places.get(run.key._replace(id=run.number))
    if not place or run.name not in (place.name, UNKNOWN_NAME):
        return run
    workdir = run.workdir or place.workdir
    return run._replace(workdir=workdir, stdout=place.stdout, stderr=place.stderr)
