"""Remembers every job and array task that has been seen, since a scheduler soon forgets them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from gpuview.model.hostlist import compress_numbers
from gpuview.model.job import LEFT_THE_QUEUE, Job, JobId, JobKey
from gpuview.schedulers.dialects import DIALECTS

Member = tuple[JobKey, int | None]  # an array and one of its tasks, or a job and None


class FollowedJobs:
    def __init__(self, job_ids: Sequence[str]) -> None:
        self._named = list(map(JobId.parse, job_ids))
        self._latest: dict[Member, Job] = {}
        self._present: set[Member] = set()

    def note(self, jobs: Iterable[Job]) -> None:
        """Records the jobs of one successful answer.

        A record that says less than an earlier one is ignored, since accounting may lag behind the
        queue.
        """
        self._present = set()
        for job in jobs:
            for member in self._members(job):
                known = self._latest.get(member)
                is_earlier_run = known and (job.submit or 0) < (known.submit or 0) and job.has_ended
                forgets_ending = known and known.is_ending_known and job.is_ending_unknown
                if not (is_earlier_run or forgets_ending):
                    self._latest[member] = job
                    self._present.add(member)

    @property
    def gone(self) -> list[Job]:
        """Returns the last known record of each job that is missing from the latest answer."""
        found: dict[JobKey, Job] = {}
        never_started = defaultdict(list)
        for member in self._latest.keys() - self._present:
            family, task = member
            job = self._latest[member]
            if job.state == "PENDING" and task is not None:
                never_started[family].append(task)
            else:
                found[job.key] = job if job.has_ended else job.with_unknown_ending()
        for family, tasks in never_started.items():
            job_id = DIALECTS[family.scheduler].tasks_id(family.id, compress_numbers(sorted(tasks)))
            job = self._latest[family, tasks[0]]._replace(id=job_id, tasks=len(tasks))
            found[job.key] = job.with_unknown_ending()
        return list(found.values())

    @property
    def lacks_an_ending(self) -> bool:
        """Returns whether a job that ran has left the queue without a known final state."""
        present = (self._latest[member] for member in self._present)
        return any(job.state == LEFT_THE_QUEUE and job.start for job in (*present, *self.gone))

    def _members(self, job: Job) -> Iterator[Member]:
        """Yields a key for the job, or for each of its array tasks that the user asked about.

        A record of pending tasks may hold more tasks than were asked for.
        """
        if not job.array:
            yield job.key, None
            return
        asked = [each.tasks for each in self._named if str(each.number) == job.array]
        spans = [span for tasks in asked for span in tasks] if all(asked) else []
        family = job.key._replace(id=job.array)
        for task in job.task_numbers:
            if not spans or any(task in span for span in spans):
                yield family, task
