"""Works out for which user a report answers, so that a help desk sees what that user would."""

from gpuview.model.backend import Backend
from gpuview.model.job import is_job_id
from gpuview.reports.commands import Options
from gpuview.reports.output import UsageError
from gpuview.reports.reading import read_once
from gpuview.schedulers.slurm.dialect import SLURM
from gpuview.tables.filter import Filter
from gpuview.views.queries import about_jobs, exact_names
from gpuview.views.view import Scope

_ABOUT_RULES = "limits", "plan", "free"  # their rows belong to no user
_ABOUT_JOBS = "mine", "why"


def whose_view(
    command: str, options: Options, wanted: Filter, backend: Backend
) -> tuple[str, Filter]:
    """Returns the user for whom the report answers, and the filter that remains for its rows.

    That is the one user whom -u names, or the owner of the job to be planned, or else the caller.
    """
    names = set(exact_names(wanted, "user")) if "user" in options or "me" in options else set()
    if len(names) == 1 and command in (*_ABOUT_RULES, *_ABOUT_JOBS):
        return names.pop(), wanted.without("user") if command in _ABOUT_RULES else wanted
    if "user" in options and command in ("limits", "plan"):
        raise UsageError(f"{command} answers for one user, so -u takes one whole name")
    subject = options.get("subject") or next(iter(wanted.wanted("job")), "")
    if command == "plan" and is_job_id(subject):
        return _owner_of(subject, backend) or backend.me, wanted
    return backend.me, wanted


def _owner_of(job_id: str, backend: Backend) -> str | None:
    from gpuview.views.jobs.why import LOOKUP_VIEW, jobs_in_question  # slow to import

    scope = about_jobs(Scope(), [job_id])
    rows = jobs_in_question(read_once(LOOKUP_VIEW, scope, backend), scope, SLURM.name)
    return rows[0].job.user if rows else None
