"""Submits a job again, from its own folder and with this shell's environment."""

import re
from collections.abc import Collection, Sequence

from gpuview.model.backend import Outcome
from gpuview.model.job import Job
from gpuview.model.snapshot import SourceError
from gpuview.model.text import original
from gpuview.sources.command import Runner
from gpuview.sources.schedulers import SLURM_COMMANDS, for_cluster


def submit(job: Job, arguments: Sequence[str], named_clusters: Collection[str]) -> list[Outcome]:
    as_the_user = Runner(SLURM_COMMANDS.fix, folder=original(job.workdir or "/"), is_parsed=False)
    runner = for_cluster(as_the_user, job.cluster if job.cluster in named_clusters else None)
    try:
        answer = runner.output("sbatch", *arguments)
    except SourceError as error:
        return [Outcome(False, f"{job.name} may not have been submitted: {error}")]
    if not (number := re.search(r"(?m)^(?:Submitted batch job )?(\d+)", answer)):
        return [Outcome(False, f"sbatch named no job for {job.name}")]
    return [Outcome(True, f"{job.name} was submitted again, as job {number[1]}")]
