"""How a job was submitted, and how to submit it again."""

from collections.abc import Sequence

from gpuview.model.hostlist import compress_numbers
from gpuview.model.job import Job
from gpuview.model.secrets import MASK, masked
from gpuview.schedulers.slurm.submit_line import line_to_resubmit
from gpuview.text.cells import Cell, cell, wrap
from gpuview.text.page import facts, heading, shell_lines
from gpuview.views.jobs.requests import script_of
from gpuview.views.view import RenderContext

CHECK_IT = "Check it first: Slurm keeps neither its quoting nor its environment."
NO_SCRIPT = (
    "Slurm shows a script only to its owner, and keeps it after the job's end only where "
    "AccountingStoreFlags has job_script."
)


def _task_numbers(tasks: Sequence[Job]) -> str:
    return compress_numbers(sorted({number for task in tasks for number in task.task_numbers}))


def script_lines(job: Job, to_rerun: Sequence[Job], context: RenderContext) -> list[Cell]:
    width = context.width
    snapshot = script_of(job, context.state)
    if not (script := snapshot.data):
        told = cell(f"! {snapshot.error}", "warn") if snapshot.error else cell("Reading…", "dim")
        return wrap(told, width)
    lines: list[Cell] = []
    if to_rerun:
        again = line_to_resubmit(job, script, _task_numbers(to_rerun))
        lines += [*heading("To submit it again", width), *shell_lines(masked(again), width)]
        put_back = f" Put back what {MASK} stands for." if masked(again) != again else ""
        lines += wrap(cell(CHECK_IT + put_back, "dim"), width)
    submit_line = script.submit_line if job.user == context.state.me else None
    known = (
        ("Submit line", submit_line and masked(submit_line)),
        ("Folder", job.workdir),
        ("Comment", script.comment and masked(script.comment)),
    )
    lines += [
        *heading("Submitted", width),
        *facts(known, width, across=1),
        *heading("Script", width),
    ]
    for text in script.lines or [NO_SCRIPT]:
        is_dim = not script.lines or (text.startswith("#") and not text.startswith("#SBATCH"))
        lines += wrap(cell(masked(text), "dim" if is_dim else ""), width)
    return lines[1:]
