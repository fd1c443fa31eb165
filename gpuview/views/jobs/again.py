"""Works out how a failed job is submitted again, with the change that its verdict advises."""

import re
import shlex
from collections.abc import Sequence
from typing import NamedTuple

from gpuview.analysis.state import ClusterState
from gpuview.analysis.verdicts.advice import advised_options
from gpuview.model.hostlist import compress_numbers
from gpuview.model.job import FAILED_STATES, Job, JobRow
from gpuview.model.secrets import MASK, masked
from gpuview.schedulers.slurm.sbatch import options_in_words
from gpuview.schedulers.slurm.submit_line import doubt_about, words_to_resubmit
from gpuview.text.cells import Cell, cell, wrap
from gpuview.text.page import shell_lines
from gpuview.views.findings import verdict_lines
from gpuview.views.jobs.examine import examined
from gpuview.views.jobs.requests import script_of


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


def resubmission(runs: Sequence[JobRow], state: ClusterState) -> Resubmission | None:
    """Returns how to submit a job, or some tasks of an array, again, once its script is read."""
    row = examined(runs[0], state).row
    if not (script := script_of(row.job, state).data):
        return None
    numbers = compress_numbers(sorted({n for run in runs for n in run.job.task_numbers}))
    advised = [word for finding in row.findings for word in advised_options(finding)]
    options, command = words_to_resubmit(row.job, script, numbers, options_in_words(advised)[0])
    again = Resubmission(row.job, " ".join(options), command, doubt_about(row.job, script))
    if masked(again.line) != again.line:
        return again._replace(doubt=f"a part of it is {MASK}")
    return again


def again_lines(
    again: Resubmission, runs: Sequence[JobRow], state: ClusterState, width: int
) -> list[Cell]:
    findings = [x for x in examined(runs[0], state).row.findings if x.severity != "info"]
    lines = verdict_lines([each._replace(evidence=()) for each in findings[:2]], width)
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
