"""Reads from /proc what a process is: its name, its rank, and what it has open."""

import contextlib
import os
import re
from collections.abc import Mapping

from gpuview.model.stacks import ProcessLook, RankMark
from gpuview.model.text import clean
from gpuview.sources.procfs import Stat, read_proc

MOST_DESCRIPTORS = 256  # a program opens the driver early

# The variables of a rank, of the number of ranks and of their team. The innermost launcher's come
# first. Nothing else of an environment is kept.
_RANK_VARIABLES = (
    ("RANK", "WORLD_SIZE", "MASTER_PORT"),
    ("LOCAL_RANK", "WORLD_SIZE", "MASTER_PORT"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "PMIX_NAMESPACE"),
    ("PMI_RANK", "PMI_SIZE", ""),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_STEP_ID"),
)
_GPUVIEW = re.compile(
    r"^([^\0]*\0(-\w+\0){0,3})?([^\0]*/)?(gpuview|py-spy)\0|\0--job-name=gpuview\0"
)
_PYTHON = re.compile(r"/(lib)?python[\d.]*\w?(\.so[\d.]*)?( \(deleted\))?$", re.MULTILINE)


def identify(pid: int, stat: Stat) -> ProcessLook:
    pairs = (entry.partition("=") for entry in read_proc(pid, "environ").split("\0"))
    return ProcessLook(
        pid,
        stat.ppid,
        clean(read_proc(pid, "comm").strip()),
        rank_mark({name: value for name, _, value in pairs}),
        uses_gpu=any(path.startswith("/dev/nvidia-uvm") for path in open_files(pid).values()),
    )


def rank_mark(env: Mapping[str, str]) -> RankMark | None:
    def number(name: str) -> int | None:
        return int(env[name]) if re.fullmatch(r"[0-9]{1,6}", env.get(name, "")) else None

    for rank_name, size_name, team_name in _RANK_VARIABLES:
        rank, size = number(rank_name), number(size_name)
        is_local_only = rank_name == "LOCAL_RANK" and (number("NODE_RANK") or not size)
        if rank is not None and not is_local_only:
            return RankMark(rank, size, clean(f"{size_name} {env.get(team_name, '')[:80]}"))
    return None


def open_files(pid: int) -> dict[int, str]:
    """Returns what the first descriptors of a process refer to."""
    found = {}
    with contextlib.suppress(OSError):
        for descriptor in map(int, os.listdir(f"/proc/{pid}/fd")[:MOST_DESCRIPTORS]):
            with contextlib.suppress(OSError):
                found[descriptor] = os.readlink(f"/proc/{pid}/fd/{descriptor}")
    return found


def is_gpuview(pid: int) -> bool:
    """Returns whether it is gpuview, or one of its py-spys or sruns."""
    return pid == os.getpid() or bool(_GPUVIEW.search(read_proc(pid, "cmdline")))


def is_python(pid: int) -> bool:
    return bool(_PYTHON.search(read_proc(pid, "maps")))
