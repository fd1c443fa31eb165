"""The view of a scheduler's queue."""

from collections.abc import Sequence
from dataclasses import replace

from gpuview.analysis.state import ClusterState
from gpuview.model import roles
from gpuview.model.job import JobRow
from gpuview.schedulers.grid_engine.dialect import GRID_ENGINE
from gpuview.schedulers.slurm.dialect import SLURM
from gpuview.tables.column import ALWAYS
from gpuview.views.jobs.examine import best_record
from gpuview.views.jobs.page import JOB_PAGE
from gpuview.views.jobs.sge_columns import unknown_queue_or_host
from gpuview.views.jobs.states import states_in_words
from gpuview.views.jobs.tables import CONFIG_NAMES, queue_table
from gpuview.views.jobs.use import how_to_record
from gpuview.views.jobs.verdict import job_preview
from gpuview.views.needs import (
    LOCAL_GPUS,
    READINGS,
    Needs,
    jobs_here,
    my_running_logs,
    processes_and_recordings,
)
from gpuview.views.other_scheduler import with_other_schedulers
from gpuview.views.view import Printed, Scope, View

_PRIORITIES_ON_A_NODE = {
    "gpu_indices": 1,
    "gpu_mem_pct": ALWAYS,
    "where": None,
    "reason": None,
}


def queue_view(scheduler: str) -> View[JobRow]:
    def needs(state: ClusterState, scope: Scope) -> Needs:
        nodes = roles.NODES.request(scheduler=scheduler)
        limits = [
            roles.LIMITS.request(scheduler=scheduler, once=True),
            roles.PARTITIONS.request(scheduler=scheduler),
        ]
        return Needs(
            required=[roles.QUEUE.request(scope.queue, scheduler=scheduler)],
            optional=[
                nodes,
                LOCAL_GPUS,
                *processes_and_recordings(state, scope.is_live),
                READINGS,
            ],
            unlisted=[*my_running_logs(state), *(limits if state.has_jobs_at_limits else ())],
        )

    return View(
        name="queue",
        table=queue_table(scheduler),
        rows=lambda state, _: state.jobs.rows.get(scheduler, ()),
        needs=needs,
        config_name=CONFIG_NAMES.get(scheduler),
        check_filter=unknown_queue_or_host if scheduler == GRID_ENGINE.name else None,
        printed=replace(with_other_schedulers(scheduler), below=how_to_record),
        page=JOB_PAGE,
        empty="The queue is empty.",
        summary=lambda rows, _: states_in_words(rows),
        preview=job_preview,
        preview_height=3,
        copy=lambda row: row.job.id,
        job=best_record,
        acts_on="job",
        folds_arrays=True,
    )


def this_nodes_queue_view(scheduler: str) -> View[JobRow]:
    """Returns the view of this node's jobs, which favours their GPUs' indices and memory."""
    view = queue_view(scheduler)

    def rows(state: ClusterState, scope: Scope) -> Sequence[JobRow]:
        node = state.schedule.local_node(state.hostname)
        here = {job.key for job in state.schedule.jobs_on(node)} if node else set()
        return [row for row in view.rows(state, scope) if row.job.nodes and row.job.key in here]

    def needs(state: ClusterState, scope: Scope) -> Needs:
        nodes = roles.NODES.request(scheduler=scheduler)
        return view.needs(state, scope)._replace(
            required=[jobs_here(state, scheduler)], depends_on=[nodes]
        )

    table = view.table.with_priorities(_PRIORITIES_ON_A_NODE)
    return replace(
        view, table=table, rows=rows, needs=needs, printed=Printed(remarks=[_not_a_node])
    )


def _not_a_node(state: ClusterState, _scope: Scope) -> str | None:
    if state.schedule.local_node(state.hostname):
        return None
    return f"{state.hostname} is not one of the scheduler's nodes"


SLURM_JOBS_VIEW = queue_view(SLURM.name)
SGE_JOBS_VIEW = replace(queue_view(GRID_ENGINE.name), name="jobs")
