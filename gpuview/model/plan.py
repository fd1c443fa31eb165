"""What a job would ask for, and a question about where it would start soonest."""

import math
from typing import Literal, NamedTuple

from gpuview.model.job import UNKNOWN_TYPE, JobKey
from gpuview.model.partition import Submission

Options = tuple[tuple[str, str], ...]  # by sbatch's long names


class Resources(NamedTuple):
    """In the forms in which they were asked for. None stands for the site's default."""

    gpus: int = 0
    gpus_per: Literal["job", "gres", "node", "task"] = "gres"  # 'gres' is for each node too
    gpu_type: str = UNKNOWN_TYPE
    nodes: int | None = None
    tasks: int | None = None
    tasks_per_node: int | None = None
    cpus_per_task: int | None = None
    cpus_per_gpu: int | None = None
    mem_bytes: int | None = None  # 0 is all of a node's
    mem_per: Literal["node", "cpu", "gpu"] = "node"
    time_s: float | None = None
    is_exclusive: bool = False

    @property
    def tasks_on_a_node(self) -> int:
        return self.tasks_per_node or math.ceil((self.tasks or 1) / (self.nodes or 1))

    @property
    def all_gpus(self) -> int:
        if self.gpus_per == "task":
            return self.gpus * (self.tasks or self.tasks_on_a_node * (self.nodes or 1))
        return self.gpus if self.gpus_per == "job" else self.gpus * (self.nodes or 1)

    @property
    def gpus_on_a_node(self) -> range:
        """Those of the whole job may lie unevenly."""
        nodes = self.nodes or 1
        if self.gpus_per == "job" and nodes > 1:
            return range(1, self.gpus - nodes + 2)
        each = self.gpus * (self.tasks_on_a_node if self.gpus_per == "task" else 1)
        return range(each, each + 1)


class WaitingJob(NamedTuple):
    """A job that is in the queue already."""

    key: JobKey
    priority: int | None


class PlanRequest(NamedTuple):
    resources: Resources = Resources()
    partitions: tuple[str, ...] = ()  # only these
    submission: Submission = Submission()  # as far as it is named
    constraint: str | None = None
    required_nodes: frozenset[str] = frozenset()
    excluded_nodes: frozenset[str] = frozenset()
    waiting_job: WaitingJob | None = None


class PlanQuery(NamedTuple):
    options: Options = ()  # they override the script's or the job's
    script: str | None = None
    of_job: Options = ()
    waiting_job: WaitingJob | None = None
