"""Measures a job's host memory on this node: from its cgroup, or else from its processes."""

import contextlib
import os
import re
import time
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from gpuview.model.units import KIB
from gpuview.sources.procfs import read_proc

CGROUP_ROOT = "/sys/fs/cgroup"
# The share of a CPU that reading PSS may take. It costs 25 ms for one PyTorch process.
MOST_CPU_SHARE = 0.01


class _Version(NamedTuple):
    job_line: str  # in /proc/self/cgroup; its group is the path of the whole job's cgroup
    mount: str
    in_use: tuple[str, ...]  # the entries of memory.stat that the kernel cannot simply drop
    peak_file: str


_VERSIONS = (
    _Version(
        r"\d+:memory:(.*/slurm[^/]*/uid_\d+/job_\d+)/.*",
        "/memory",
        ("total_rss", "total_shmem"),
        "memory.max_usage_in_bytes",
    ),
    # From Slurm 26.05, the job's folder is not named after its id.
    _Version(r"0::(.*slurmstepd\.scope/[^/]+)/step_.*", "", ("anon", "shmem"), "memory.peak"),
)


class JobMemory:
    def __init__(self, own_cgroups: str) -> None:
        """Finds the job's memory cgroup in `own_cgroups`, the text of /proc/self/cgroup."""
        self._cgroup: tuple[Path, _Version] | None = None
        for version in _VERSIONS:
            if match := re.search(f"^{version.job_line}$", own_cgroups, re.MULTILINE):
                folder = Path(CGROUP_ROOT + version.mount + match[1])
                if os.access(folder / "memory.stat", os.R_OK):
                    self._cgroup = folder, version
        self._proportional_bytes = 0
        self._next_read_at = 0.0

    def used_bytes(self, pids: Iterable[int]) -> int:
        """Returns the memory in use now, with shared pages once and without the page cache."""
        if not self._cgroup:
            return self._proportional_total(pids)
        folder, version = self._cgroup
        sizes = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
        return sum(int(sizes.get(name, 0)) for name in version.in_use)

    def cgroup_peak_bytes(self) -> int | None:
        """Returns the most that the kernel has ever charged to the job, with the page cache."""
        if self._cgroup:
            folder, version = self._cgroup
            with contextlib.suppress(FileNotFoundError):  # cgroup v2 has it from Linux 5.19
                return int((folder / version.peak_file).read_text())
        return None

    def _proportional_total(self, pids: Iterable[int]) -> int:
        """Returns the sum of the processes' proportional set sizes (PSS), in bytes.

        It repeats its last answer for as long as a new one would cost the job too much CPU.
        """
        if time.monotonic() >= self._next_read_at:
            started = time.thread_time()
            rollups = "".join(read_proc(pid, "smaps_rollup") for pid in pids)
            sizes = re.findall(r"^Pss: +(\d+)", rollups, re.MULTILINE)
            self._proportional_bytes = sum(map(int, sizes)) * KIB
            self._next_read_at = time.monotonic() + (time.thread_time() - started) / MOST_CPU_SHARE
        return self._proportional_bytes
