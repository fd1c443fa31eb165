"""A job's batch script, submit line and comment, from the controller or from accounting."""

import contextlib
from functools import partial

from gpuview.model.job import JobScript, ScriptQuery
from gpuview.model.snapshot import SourceError
from gpuview.model.source import Reader
from gpuview.model.text import clean
from gpuview.sources.context import SourceContext
from gpuview.sources.slurm import values
from gpuview.sources.slurm.client import new_separator
from gpuview.sources.slurm.site import Site, site_of

MOST_LINES = 5000


def open_reader(context: SourceContext) -> Reader[ScriptQuery, JobScript]:
    return partial(_read, site_of(context))


def _read(site: Site, job: ScriptQuery) -> JobScript:
    """Each of these commands exits with 0 where it has nothing to tell."""
    run = site.commands.run
    script = run("scontrol", "write", "batch_script", job.raw_id, "-").stdout
    comments = run("squeue", "-h", "-t", "all", f"--jobs={job.raw_id}", "-o", "%k").stdout
    comment = comments.partition("\n")[0]
    submit_line = ""
    with contextlib.suppress(SourceError):
        separator = new_separator()
        fields = "-nP", f"--delimiter={separator}", "-o", "SubmitLine,Comment"
        recorded = run("sacct", "-X", f"--jobs={job.raw_id}", *fields).stdout.split(separator)
        submit_line = recorded[0]
        comment = values.text(comment) or "".join(recorded[1:2]).partition("\n")[0]
        if not script.startswith("#!"):
            script = run("sacct", "-B", f"--jobs={job.raw_id}").stdout.split("\n", 2)[-1]
    lines = script.rstrip().expandtabs().split("\n")[:MOST_LINES] if script.startswith("#!") else []
    return JobScript(
        tuple(map(clean, lines)), clean(submit_line.strip()) or None, values.text(comment)
    )
