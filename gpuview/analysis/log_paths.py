"""Where a job's output goes. No version of either scheduler expands all of its own patterns."""

import math
import os
import re

from gpuview.model.hostlist import short_name
from gpuview.model.job import Job, JobId
from gpuview.model.log import LogQuery, LogSearch
from gpuview.model.text import clean, original

NO_TASK = 4294967294  # what Slurm puts for %a outside an array


def job_logs(job: Job) -> dict[str, LogQuery]:
    """The job's 'stdout' and, where it is another file, its 'stderr'."""

    def locate(pattern: str, letter: str) -> LogQuery:
        if job.scheduler == "slurm":
            return LogQuery(clean(_slurm_path(job, original(pattern))), search_for=search_for)
        default = f"{job.name}.{letter}{job.id}"
        return LogQuery(
            clean(_sge_path(job, original(pattern) or default)), default, search_for=search_for
        )

    search_for = None
    if job.stdout is None and job.start:
        ids = job.id, job.id.replace("_", "-"), job.raw_id
        search_for = LogSearch(tuple(dict.fromkeys(ids)), job.start, job.end or math.inf)
    stdout = locate(job.stdout or "", "o")
    stderr = stdout if job.stderr is None else locate(job.stderr, "e")
    return {"stdout": stdout} if stderr == stdout else {"stdout": stdout, "stderr": stderr}


def _slurm_path(job: Job, pattern: str) -> str:
    parts = JobId.parse(job.id)
    task = parts.tasks[0][0] if parts.tasks else NO_TASK
    numbers = {
        "A": parts.number if parts.tasks else int(job.raw_id),
        "a": task, "b": task % 10, "j": int(job.raw_id), "J": int(job.raw_id), "n": 0, "t": 0,
    }  # fmt: skip
    host = job.batch_host or next(iter(job.nodes), "%N")
    words = {"%": "%", "N": short_name(host), "s": "batch", "u": job.user, "x": original(job.name)}

    def replacement(match: re.Match[str]) -> str:
        width, letter = match.groups()
        if letter in numbers:
            return str(numbers[letter]).zfill(min(int(width or 0), 10))
        return words.get(letter, match[0])

    pattern = pattern or ("slurm-%A_%a.out" if parts.tasks else "slurm-%j.out")
    if "\\" in pattern:  # a backslash turns the patterns off
        path = pattern.replace("\\", "")
    else:
        path = re.sub(r"%(\d{0,4})(.)", replacement, pattern)
    return os.path.join(original(job.workdir or ""), path)


def _sge_path(job: Job, pattern: str) -> str:
    """A relative path starts in the job's folder, which is its owner's home unless it said -cwd."""
    number, _, task = job.id.partition(".")
    home = f"~{job.user}"
    words = {
        "HOME": home, "USER": job.user, "JOB_ID": number, "JOB_NAME": job.name,
        "HOSTNAME": job.batch_host or "", "TASK_ID": task or "undefined",
    }  # fmt: skip
    path = re.sub(rf"\$({'|'.join(words)})", lambda match: words[match[1]], pattern)
    return path if path.startswith("~") else os.path.join(original(job.workdir or home), path)
