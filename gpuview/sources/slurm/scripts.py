"""Reads a job's batch script, submit line and comment, from the controller or from accounting."""

import contextlib
import os
from functools import partial

from gpuview.model.job import JobScript, Options, ScriptQuery
from gpuview.model.snapshot import SourceError
from gpuview.model.source import Reader
from gpuview.model.text import clean, original
from gpuview.schedulers.slurm.sbatch import options_in_script
from gpuview.schedulers.slurm.submit_line import SubmitLine, looks_like_a_script, parse_submit_line
from gpuview.sources.context import SourceContext
from gpuview.sources.slurm import values
from gpuview.sources.slurm.client import new_separator
from gpuview.sources.slurm.plan_requests import read_script
from gpuview.sources.slurm.site import Site, site_of

MOST_LINES = 5000


def open_reader(context: SourceContext) -> Reader[ScriptQuery, JobScript]:
    return partial(_read, site_of(context))


def _read(site: Site, job: ScriptQuery) -> JobScript:
    """Returns the job's script, submit line, comment and options, as far as Slurm still has them.

    Each of these commands exits with 0 even when it has nothing to report.
    """
    run = site.commands.run
    script = run("scontrol", "write", "batch_script", job.raw_id, "-").stdout
    comments = run("squeue", "-h", "-t", "all", f"--jobs={job.raw_id}", "-o", "%k").stdout
    comment = comments.partition("\n")[0]
    submit_line = ""
    with contextlib.suppress(SourceError):
        separator = new_separator()
        fields = "-nP", f"--delimiter={separator}", "-o", "SubmitLine,Comment"
        recorded = run("sacct", "-X", f"--jobs={job.raw_id}", *fields).stdout.split(separator)
        submit_line = recorded[0].strip()
        comment = values.text(comment) or "".join(recorded[1:2]).partition("\n")[0]
        if not script.startswith("#!"):
            script = run("sacct", "-B", f"--jobs={job.raw_id}").stdout.split("\n", 2)[-1]
    script = script if script.startswith("#!") else ""
    line = _parsed(submit_line, script, job)
    in_its_file = _script_file(line, job)
    return JobScript(
        _lines(script),
        clean(submit_line) or None,
        values.text(comment),
        _cleaned(line.options),
        tuple(map(clean, line.command)),
        _all_options(script or in_its_file, line),
        _lines(in_its_file),
    )


def _lines(script: str) -> tuple[str, ...]:
    lines = script.rstrip().expandtabs().split("\n")[:MOST_LINES] if script else []
    return tuple(map(clean, lines))


def _script_file(line: SubmitLine, job: ScriptQuery) -> str:
    """Returns the script of the user's own job as its file has it now, or nothing."""
    with contextlib.suppress(OSError, ValueError):
        if line.command and job.is_mine:
            return read_script(_path(line.command[0], job))
    return ""


def _parsed(submit_line: str, script: str, job: ScriptQuery) -> SubmitLine:
    def is_script(word: str) -> bool:
        return looks_like_a_script(word) or os.path.isfile(_path(word, job))

    with contextlib.suppress(ValueError):
        if os.path.basename(submit_line.partition(" ")[0]) == "sbatch":
            return parse_submit_line(submit_line, script, is_script)
    return SubmitLine(())


def _all_options(script: str, line: SubmitLine) -> Options | None:
    """Returns the script's #SBATCH options, overridden by the submit line's, or None if unknown."""
    with contextlib.suppress(ValueError):
        if script or "wrap" in dict(line.options):
            return _cleaned(tuple(dict((*options_in_script(script), *line.options)).items()))
    return None


def _path(word: str, job: ScriptQuery) -> str:
    return os.path.join(original(job.workdir or "/"), word)


def _cleaned(options: Options) -> Options:
    return tuple((clean(name), clean(value)) for name, value in options)
