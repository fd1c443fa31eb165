"""Why a run ended."""

from collections.abc import Hashable, Sequence

from gpuview.analysis.log_paths import job_logs
from gpuview.analysis.post_mortem import Clue, ending, likely_cause, next_time
from gpuview.model.history import RunFacts, RunQuery, Step
from gpuview.model.job import FAILED_STATES, Job
from gpuview.model.log import LogQuery, without_colours
from gpuview.model.units import KIB, format_duration, format_size
from gpuview.model.world import World
from gpuview.tables import column_types
from gpuview.tables.history import HISTORY
from gpuview.text.cells import Cell, cell, fit, join, wrap
from gpuview.ui.text import Fact, column_facts, facts, heading
from gpuview.ui.views.view import Scene

TAIL_BYTES, TAIL_LINES, STEPS_SHOWN = 64 * KIB, 7, 20


def _request(run: Job) -> RunQuery:
    return RunQuery(run.raw_id, run.submit, run.start, run.end)


def _log(run: Job) -> LogQuery:
    """Errors are in stderr, where that is a file of its own."""
    return list(job_logs(run).values())[-1]._replace(window_bytes=TAIL_BYTES)


def post_mortem_needs(run: Job, world: World) -> dict[str, Hashable]:
    if run.start is None:
        return {}
    needs: dict[str, Hashable] = {"log": _log(best_record(run, world))}
    if run.scheduler == "slurm":
        needs["slurm_run"] = _request(run)
    if run.gpus and run.gpu_util_pct is None:
        needs["prometheus_run"] = _request(run)
    return needs


def best_record(run: Job, world: World) -> Job:
    """Once a run was opened, more may be known of it than the history's row tells."""
    return _with_steps(run, world).run


def _with_steps(run: Job, world: World) -> RunFacts:
    steps: tuple[Step, ...] = ()
    if world.slurm_run.data and world.slurm_run.request == _request(run):
        full, steps = world.slurm_run.data.run, world.slurm_run.data.steps
        run = full._replace(gpus=run.gpus, gpus_by_type=run.gpus_by_type, counted=run.counted)
    if run.gpu_util_pct is None and world.prometheus_run.request == _request(run):
        run = run._replace(gpu_util_pct=world.prometheus_run.data)
    return RunFacts(run, steps)


def post_mortem(row: Job, scene: Scene) -> list[Cell]:
    world, width = scene.world, scene.width
    known = _with_steps(row, world)
    run = known.run
    log = world.log if world.log.request == _log(run) else None
    text = log.data.lines if log and log.data else ()
    clue = likely_cause(text) if run.state != "COMPLETED" else None

    lines = wrap(
        cell(ending(run, known.steps), "bad bold" if run.state in FAILED_STATES else "bold"), width
    )
    if clue:
        lines += wrap(cell("Likely cause, by its log: ") + cell(clue.cause, "warn bold"), width)
    for advice in filter(None, (clue and clue.advice, *next_time(run))):
        lines += wrap(cell("→ ", "accent") + cell(f"{advice}"), width)
    if run.start is not None:
        guess = " (a guess: its path was not recorded)" * (run.stdout is None)
        path = (log and log.data and log.data.found_at) or _log(run).path
        lines += [*heading("Log", width), *wrap(cell(path + guess, "dim"), width)]
        if log and log.error:
            lines += wrap(join([cell(log.error, "warn"), cell(log.fix or "", "dim")]), width)
        else:
            lines += _tail(text, clue, width)
    unsaid = "id", "state", "scheduler", "ended_by", "gpus" if run.gpus_by_type else "gpus_by_type"
    if run.state == "OUT_OF_MEMORY":  # its samples missed the peak, and its script gave no code
        run = run._replace(mem_peak_bytes=None, exit_code=run.exit_code or None)
    lines += [*heading("Run", width), *facts(column_facts(HISTORY, run, *unsaid), width)]
    if known.steps:
        lines += [*heading("Steps", width), *facts(_steps(known.steps), width, across=1)]
    for source in (world.slurm_run, world.prometheus_run):
        if source.status == "failed" and source.request == _request(row):
            lines += wrap(cell(f"! {source.error}", "warn"), width)
    return lines


def _tail(text: Sequence[str], clue: Clue | None, width: int) -> list[Cell]:
    """The last lines, and the one to blame even if it came earlier."""
    shown = list(range(len(text)))[-TAIL_LINES:]
    lines: list[Cell] = []
    if clue and clue.line not in shown:
        lines += [
            *wrap(cell(without_colours(text[clue.line]), "warn"), width)[:3],
            cell("…", "dim"),
        ]
    for at in shown:
        line = cell(without_colours(text[at]), "warn" if clue and at == clue.line else "")
        telling = at == shown[-1] or (clue and at == clue.line)
        lines += wrap(line, width)[:3] if telling else [fit(line, width)]
    return lines


def _steps(steps: Sequence[Step]) -> list[Fact]:
    def said(step: Step) -> str:
        parts = (
            step.name,
            column_types.STATE.format(step.state),
            step.exit_code and f"exit {step.exit_code}",
            step.signal and f"signal {step.signal}",
            step.elapsed_s is not None and format_duration(step.elapsed_s),
            step.mem_peak_bytes and f"peak {format_size(step.mem_peak_bytes)}",
        )
        return " · ".join(map(str, filter(None, parts)))

    earlier: list[Fact] = [("…", f"{len(steps) - STEPS_SHOWN} earlier steps")] * (
        len(steps) > STEPS_SHOWN
    )
    return earlier + [(step.id, said(step)) for step in steps[-STEPS_SHOWN:]]
