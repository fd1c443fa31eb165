"""The view with a row for each GPU of every node."""

from gpuview.analysis.state import ClusterState
from gpuview.views.gpus.columns import CLUSTER_GPUS
from gpuview.views.needs import (
    ALL_NODES,
    LOCAL_GPUS,
    QUEUES,
    READINGS,
    Needs,
    gpu_processes,
    my_recordings,
    reservations,
)
from gpuview.views.view import Scope, View


def _asks_for_idle(scope: Scope) -> bool:
    return any(state.lower() == "idle" for state in scope.filter.wanted("state"))


def _needs(state: ClusterState, scope: Scope) -> Needs:
    return Needs(
        required=[ALL_NODES],
        fallback=[READINGS, LOCAL_GPUS],
        optional=[QUEUES, gpu_processes(state), *my_recordings(state)],
        depends_on=[QUEUES, READINGS] if _asks_for_idle(scope) else [],
        unlisted=reservations(state),
    )


CLUSTER_GPUS_VIEW = View(
    name="all GPUs",
    table=CLUSTER_GPUS,
    rows=lambda state, _: state.nodes.gpus,
    needs=_needs,
)
