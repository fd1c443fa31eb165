"""What Grid Engine's ids, states and file patterns mean."""

import os
import re
import shlex
from collections.abc import Sequence

from gpuview.model.actions import JobAction, verb_of
from gpuview.model.finding import Finding
from gpuview.model.job import Job, Options
from gpuview.model.job_size import JobSize
from gpuview.model.log import LogQuery
from gpuview.model.node import GpuSlot, Node
from gpuview.model.partition import Submission
from gpuview.model.text import clean, original
from gpuview.model.units import format_clock
from gpuview.schedulers.dialect import ASK_FOR_LESS, RELEASE_IT, Dialect, waits

_PROGRAMS = {"cancel": "qdel", "hold": "qhold", "release": "qrls"}


class GridEngineDialect(Dialect):
    name = "sge"
    title = "Grid Engine"
    accounting_delay_s = 20  # by default, it writes its accounting file every 15 s
    has_queue_positions = False  # tickets and urgency, which are not read, decide the order

    def process_ids(self, job: Job) -> tuple[str, ...]:
        """Returns the job's raw ids. The spool folder calls a job outside an array task 1."""
        return (job.raw_id,) if job.array else (job.raw_id, f"{job.raw_id}.1")

    def tasks_id(self, array: str, tasks: str) -> str:
        return f"{array}.{tasks}"

    def is_held(self, job: Job) -> bool:
        return "held" in job.flags

    def is_eligible(self, job: Job) -> bool:
        return not job.flags

    def why_waiting(self, job: Job) -> Finding:
        if "error" in job.flags:
            message = f"It failed to start: {job.reason}." if job.reason else "It failed to start."
            return waits(
                "never", "in error", message, "Fix the cause, then clear it with qmod -cj."
            )
        if job.dependency:
            message = f"It waits for another job: {job.dependency}."
            return waits("dependency", "needs another job", message)
        if self.is_held(job):
            return waits("held", "held", "It is on hold.", RELEASE_IT)
        if short_of := re.search(r"offers only \w+:(\w+)", job.reason or ""):
            message = f"No host has enough '{short_of[1]}' free."
            return waits("queued", f"waits for {short_of[1]}", message, ASK_FOR_LESS)
        if "task concurrency" in (job.reason or ""):
            message = "As many tasks run as the array's -tc limit allows."
            return waits("limit", "array's own limit", message)
        message = "It waits for its turn, or for resources."
        return waits("queued", "waits its turn", message, ASK_FOR_LESS)

    def meets_constraint(self, node: Node, constraint: str | None) -> bool:
        return True

    def log_file(self, job: Job, pattern: str, stream: str) -> LogQuery:
        letter = "e" if stream == "stderr" else "o"
        default_name = f"{job.name}.{letter}{job.id}"
        return LogQuery(clean(_log_path(job, pattern or default_name)), default_name)

    def dependencies(self, job: Job) -> list[str]:
        return [word for word in re.split(r"[,\s]+", job.dependency or "") if word.isdecimal()]

    def exclude_option(self, nodes: Sequence[str]) -> str:
        return "-l " + shlex.quote(f"h=!({'|'.join(nodes)})")

    def size_options(self, job: Job, size: JobSize, submitted: Options | None) -> list[str] | None:
        """Returns the option for a time limit, or None if any other resource is to change.

        Each site has its own names for memory, GPUs and parallel environments.
        """
        if size.mem_bytes or size.cpus or size.gpus:
            return None
        return [f"-l h_rt={format_clock(size.time_s)}"] if size.time_s else []

    def submission_options(self, submission: Submission) -> str:
        return f"-q {submission.partition}" if submission.partition else ""

    def request_options(
        self, node: Node, slot: GpuSlot, submission: Submission, time_s: float | None
    ) -> str:
        return self.submission_options(submission) or f"ssh {node.name}"

    def commands(
        self, action: JobAction, ids: Sequence[str], shown: Job | None = None
    ) -> list[list[str]]:
        """Returns the qdel, qhold or qrls command, with each range of tasks as its own word.

        `shown` is ignored, since qdel cannot filter by state.
        """
        parts = (job_id.partition(".") for job_id in ids)
        words = [number + dot + span for number, dot, spans in parts for span in spans.split(",")]
        return [[_PROGRAMS[verb_of(action)], *words]]


GRID_ENGINE = GridEngineDialect()


def with_priority_offsets(jobs: tuple[Job, ...], baseline: int) -> tuple[Job, ...]:
    """Returns the jobs with their priority's offset from the site's normal -p, if that is not 0."""
    if not baseline:
        return jobs
    return tuple(job._replace(priority_offset=(job.priority or 0) - baseline) for job in jobs)


def _log_path(job: Job, pattern: str) -> str:
    """Expands the variables in a log's path pattern.

    A relative path starts in the job's folder, which is its owner's home unless the job used -cwd.
    """
    number, _, task = job.id.partition(".")
    home = f"~{job.user}"
    words = {
        "HOME": home, "USER": job.user, "JOB_ID": number, "JOB_NAME": job.name,
        "HOSTNAME": job.batch_host or "", "TASK_ID": task or "undefined",
    }  # fmt: skip
    path = re.sub(rf"\$({'|'.join(words)})", lambda match: words[match[1]], pattern)
    return path if path.startswith("~") else os.path.join(original(job.workdir or home), path)
