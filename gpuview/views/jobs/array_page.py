"""What is said of a folded array."""

from gpuview.model.job import JobRow, id_order
from gpuview.model.text import plural
from gpuview.tables.layout import render
from gpuview.tables.table import Table
from gpuview.text.cells import Cell, cell, wrap
from gpuview.views.jobs.states import job_trouble, states_in_words
from gpuview.views.view import RenderContext


def array_in_words(row: JobRow) -> Cell:
    return cell(f"Array of {plural(row.job.tasks, 'task')}: ") + states_in_words(row.members)


def array_lines(table: Table[JobRow], row: JobRow, context: RenderContext) -> list[Cell]:
    """As many of its tasks as fit, those in trouble first."""
    tasks = sorted(row.members, key=lambda task: (not job_trouble(task), id_order(task.job.id)))
    table = table.with_priorities({"name": None, "user": None})
    drawn = render(table, tasks[: context.height], context.width)
    return [*wrap(array_in_words(row), context.width), (), *drawn]
