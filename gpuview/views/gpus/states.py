"""Draws a GPU's state, and the counts of the GPUs that are in trouble."""

from collections import Counter
from collections.abc import Sequence

from gpuview.analysis.gpus.held_gpu import HeldGpu
from gpuview.text.cells import UNKNOWN, Cell, cell, join
from gpuview.views.findings import count_badge

_STATE_TONES = {
    "free": "good",
    "idle": "warn-badge",
    "down": "bad",
    "faulty": "bad-badge",
    "lost": "bad-badge",
}


def state_cell(state: str | None) -> Cell:
    return cell(state, _STATE_TONES.get(state, "dim")) if state else UNKNOWN


def trouble_in_words(gpus: Sequence[HeldGpu]) -> Cell:
    """Draws the counts of sick, hung, idle and down GPUs.

    They go in a heading, since the rows themselves may be scrolled out of sight.
    """
    states = Counter(gpu.state for gpu in gpus)
    in_trouble = [gpu for gpu in gpus if gpu.findings]
    counts = (
        count_badge(sum(gpu.is_sick for gpu in in_trouble), "sick", "bad"),
        count_badge(sum(gpu.is_hung for gpu in in_trouble), "hung", "bad"),
        count_badge(states["idle"], "idle", "warn"),
        cell(f"{states['down']:,} down" if states["down"] else "", "bad"),
    )
    return gpu_counts(counts)


def gpu_counts(counts: Sequence[Cell]) -> Cell:
    """Joins counts of GPUs and names their unit, since other views count jobs in the same words."""
    told = join(counts, " ")
    return cell("GPUs: ", "dim") + told if told else ()
