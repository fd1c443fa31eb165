"""A row for each GPU of every node."""

from gpuview.analysis.idle import coverage
from gpuview.analysis.state import ClusterState
from gpuview.model.text import plural
from gpuview.views.gpus.columns import CLUSTER_GPUS
from gpuview.views.needs import ALL_NODES, LOCAL_GPUS, QUEUES, READINGS, Needs, gpu_processes
from gpuview.views.view import Printed, Scope, View


def _asks_for_idle(scope: Scope) -> bool:
    return any(state.lower() == "idle" for state in scope.filter.wanted("state"))


def _needs(state: ClusterState, scope: Scope) -> Needs:
    return Needs(
        required=[ALL_NODES],
        fallback=[READINGS, LOCAL_GPUS],
        optional=[QUEUES, gpu_processes(state)],
        depends_on=[QUEUES, READINGS] if _asks_for_idle(scope) else [],
    )


def _unjudged(state: ClusterState, scope: Scope) -> str | None:
    """An empty list of idle GPUs must not be mistaken for no waste."""
    judged, held = coverage(state.nodes.gpus)
    if _asks_for_idle(scope) and judged < held:
        return f"only {judged} of {plural(held, 'held GPU')} have the readings to be judged by"
    return None


CLUSTER_GPUS_VIEW = View(
    name="all GPUs",
    table=CLUSTER_GPUS,
    rows=lambda state, _: state.nodes.gpus,
    needs=_needs,
    printed=Printed(remark=_unjudged),
)
