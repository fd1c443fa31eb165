"""Adds a remark to a report of one scheduler when the site has another scheduler too."""

from functools import partial
from typing import Any

from gpuview.analysis.state import ClusterState
from gpuview.model import roles
from gpuview.schedulers.dialects import DIALECTS
from gpuview.views.view import Printed, Scope


def with_other_schedulers(shown: str | None) -> Printed[Any]:
    others = [roles.INSTALLATION.request(scheduler=name) for name in DIALECTS if name != shown]
    return Printed(remarks=[partial(_remark, shown)], requests=others)


def _remark(shown: str | None, state: ClusterState, _scope: Scope) -> str | None:
    for source, _, _ in state.snapshots.with_data(roles.INSTALLATION):
        if source.scheduler and source.scheduler != shown:
            title = DIALECTS[source.scheduler].title
            return f"this site also has {title}: --{source.scheduler} shows its jobs"
    return None
