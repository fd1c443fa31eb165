"""Draws where a job's time goes: the shares of its activities, and its hot places."""

from collections.abc import Sequence

from gpuview.analysis.where.ranks import Rank
from gpuview.analysis.where.slow import hot_spots, time_pct
from gpuview.model.stacks import ProcessLook
from gpuview.model.text import plural
from gpuview.text.cells import Cell, cell, fit, wrap
from gpuview.text.charts import percent_gauge
from gpuview.text.page import heading
from gpuview.views.stack_tree import WIDEST, frame_line

PLACES_SHOWN = 4
LEAST_PCT = 1
LABEL_WIDTH = len("communication ")
BAR_WIDTH = 44
CAVEAT = "A GPU works in the background, so its time shows on the line where the host waits for it."
IN_BACKWARD = "Compute includes all of backward. How much of that is an all-reduce is not known."


def profile_lines(ranks: Sequence[Rank], width: int) -> list[Cell]:
    processes = [rank.process for rank in ranks]
    if not (shares := time_pct(processes)):
        return []
    width = min(width, WIDEST)
    lines: list[Cell] = [()]
    for activity, pct in shares.items():
        bar = percent_gauge(pct, min(BAR_WIDTH, width - LABEL_WIDTH), _tone(activity))
        lines += [fit(cell(activity), LABEL_WIDTH) + bar] * (pct >= LEAST_PCT)
    workers = [worker for rank in ranks for worker in rank.workers if worker.spots]
    lines += _hot_places(plural(len(ranks), "rank"), processes, width)
    lines += _hot_places(plural(len(workers), "worker"), workers, width)
    if any(process.uses_gpu for process in processes):
        lines += (), *wrap(cell(CAVEAT, "dim"), width)
    if len(ranks) > 1 and any(x.call == "backward" for each in processes for x in each.spots):
        lines += (), *wrap(cell(IN_BACKWARD, "dim"), width)
    return lines


def _tone(activity: str) -> str:
    return "util" if activity == "compute" else "low"


def _hot_places(title: str, processes: Sequence[ProcessLook], width: int) -> list[Cell]:
    lines = [
        fit(cell(f"{pct:3.0f}%  ") + frame_line(spot.frame), width)
        for spot, pct in hot_spots(processes)[:PLACES_SHOWN]
        if spot.frame and pct >= LEAST_PCT
    ]
    return [*heading(f"Hot places in {title}", width), *lines] if lines else []
