"""My job's GPUs and processes, live from probes inside it."""

from collections.abc import Hashable
from typing import TYPE_CHECKING

from gpuview.analysis.measured import joined
from gpuview.model.job import Job
from gpuview.model.readings import WatchQuery
from gpuview.model.text import plural
from gpuview.model.units import format_duration
from gpuview.model.world import World
from gpuview.tables.gpus import CLUSTER_GPUS
from gpuview.tables.layout import render
from gpuview.tables.processes import GPU_PROCESSES
from gpuview.text.cells import Cell, cell, toned, wrap
from gpuview.ui.dialogs.confirm import Confirm
from gpuview.ui.dialogs.page import PageScreen
from gpuview.ui.text import heading, util_graphs

if TYPE_CHECKING:
    from gpuview.ui.app import Gpuview

NOTICE = (
    "This starts a small probe on each of the job's nodes, with srun --overlap. Each probe is a "
    "step named 'gpuview' in the job's accounting. They end when you leave the screen."
)


async def watch(app: "Gpuview", job: Job) -> None:
    def answered(yes: bool | None) -> None:
        if yes:
            app.may_probe = True
            app.push_screen(Watch(job))

    if app.may_probe:
        await app.push_screen(Watch(job))
    else:
        await app.push_screen(Confirm(f"Watch job {job.id}?", wrap(cell(NOTICE), 58)), answered)


class Watch(PageScreen):
    def __init__(self, job: Job) -> None:
        super().__init__(f"Job {job.id} · live")
        self._job = job
        gpus_on = tuple((node, len(indices)) for node, indices in job.gpu_indices.items())
        self._request = WatchQuery(job.id, job.raw_id, gpus_on, len(job.nodes))

    def requests(self, world: World) -> dict[str, Hashable]:
        return {"watch": self._request, "slurm": None, "slurm_nodes": None}

    def sources(self, world: World) -> Cell:
        reports = world.watch.data.rows if world.watch.data else ()
        age = world.now - min((report.taken_at for report in reports), default=world.now)
        state = cell("live", "good") if age < 5 else cell(f"stale {format_duration(age)}", "warn")
        return cell(f"{plural(len(reports), 'probe')} ", "dim") + state if reports else ()

    def lines(self, world: World, width: int, height: int) -> list[Cell]:
        ours = world.watch.request == self._request
        trouble = (world.watch.error or world.watch.warning) if ours else None
        lines = wrap(cell(f"! {trouble}", "warn"), width) if trouble else []
        nodes = joined(world, "watch").values() if ours else ()
        # Without a device cgroup, a probe sees its neighbours' GPUs too.
        gpus = [gpu for each in nodes for gpu in each if self._job.id in gpu.job_ids]
        if not gpus:
            started = any(nodes) or trouble
            return [
                *lines,
                cell("None of its GPUs is in sight." if started else "Starting the probes…", "dim"),
            ]
        body = [*render(CLUSTER_GPUS, gpus, width, world.me), (), *util_graphs(gpus, 0, width)]
        for node in dict.fromkeys(gpu.node for gpu in gpus):
            if rows := [row for gpu in gpus if gpu.node == node for row in gpu.processes]:
                body += [
                    *heading(f"Processes on {node}", width),
                    *render(GPU_PROCESSES, rows, width, world.me),
                ]
        stale = not any(gpu.report and gpu.report.is_fresh(world.now) for gpu in gpus)
        return lines + ([toned(line, "stale") for line in body] if stale else body)
