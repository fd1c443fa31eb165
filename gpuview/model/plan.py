"""The resources that a job asks for, and the query for where it would start soonest."""

import math
from typing import Literal, NamedTuple

from gpuview.model.job import UNKNOWN_TYPE, JobKey, Options
from gpuview.model.job_size import JobSize
from gpuview.model.partition import Submission


class Resources(NamedTuple):
    """A job's resources, in the form in which it asks for them. None means the site's default."""

    gpus: int = 0
    gpus_per: Literal["job", "gres", "node", "task"] = "gres"  # 'gres' is for each node too
    gpu_type: str = UNKNOWN_TYPE
    nodes: int | None = None
    tasks: int | None = None
    tasks_per_node: int | None = None
    cpus_per_task: int | None = None
    cpus_per_gpu: int | None = None
    least_cpus: int | None = None  # on each node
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
        """Returns the range of GPU counts that one node may have to supply.

        GPUs that are requested for the whole job may be spread unevenly over its nodes.
        """
        nodes = self.nodes or 1
        if self.gpus_per == "job" and nodes > 1:
            return range(1, self.gpus - nodes + 2)
        each = self.gpus * (self.tasks_on_a_node if self.gpus_per == "task" else 1)
        return range(each, each + 1)

    @property
    def cpus_on_a_node(self) -> int:
        """Returns the fewest CPUs that the job gets on a node. A site's defaults may add more."""
        for_gpus = (self.cpus_per_gpu or 0) * math.ceil(self.all_gpus / (self.nodes or 1))
        return max(for_gpus, self.tasks_on_a_node * (self.cpus_per_task or 1), self.least_cpus or 0)

    @property
    def mem_on_a_node(self) -> int | None:
        gpus = math.ceil(self.all_gpus / (self.nodes or 1))
        parts = {"node": 1, "cpu": self.cpus_on_a_node, "gpu": gpus}[self.mem_per]
        return None if self.mem_bytes is None else self.mem_bytes * parts


class WaitingJob(NamedTuple):
    """A job that is in the queue already."""

    key: JobKey
    priority: int | None


class PlanRequest(NamedTuple):
    resources: Resources = Resources()
    partitions: tuple[str, ...] = ()  # if given, only these partitions are considered
    submission: Submission = Submission()  # only the parts that the request names
    constraint: str | None = None
    required_nodes: frozenset[str] = frozenset()
    excluded_nodes: frozenset[str] = frozenset()
    waiting_job: WaitingJob | None = None
    script_options: Options = ()  # options that sbatch will see besides the plan's own
    not_understood: tuple[str, ...] = ()  # options whose effect on its start is unknown
    needs: JobSize = JobSize()  # with less than this on each node, the job might be killed


class PlanQuery(NamedTuple):
    options: Options = ()  # these override the options of the script or the job
    script: str | None = None
    of_job: Options = ()
    waiting_job: WaitingJob | None = None
    needs: JobSize = JobSize()  # the least for each node, judged by what that job has used
