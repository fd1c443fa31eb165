"""Asks what to plan: one of my jobs, a script, or options."""

from collections.abc import Callable
from typing import Any

from textual.app import App

from gpuview.analysis.state import ClusterState
from gpuview.model.job import Options
from gpuview.ui.dialogs.picker import pick
from gpuview.views.plan.typed import my_jobs_to_plan, typed_plan

HINT = "--gpus 4 --mem 200G --time 24h, a script, or a job's id"


def pick_plan(
    app: App[Any], state: ClusterState, then: Callable[[str | None, Options], None]
) -> None:
    def checked(text: str) -> str:
        typed_plan(text)  # raises ValueError
        return text

    pick(app, "Plan", my_jobs_to_plan(state), lambda text: then(*typed_plan(text)), checked, HINT)
