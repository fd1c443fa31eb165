"""What Slurm's figures for memory mean at this site."""

import glob
from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

from gpuview.sources.slurm import values

FIRST_TO_COUNT_PAGE_CACHE = (23, 11)
FIRST_TO_READ_CGROUP_PEAKS = (24, 11)


class MemoryAccounting(NamedTuple):
    has_page_cache: bool  # the cache fills up to the limit in any job that does much I/O
    has_true_peaks: bool  # peaks are the cgroup's own, not the largest of some samples


SAMPLED = MemoryAccounting(has_page_cache=False, has_true_peaks=False)


def memory_accounting(config: Mapping[str, str]) -> MemoryAccounting:
    """Returns how Slurm measures a job's memory, given the controller's settings."""
    is_from_cgroup = config.get("JobAcctGatherType") == "jobacct_gather/cgroup"
    leaves_cache_out = "no_file_cache" in config.get("JobAcctGatherParams", "").lower()
    is_too_old = () < values.version(config) < FIRST_TO_COUNT_PAGE_CACHE
    if not is_from_cgroup or leaves_cache_out or is_too_old:
        return SAMPLED
    reads_peaks = values.version(config) >= FIRST_TO_READ_CGROUP_PEAKS and _kernel_keeps_peaks()
    return MemoryAccounting(has_page_cache=True, has_true_peaks=reads_peaks)


@cache
def _kernel_keeps_peaks() -> bool:
    """Returns whether the kernel records each cgroup's peak memory.

    Cgroup v2 does so from Linux 5.19. The nodes are assumed to have the same kernel as this host.
    """
    files = "memory/memory.max_usage_in_bytes", "*/memory.peak"
    return any(glob.glob(f"/sys/fs/cgroup/{name}") for name in files)
