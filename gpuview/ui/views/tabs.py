"""The five tabs, and the views of each."""

from gpuview.ui.views.cluster import CLUSTER
from gpuview.ui.views.history import RUNS, USAGE
from gpuview.ui.views.hosts import SGE_HOSTS
from gpuview.ui.views.jobs import SGE_QUEUE, SLURM_QUEUE
from gpuview.ui.views.node import NODE
from gpuview.ui.views.processes import EVERYTHING, ON_GPUS
from gpuview.ui.views.timeline import IDLE_HOLDERS, PAST
from gpuview.ui.views.view import Tab

TABS = (
    Tab("gpus", "Node GPUs", "GPUs", (NODE, CLUSTER, PAST, IDLE_HOLDERS)),
    Tab("procs", "Processes", "Procs", (ON_GPUS, EVERYTHING)),
    Tab("jobs", "Slurm Jobs", "Slurm", (SLURM_QUEUE,)),
    Tab("hosts", "SGE Hosts", "SGE", (SGE_HOSTS, SGE_QUEUE)),
    Tab("history", "Job History", "History", (RUNS, USAGE)),
)
