"""Starts a recorder on each node of a Slurm job, in steps that overlap the job's own."""

import contextlib
import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import NamedTuple

import psutil

from gpuview.model.job import Job
from gpuview.model.queue_query import QueueQuery
from gpuview.model.settings import Settings
from gpuview.model.snapshot import SourceError
from gpuview.schedulers.slurm.dialect import step_in, task_on_each
from gpuview.sources.children import Stream
from gpuview.sources.job_environment import FOR_SITE
from gpuview.sources.recordings.background import PREFIX
from gpuview.sources.schedulers import SRUN, gpuview_on_nodes
from gpuview.sources.slurm import values
from gpuview.sources.slurm.indices import IndexedQueue
from gpuview.sources.slurm.site import Site

FIRST_TO_SHARE_ALL = (22, 5)  # before it, an overlapping step kept memory and GPUs from the others
START_WITHIN_S = 120  # another node's prolog may still run
SHEPHERD_CHECK_S = 0.1

# Variables passed on to the recorders. Slurm 22.05's srun does not set SLURM_CLUSTER_NAME itself.
_INHERITED = ("GPUVIEW_SITE_CONFIG", "SLURM_CLUSTER_NAME", FOR_SITE)


class RecorderStep(NamedTuple):
    """A Slurm step that runs one recorder on each of its nodes.

    A step inherits its job's request, which may be for only one task's GPU. So it asks for all the
    job's GPUs on a node explicitly, and its nodes must have equally many.
    """

    job: Job
    nodes: tuple[str, ...]
    gpus: int = 0
    option: str = "--gres=gpu:"

    def substitutes(self) -> list["RecorderStep"]:
        """Returns what to try once Slurm has refused these GPUs. A refusal makes no step.

        Slurm 22.05 refuses `--gres` where a job's GPUs lie unevenly or are of two types. It takes
        `--gpus` for a single node, or failing that, the job's own request on all its nodes.
        """
        if self.option != "--gpus=":
            return [RecorderStep(self.job, (node,), self.gpus, "--gpus=") for node in self.nodes]
        return [RecorderStep(self.job, self.job.nodes, 0, self.option)]


def steps_for(raw_id: str) -> list[RecorderStep]:
    """Returns steps that cover all nodes of the job, and of its heterogeneous components."""
    site = Site()
    rows = IndexedQueue(site).read(QueueQuery(jobs=frozenset([raw_id]))).rows
    parts = [job for job in rows if job.raw_id == raw_id or "+" in job.id]
    if not parts:
        raise SourceError(f"squeue does not list job {raw_id}")
    if () < values.version(site.controller.settings) < FIRST_TO_SHARE_ALL:
        raise SourceError("before Slurm 22.05, its step would hold up the job's own")
    by_gpus = defaultdict(list)
    for at, job in enumerate(parts):
        for node in job.nodes:
            by_gpus[at, len(job.gpu_indices.get(node, ()))].append(node)
    return [RecorderStep(parts[at], tuple(nodes), gpus) for (at, gpus), nodes in by_gpus.items()]


class StepRunner:
    """Runs recorder steps, which end with the job and not before, even if their srun is killed."""

    def __init__(
        self, settings: Settings, arguments: Sequence[str], on_message: Callable[[str], None]
    ) -> None:
        """Prepares the srun command for the recorders.

        `arguments` are those of `gpuview record`, and `on_message` gets what a recorder says.
        """
        self._recorder = [*gpuview_on_nodes(settings), "record", *arguments]
        self._on_message = on_message
        inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
        self._srun = SRUN._replace(extra={**SRUN.extra, **inherited})

    def failures(self, steps: Sequence[RecorderStep]) -> Iterator[tuple[RecorderStep, str]]:
        """Runs the steps side by side, and yields each that could not start, with the cause."""
        pool = ThreadPoolExecutor(sum(len(step.nodes) + 1 for step in steps))
        running = {pool.submit(self._run, step): step for step in steps}
        tried = list(steps)
        while running:
            ended = next(as_completed(running))
            step = running.pop(ended)
            cause = ended.result()
            if cause and step.gpus and "Invalid generic resource" in cause:
                untried = [each for each in step.substitutes() if each not in tried]
                running |= {pool.submit(self._run, each): each for each in untried}
                tried += untried
            elif cause:
                yield step, cause

    def _run(self, step: RecorderStep) -> str | None:
        """Runs a step until srun ends, and returns the error if it or its tasks could not start."""
        causes = []

        def on_line(line: str) -> None:
            if line.startswith(PREFIX):
                self._on_message(line.removeprefix(PREFIX).strip())
            elif "Unable to " in line or "execve()" in line or "No module named" in line:
                causes.append(line.strip())

        options = *step_in(step.job.id, step.job.raw_id, START_WITHIN_S), *task_on_each(step.nodes)
        options += "--input=none", "--unbuffered"
        gpus = [f"{step.option}{step.gpus}"] if step.gpus else []
        srun = self._srun.stream("srun", *options, *gpus, *self._recorder, on_line=on_line)
        _kill_srun_shepherd(srun)
        srun.wait()
        return next(iter(causes), None)


def _kill_srun_shepherd(srun: Stream) -> None:
    """Kills the copy of itself that srun forks to cancel its step, should srun be killed.

    Slurm kills srun with the script or step that started it. The cancelled step would end the
    recording early, and give a job that ended well the derived exit code 0:9.
    """
    with contextlib.suppress(psutil.Error):
        process = psutil.Process(srun.pid)
        deadline = time.monotonic() + START_WITHIN_S
        while srun.exit_code is None and time.monotonic() < deadline:
            for child in process.children():
                if child.name() == "srun":
                    child.kill()
                    return
            time.sleep(SHEPHERD_CHECK_S)
