"""The ways into a running job of mine, and the page of its GPUs and processes from probes."""

from gpuview.analysis.state import ClusterState
from gpuview.model import roles
from gpuview.model.hostlist import node_key
from gpuview.model.job import Job
from gpuview.model.readings import WatchQuery
from gpuview.model.source import Request
from gpuview.model.stacks import BRIEF_LOOK_S, LookQuery
from gpuview.model.text import plural
from gpuview.model.units import format_duration
from gpuview.schedulers.dialects import DIALECTS
from gpuview.tables.layout import render
from gpuview.text.cells import Cell, cell, dimmed, wrap
from gpuview.text.page import heading
from gpuview.views.gpus.columns import CLUSTER_GPUS
from gpuview.views.gpus.graphs import job_graphs
from gpuview.views.gpus.page import xid_lines
from gpuview.views.needs import queue_of
from gpuview.views.processes.columns import PROCESSES_OF_A_GPU
from gpuview.views.status import LIVE_S
from gpuview.views.view import RenderContext


def can_watch(job: Job, state: ClusterState) -> bool:
    is_mine = job.user == state.me and job.state == "RUNNING"
    has_probes = state.snapshots.of(roles.PROBES, scheduler=job.scheduler)
    return is_mine and bool(job.gpu_indices and has_probes) and not state.settings.read_only


def shell_command(job: Job | None, state: ClusterState) -> list[str] | None:
    if not job or job.user != state.me or state.settings.read_only:
        return None
    is_running = job.state == "RUNNING" and job.nodes
    return DIALECTS[job.scheduler].shell_command(job) if is_running else None


def look_query(job: Job, state: ClusterState, seconds: int = BRIEF_LOOK_S) -> LookQuery | None:
    """Returns the query for a look at the job, or None if it cannot be looked at from here."""
    if job.user != state.me or job.state != "RUNNING" or not job.nodes:
        return None
    local = state.schedule.local_node(state.hostname)
    names = {node_key(state.hostname), *([node_key(local.name)] if local else [])}
    here = [node for node in job.nodes if node_key(node) in names]
    query = LookQuery(seconds, None, job.scheduler, job.id, job.raw_id, job.nodes)
    may_start_step = DIALECTS[job.scheduler].has_steps and not state.settings.read_only
    if may_start_step and len(here) < len(job.nodes):
        return query._replace(needs_step=True)
    elsewhere = (node for node in job.nodes if node not in here)
    return query._replace(nodes=(*here, *elsewhere)) if here else None


def watch_query(job: Job) -> WatchQuery:
    gpus_on = tuple((node, len(indices)) for node, indices in job.gpu_indices.items())
    return WatchQuery(job.id, job.raw_id, gpus_on, len(job.nodes), job.cluster)


def watch_requests(job: Job) -> list[Request]:
    return [
        roles.PROBES.about(job, watch_query(job)),
        queue_of(job),
        roles.NODES.about(job),
    ]


def probe_status(job: Job, state: ClusterState) -> Cell:
    reports = state.snapshots.first(roles.PROBES, watch_query(job), job).data
    if not reports or not reports.rows:
        return ()
    age = state.now - min(report.taken_at for report in reports.rows)
    status = cell("live", "good") if age < LIVE_S else cell(f"stale {format_duration(age)}", "warn")
    return cell(f"{plural(len(reports.rows), 'probe')} ", "dim") + status


def watch_lines(job: Job, context: RenderContext) -> list[Cell]:
    state, width, query = context.state, context.width, watch_query(job)
    snapshot = state.snapshots.first(roles.PROBES, query, job)
    problem = snapshot.error or snapshot.warning
    lines = wrap(cell(f"! {problem}", "warn"), width) if problem else []
    nodes = state.probes.get(query, {}).values()
    # Without a device cgroup, a probe sees its neighbours' GPUs too.
    gpus = [gpu for each in nodes for gpu in each if job.id in gpu.job_ids]
    if not gpus:
        started = any(nodes) or problem
        return [
            *lines,
            cell("The probes see none of its GPUs." if started else "Starting the probes…", "dim"),
        ]
    named = [(gpu.node, gpu.reading) for gpu in gpus]
    body = [*render(CLUSTER_GPUS, gpus, width, state.me), (), *job_graphs(named, 0, context)]
    body += xid_lines(named, width)
    for node in dict.fromkeys(gpu.node for gpu in gpus):
        if rows := [row for gpu in gpus if gpu.node == node for row in gpu.processes]:
            body += heading(f"Processes on {node}", width)
            body += render(PROCESSES_OF_A_GPU, rows, width, state.me)
    if not any(gpu.report and gpu.report.is_fresh(state.now) for gpu in gpus):
        body = [dimmed(line) for line in body]
    return lines + body
