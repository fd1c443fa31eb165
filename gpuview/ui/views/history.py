"""Runs of jobs."""

from gpuview.tables.history import HISTORY
from gpuview.ui.text import column_facts, facts
from gpuview.ui.views.jobs import states_in_words
from gpuview.ui.views.view import View

RUNS = View(
    "runs",
    HISTORY,
    empty="No job ran in this time.",
    label=lambda run: f"Job {run.id}",
    details=lambda run, scene: facts(column_facts(HISTORY, run), scene.width),
    summary=lambda runs, _: states_in_words(runs),
    copy=lambda run: run.id,
    job=lambda run: run,
    folds_arrays=True,
)
