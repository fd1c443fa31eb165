"""Works out how a failed job is submitted again, with the change that its verdict advises."""

import contextlib
import re
import shlex
from collections.abc import Sequence
from typing import NamedTuple

from gpuview.analysis.state import ClusterState
from gpuview.analysis.verdicts.advice import advised_options
from gpuview.analysis.verdicts.evidence import Part
from gpuview.model.finding import Finding
from gpuview.model.hostlist import compress, compress_numbers, expand
from gpuview.model.job import FAILED_STATES, Job, JobRow, JobScript, Options
from gpuview.model.secrets import MASK, masked
from gpuview.model.source import Request
from gpuview.schedulers.slurm.sbatch import options_in_words
from gpuview.schedulers.slurm.submit_line import doubt_about, words_to_resubmit
from gpuview.text.cells import Cell, cell, wrap
from gpuview.text.page import shell_lines
from gpuview.views.findings import verdict_lines
from gpuview.views.jobs.array_page import MOST_EXAMINED
from gpuview.views.jobs.examine import examined
from gpuview.views.jobs.page import JOB_PAGE
from gpuview.views.jobs.requests import requests_for_many, script_of, script_request

_PARTS: tuple[Part, ...] = ("logs",)


class Resubmission(NamedTuple):
    job: Job
    options: str  # as they would be typed
    command: tuple[str, ...]  # the script and its arguments
    doubt: str | None  # why it is only shown

    @property
    def line(self) -> str:
        return " ".join(filter(None, ("sbatch", self.options, shlex.join(self.command))))

    @property
    def arguments(self) -> list[str]:
        return [*shlex.split(self.options), *self.command]


def checked_options(typed: str) -> str:
    """Returns the text if it is nothing but options of sbatch, and else raises ValueError."""
    if others := options_in_words(shlex.split(typed))[1]:
        raise ValueError(f"'{others[0]}' is no option")
    return typed


def failed_runs(row: JobRow, tasks: Sequence[JobRow] = ()) -> list[JobRow]:
    return [each for each in tasks or row.members or [row] if each.job.state in FAILED_STATES]


def requests_to_resubmit(runs: Sequence[JobRow], state: ClusterState) -> list[Request]:
    """Returns the requests for the runs' logs, and for all evidence on one run in each state."""
    assert JOB_PAGE.requests
    jobs = [run.job for run in runs[:MOST_EXAMINED]]
    requests = requests_for_many(jobs, state, _PARTS)
    for run in _examples(runs):
        requests += *JOB_PAGE.requests(run, state), script_request(run.job, state)
    return requests


def _examples(runs: Sequence[JobRow]) -> list[JobRow]:
    """Returns one run in each state. Those that ran out of memory or time come last."""
    by_state = {run.job.state: run for run in reversed(runs)}
    return sorted(by_state.values(), key=lambda run: run.job.state in ("OUT_OF_MEMORY", "TIMEOUT"))


def _findings(runs: Sequence[JobRow], state: ClusterState) -> list[Finding]:
    """Returns the runs' findings. Of two that advise the same option, the later one knows more."""
    judged = runs if len(runs) == 1 else (*runs[:MOST_EXAMINED], *_examples(runs))
    found = (each for run in judged for each in examined(run, state).row.findings)
    return [each for each in found if each.severity != "info" or len(runs) == 1]


def advised_changes(findings: Sequence[Finding], script: JobScript) -> Options:
    """Returns the advised options. Their --exclude has all advised nodes, and the job's own."""
    advised = [option for x in findings for option in options_in_words(advised_options(x))[0]]
    changes = dict(advised)
    if "exclude" in changes:
        lists = (value for name, value in (*advised, *(script.options or ())) if name == "exclude")
        with contextlib.suppress(ValueError):  # the job's own may name a file
            changes["exclude"] = compress(sorted({node for x in lists for node in expand(x)}))
    return tuple(changes.items())


def resubmission(runs: Sequence[JobRow], state: ClusterState) -> Resubmission | None:
    """Returns how to submit a job, or some tasks of an array, again, once its script is read."""
    row = examined(runs[0], state).row
    if not (script := script_of(row.job, state).data):
        return None
    numbers = compress_numbers(sorted({n for run in runs for n in run.job.task_numbers}))
    changes = advised_changes(_findings(runs, state), script)
    options, command = words_to_resubmit(row.job, script, numbers, changes)
    again = Resubmission(row.job, " ".join(options), command, doubt_about(row.job, script))
    if masked(again.line) != again.line:
        return again._replace(doubt=f"a part of it is {MASK}")
    return again


def again_lines(
    again: Resubmission, runs: Sequence[JobRow], state: ClusterState, width: int
) -> list[Cell]:
    by_kind = {each.kind: each for each in _findings(runs, state) if each.severity != "info"}
    shown = list(by_kind.values())[: 2 if len(runs) == 1 else 4]
    lines = verdict_lines([each._replace(evidence=()) for each in shown], width)
    folder = f"cd {shlex.quote(again.job.workdir)} && " if again.job.workdir else ""
    lines += (), *shell_lines(masked(folder + again.line), width), ()
    notes = [
        f"Only its {len(runs):,} failed tasks run again." if len(runs) > 1 else "",
        "The script is today's file, and the environment is this shell's.",
    ]
    lines += (line for note in filter(None, notes) for line in wrap(cell(note), width))
    if again.doubt:
        refusal = (
            f"! gpuview does not submit this, since {again.doubt}. Check it, and run it yourself."
        )
        return [*lines, *wrap(cell(refusal, "warn"), width)]
    keys = re.split(r"\b([ye])\b", "y submits it, and e edits its options.")
    return [*lines, tuple((part, "accent" if at % 2 else "") for at, part in enumerate(keys))]
