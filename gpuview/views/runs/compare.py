"""`gpuview compare`: only what differs between some runs."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gpuview.analysis.state import ClusterState
from gpuview.analysis.sweeps import arguments_of, differing
from gpuview.model.curves import SPEED, named
from gpuview.model.hostlist import compress
from gpuview.model.job import JobRow
from gpuview.model.secrets import masked
from gpuview.model.units import format_duration, format_percent, format_size
from gpuview.tables import column_types
from gpuview.tables.column import ALWAYS, Column
from gpuview.tables.table import Table
from gpuview.text.cells import UNKNOWN, Cell, cell, fit, width_of, wrap
from gpuview.text.page import in_rows
from gpuview.views.curves import figure
from gpuview.views.jobs.page import for_drawing
from gpuview.views.jobs.requests import script_of, script_request
from gpuview.views.jobs.why import namesakes
from gpuview.views.needs import Needs
from gpuview.views.runs.named_runs import named_runs, needs_of_named_runs, not_found
from gpuview.views.view import Printed, RenderContext, Scope, View

MOST_COMPARED = 8
MOST_SCRIPT_LINES = 12
MOST_METRICS = 8
NARROWEST_VALUE = 8
# Such a directive is told as what the job was given.
_A_RESOURCE = re.compile(
    r"#SBATCH +(-[JpAqtc]|--(job-name|partition|account|qos|time|mem|gres|gpus|cpus-per-task)[= ])"
    r"(?!.* -)"
)


class Difference(NamedTuple):
    field: str
    values: tuple[str | None, ...]


DIFFERENCES = Table(
    "difference",
    (
        Column[Difference]("field", "Field", "What differs", lambda x: x.field, priority=ALWAYS),
        Column[Difference](
            "values",
            "Values",
            "Its value in each run, in the order in which they were named",
            lambda x: x.values,
            column_types.TEXTS._replace(
                format=lambda values: "; ".join(each or "-" for each in values),
                order=str,
                export_flat=lambda values: [each or "" for each in values],
            ),
            ALWAYS,
            filter_value=lambda x: tuple(filter(None, x.values)),
        ),
    ),
    key=lambda difference: difference.field,
)


def _compared(state: ClusterState, scope: Scope) -> list[JobRow]:
    return named_runs(state, scope)[:MOST_COMPARED]


def _facts(run: JobRow) -> dict[str, str | None]:
    job, usage = run.job, run.job.usage
    speed = named(run.curves, SPEED)
    facts = {
        "name": job.name,
        "folder": job.workdir,
        "partition": job.partition,
        "account": job.account,
        "qos": job.qos,
        "gpus": column_types.SHARE.format(job.gpu_amount) if job.gpu_amount is not None else None,
        "gpu type": "+".join(job.gpu_amounts) or None,
        "cpus": job.cpus and str(job.cpus),
        "memory": job.mem_bytes and format_size(job.mem_bytes),
        "time limit": job.limit_s and format_duration(job.limit_s),
        "nodes": compress(job.nodes),
        "state": column_types.STATE.format(job.state),
        "verdict": ", ".join(each.brief for each in run.findings),
        "time": job.elapsed_s and format_duration(job.elapsed_s),
        "steps a second": speed
        and figure(sorted(x or 0 for x in speed.values)[len(speed.values) // 2]),
        "gpu util": None if usage.gpu_util_pct is None else format_percent(usage.gpu_util_pct),
        "peak memory": usage.mem_peak_bytes and format_size(usage.mem_peak_bytes),
        "peak gpu memory": usage.gpu_mem_bytes and format_size(usage.gpu_mem_bytes),
    }
    return {name: str(value) if value else None for name, value in facts.items()}


def _in_scripts(runs: Sequence[JobRow], state: ClusterState) -> Iterator[Difference]:
    """Yields the lines that not all scripts have. Only a script that Slurm has kept counts."""
    scripts = [script_of(run.job, state).data if run.job.user == state.me else None for run in runs]
    texts = [[masked(x.strip()) for x in script.lines] if script else [] for script in scripts]
    if not all(texts):
        paths = tuple(
            script.command[0] if script and script.command else None for script in scripts
        )
        yield from [Difference("script", paths)] if len(set(paths)) > 1 and all(paths) else ()
        return
    shared = set(texts[0]).intersection(*texts)
    own = [[x for x in text if x not in shared and not _A_RESOURCE.match(x)] for text in texts]
    for at in range(min(MOST_SCRIPT_LINES, max(map(len, own)))):
        yield Difference("script", tuple(lines[at] if at < len(lines) else None for lines in own))


def differences(state: ClusterState, scope: Scope) -> list[Difference]:
    """Returns what the runs were given first, then what they ran on, and then how they did."""
    runs = _compared(state, scope)
    given = [dict(run.printed) | arguments_of(run) for run in runs]
    names = dict.fromkeys(curve.name for run in runs for curve in run.curves[:MOST_METRICS])
    settled = {name for each in given for name in each}
    metrics = [
        {x.name: figure(x.latest) for x in run.curves if x.name in names.keys() - settled - {SPEED}}
        for run in runs
    ]
    facts = list(map(_facts, runs))
    found = [Difference(name, tuple(each.get(name) for each in given)) for name in differing(given)]
    found += _in_scripts(runs, state) if runs else ()
    for by_name in (facts, metrics):
        for name in dict.fromkeys(name for each in by_name for name in each):
            values = tuple(each.get(name) for each in by_name)
            found += [Difference(name, values)] if len(set(values)) > 1 else ()
    return found


def comparison_lines(rows: Sequence[Difference], context: RenderContext) -> list[Cell]:
    runs, width = _compared(context.state, context.scope), for_drawing(context).width
    if len(runs) < 2:
        return wrap(cell("It takes two runs to compare."), width) if runs else []
    if not rows:
        return wrap(cell("Nothing differs that gpuview can see."), width)
    table = [[cell(""), *(cell(run.job.id, "accent") for run in runs)]]
    table += ([cell(x.field, "dim"), *(cell(v) if v else UNKNOWN for v in x.values)] for x in rows)
    label_width = min(width // 4, max(width_of(row[0]) for row in table))
    widest = max(width_of(each) for row in table for each in row[1:])
    value_width = max(NARROWEST_VALUE, min(widest, (width - label_width - 2) // len(runs) - 2))
    widths = [label_width, *[value_width] * len(runs)]
    lines = (line for row in table for line in in_rows(row, widths))
    return [fit(line, width) if width_of(line) > width else line for line in lines]


def _needs(state: ClusterState, scope: Scope) -> Needs:
    needs = needs_of_named_runs(state, scope, "page")
    mine = (run.job for run in _compared(state, scope) if run.job.user == state.me)
    return needs._replace(unlisted=[*needs.unlisted, *(script_request(job, state) for job in mine)])


def _remark(state: ClusterState, scope: Scope) -> str | None:
    runs = named_runs(state, scope)
    if len(runs) > MOST_COMPARED:
        return f"only the first {MOST_COMPARED} runs are compared"
    scripts = (script_of(run.job, state).data for run in runs if run.job.user == state.me)
    if sum(bool(script and script.lines) for script in scripts) < len(runs):
        return "the scripts' lines were not compared, since the scheduler does not show them all"
    return None


COMPARE_VIEW = View(
    name="compare",
    table=DIFFERENCES,
    rows=differences,
    needs=_needs,
    printed=Printed(table=comparison_lines, missing=not_found, remarks=[namesakes, _remark]),
)
