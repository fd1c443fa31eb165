"""Where a job's output goes. No scheduler expands all of its own file patterns."""

import math

from gpuview.model.job import Job
from gpuview.model.log import LogQuery, LogSearch
from gpuview.model.text import original
from gpuview.schedulers.dialects import DIALECTS


def job_logs(job: Job) -> dict[str, LogQuery]:
    """The job's 'stdout' and, where it is another file, its 'stderr'."""
    search_for = None
    if job.stdout is None and job.start:  # the default name is only a guess
        ids = job.id, job.id.replace("_", "-"), job.raw_id
        search_for = LogSearch(tuple(dict.fromkeys(ids)), job.start, job.end or math.inf)

    def locate(pattern: str, stream: str) -> LogQuery:
        log = DIALECTS[job.scheduler].log_file(job, original(pattern), stream)
        return log._replace(search_for=search_for)

    stdout = locate(job.stdout or "", "stdout")
    stderr = stdout if job.stderr is None else locate(job.stderr, "stderr")
    return {"stdout": stdout} if stderr == stdout else {"stdout": stdout, "stderr": stderr}
