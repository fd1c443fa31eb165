"""A row for each job that holds GPUs idle."""

from collections import Counter

from gpuview.analysis.idle import IdleHolder, count_gpus, idle_holders
from gpuview.tables import kinds
from gpuview.tables.cells import Cell, cell
from gpuview.tables.cluster import NODES
from gpuview.tables.column import ALWAYS, Column
from gpuview.tables.table import Group, Table

C = Column[IdleHolder]
Total = Column[Group[IdleHolder]]


def _gpus(holder: IdleHolder, _width: int) -> Cell:
    of = f" of {holder.job.gpus}" if holder.job and holder.job.gpus else ""
    return cell(str(len(holder.gpus))) + cell(of, "dim")


# fmt: off
IDLE = Table(
    "idle holder",
    (
        C("idle_gpu_hours", "Idle GPU-h", "Idle time, added up over its idle GPUs", lambda h: h.gpu_hours, kinds.AMOUNT, ALWAYS, tone=lambda _: "warn"),
        C("user", "User", "Who holds them", lambda h: h.user, kinds.USER, ALWAYS, least=10),
        C("job", "Job", "The job that holds them", lambda h: h.job_id, kinds.JOB, ALWAYS),
        C("name", "Name", "The job's name", lambda h: h.job and h.job.name, kinds.TEXT, 1, least=16),
        C("account", "Account", "The account that is charged", lambda h: h.job and h.job.account, priority=3, least=12),
        C("gpus", "Idle GPUs", "Its idle GPUs, of all that it holds", lambda h: len(h.gpus), kinds.COUNT, ALWAYS, draw=_gpus),
        C("type", "Type", "Their types", lambda h: tuple(Counter(gpu.type for gpu in h.gpus)), kinds.GPU_TYPES, 2, least=9),
        C("idle_s", "For", "The longest that one of them has been idle", lambda h: max(gpu.idle_s or 0 for gpu in h.gpus), kinds.DURATION, ALWAYS, label="Idle for"),
        C("nodes", "Nodes", "Where they are", lambda h: tuple(Counter(gpu.node for gpu in h.gpus)), kinds.NODES, 2, ("node", "host"), least=8),
    ),
    idle_holders,
    key=lambda holder: (holder.job_id, holder.user),
    needs=("prometheus", "gpudash", "ssh"),
    fallback=("nvml",),
    uses=(*NODES.needs, "slurm", "processes"),
    groupings=("user", "account"),
    totals=(
        Total("idle_gpu_hours", "Idle GPU-h", "Idle time, added up over their idle GPUs", lambda g: sum(h.gpu_hours for h in g.rows), kinds.AMOUNT, ALWAYS),
        Total("gpus", "Idle GPUs", "Their idle GPUs", lambda g: count_gpus(g.rows), kinds.COUNT, ALWAYS),
        Total("jobs", "Jobs", "Their jobs with idle GPUs", lambda g: sum(h.job_id is not None for h in g.rows), kinds.COUNT, ALWAYS),
    ),
)
# fmt: on
