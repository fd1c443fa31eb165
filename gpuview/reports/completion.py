"""Completion in the shell: its script, and the ids of my jobs, which that script asks for."""

from argparse import ArgumentParser

from gpuview.model.backend import Backend
from gpuview.model.job import id_order
from gpuview.reports.reading import read_once
from gpuview.views.jobs.why import LOOKUP_VIEW
from gpuview.views.view import Scope

_FUNCTIONS = {
    "bash": """
_gpuview_ids() { compgen -W "$(gpuview job-ids 2>/dev/null)" -- "$1"; }
_gpuview_ids_and_files() { _gpuview_ids "$1"; compgen -f -- "$1"; }
""",
    "zsh": """
_gpuview_ids() { compadd -- $(gpuview job-ids 2>/dev/null) }
_gpuview_ids_and_files() { _gpuview_ids; _files }
""",
}


def script(parser: ArgumentParser, shell: str) -> str:
    import shtab

    return shtab.complete(parser, shell, preamble=_FUNCTIONS.get(shell, ""))


def my_job_ids(scope: Scope, backend: Backend) -> list[str]:
    """Returns the ids of my jobs and of their arrays.

    A source that fails leaves its jobs out, since a shell shows no error.
    """
    state = read_once(LOOKUP_VIEW, scope, backend)
    jobs = [row.job for row in LOOKUP_VIEW.rows(state, scope) if row.job.user == state.me]
    ids = {job.number for job in jobs} | {
        job.id for job in jobs if job.tasks == 1 and "[" not in job.id
    }
    return sorted(ids, key=id_order)
