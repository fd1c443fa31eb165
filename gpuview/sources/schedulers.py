"""How each scheduler's commands are run."""

import os
import sys

from gpuview.model.settings import Settings
from gpuview.sources.command import Runner

SLURM_COMMANDS = Runner(
    fix="If this cluster runs Slurm, try 'module load slurm', or use a login node.",
    drop=("SQUEUE_", "SINFO_", "SACCT_", "SCANCEL_", "SCONTROL_", "SPRIO_", "SLURM_CLUSTERS"),
    extra={"SLURM_TIME_FORMAT": "%s", "SLURM_BITSTR_LEN": "0", "TZ": "UTC"},
    not_set_up=("Could not establish a configuration source",),
)

# srun gets only these of Slurm's variables. If gpuview itself runs in a job, srun would take that
# job's other variables for the new step's request.
_KEPT = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT")
SRUN = Runner(
    fix="Try 'module load slurm'.",
    drop=("SLURM_", "SRUN_"),
    extra={name: os.environ[name] for name in _KEPT if name in os.environ},
)

SGE_COMMANDS = Runner(
    fix="If this cluster runs Grid Engine, source its settings.sh, or try 'module load sge'.",
    drop=("SGE_DEBUG", "SGE_LONG_QNAMES", "MORE_INFO"),
    extra={"SGE_SINGLE_LINE": "1"},
    not_set_up=("act_qmaster", "Please set the environment variable SGE_ROOT", "cell directory"),
)


def for_cluster(slurm_commands: Runner, cluster: str | None) -> Runner:
    """Returns a runner that sends Slurm's commands to one cluster, or to the default one.

    It never names several: squeue would mix their jobs, and scancel would cancel on each.
    """
    return slurm_commands._replace(options=(f"--clusters={cluster}",) if cluster else ())


def gpuview_on_nodes(settings: Settings) -> list[str]:
    """Returns the words that start gpuview in a step of a job."""
    if settings.remote_path:
        return [os.path.expanduser(settings.remote_path)]
    isolated = ["-I"] if sys.flags.isolated else []  # a step inherits the user's PYTHONHOME
    return [sys.executable, *isolated, "-m", "gpuview"]
