"""Works out from a process's environment variables which job it runs in, and with which GPUs."""

import os
import re
import socket
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from gpuview.model.gpu import Gpu
from gpuview.model.hostlist import short_name
from gpuview.model.recording import RecordingName

FOR_SITE = "GPUVIEW_RECORDS_FOR_SITE"  # is set in the steps that a task prolog's recorder starts


class OwnJob(NamedTuple):
    name: RecordingName
    task_pid: int = 0  # of the script or task that Slurm started, from which this one descends
    is_own_task: bool = False  # srun started this very process
    is_first_task: bool = True
    # Whether recorders need steps of their own, to see all the job's nodes and GPUs and to last
    # as long as the job does.
    needs_steps: bool = False
    has_unvisited_nodes: bool = False  # the job has nodes on which this script does not run
    is_for_site: bool = False  # the site's task prolog asked for the recording, and not the job

    @property
    def marks(self) -> Mapping[str, str]:
        return job_marks(self.name.scheduler, self.name.raw_id, self.name.node)


def own_job(env: Mapping[str, str], now: int) -> OwnJob | None:
    """Returns the job that a process with this environment runs in, or None if there is none."""
    # A shell that salloc opened has the job's id too, but is on none of its nodes.
    if env.get("SLURM_JOB_ID", "").isdecimal() and env.get("SLURMD_NODENAME"):
        cluster = env.get("SLURM_CLUSTER_NAME", "").lower()
        name = RecordingName("slurm", cluster, env["SLURM_JOB_ID"], env["SLURMD_NODENAME"], now)
        return _placed_in_slurm(OwnJob(name), env)
    if env.get("JOB_ID", "").isdecimal() and "SGE_ROOT" in env:
        task = env.get("SGE_TASK_ID", "")
        raw_id = f"{env['JOB_ID']}.{task}" if task.isdecimal() else env["JOB_ID"]
        name = RecordingName("sge", "", raw_id, short_name(socket.gethostname()), now)
        return OwnJob(name)
    return None


def job_marks(scheduler: str, raw_id: str, node: str | None = None) -> dict[str, str]:
    """Returns the variables that all of a job's processes on a node have."""
    if scheduler == "slurm":
        return {"SLURM_JOB_ID": raw_id} | ({"SLURMD_NODENAME": node} if node else {})
    number, _, task = raw_id.partition(".")
    return {"JOB_ID": number, "SGE_TASK_ID": task or "undefined"}


def _placed_in_slurm(job: OwnJob, env: Mapping[str, str]) -> OwnJob:
    """Returns the job with the fields that say where in the Slurm job this process runs.

    The batch script of a one-node job sees the whole job, and so needs no steps.
    """

    def number(name: str, default: int) -> int:
        return int(env[name]) if env.get(name, "").isdecimal() else default

    is_in_a_step = env.get("SLURM_STEP_ID", "").isdecimal()  # 26.05 gives a batch script -5
    is_own_task = is_in_a_step and number("SLURM_TASK_PID", 0) == os.getpid()
    has_more_nodes = number("SLURM_JOB_NUM_NODES", 1) > number("SLURM_STEP_NUM_NODES", 1)
    has_unvisited_nodes = has_more_nodes or number("SLURM_HET_SIZE", 1) > 1
    return job._replace(
        task_pid=number("SLURM_TASK_PID", 0),
        is_own_task=is_own_task,
        is_first_task=number("SLURM_PROCID", 0) == 0,
        needs_steps=not is_own_task and (is_in_a_step or has_unvisited_nodes),
        has_unvisited_nodes=has_unvisited_nodes,
        is_for_site=FOR_SITE in env,
    )


def holds_no_gpu(env: Mapping[str, str]) -> bool:
    """Returns whether Slurm has given the job no GPU on this node."""
    names = "SLURM_STEP_GPUS", "SLURM_JOB_GPUS", "CUDA_VISIBLE_DEVICES"
    return "SLURM_JOB_ID" in env and not any(map(env.get, names))


def granted_gpus(env: Mapping[str, str], visible: Sequence[Gpu]) -> dict[str, int] | None:
    """Returns the scheduler's index of each of the job's GPUs, by the GPU's key.

    It returns None where the environment leaves doubt. The job's processes must then show which
    GPUs are the job's.
    """
    for_cuda = env.get("CUDA_VISIBLE_DEVICES", "")
    if for_cuda.startswith(("GPU-", "MIG-")):
        starts = tuple(filter(None, for_cuda.split(",")))
        return {gpu.key: gpu.index for gpu in visible if gpu.key.startswith(starts)} or None
    from_sge = (value for name, value in env.items() if name.lower() == "sge_hgr_gpu")
    listed = env.get("SLURM_STEP_GPUS") or env.get("SLURM_JOB_GPUS") or next(from_sge, for_cuda)
    indices = sorted(set(map(int, re.findall(r"(?<!-)\d{1,4}", listed))))
    if len(indices) == len(visible):  # a cgroup hides the others, or there are none
        return {gpu.key: index for gpu, index in zip(visible, indices, strict=True)}
    # CUDA numbers cards of one model as NVML does. Otherwise it puts the fastest first.
    is_in_pci_order = (
        len({gpu.name for gpu in visible}) == 1 or env.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID"
    )
    has_slices = any(gpu.slice_index is not None for gpu in visible)
    if indices and indices[-1] < len(visible) and is_in_pci_order and not has_slices:
        return {visible[index].key: index for index in indices}
    return None
