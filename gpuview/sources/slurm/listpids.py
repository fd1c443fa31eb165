"""Finds the job of each of this node's processes, as slurmd knows it."""

import re
from collections.abc import Mapping

from gpuview.model.snapshot import SourceError
from gpuview.sources.schedulers import SLURM_COMMANDS


def parse_listpids(text: str) -> dict[int, str]:
    return {int(pid): job for pid, job in re.findall(r"^(\d+) +(\d+) ", text, re.MULTILINE)}


def list_pids() -> Mapping[int, str]:
    """Returns the raw job id of each pid in a job on this node, or nothing if scontrol fails.

    `scontrol listpids` reads slurmd's spool folder, and does not contact the controller.
    """
    try:
        return parse_listpids(SLURM_COMMANDS.run("scontrol", "listpids", timeout_s=3).stdout)
    except SourceError:
        return {}
