"""The help screen, generated from the key bindings and the columns themselves."""

from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

from textual.binding import Binding, BindingType
from textual.screen import Screen

from gpuview.analysis.state import ClusterState
from gpuview.tables.filter_parser import LANGUAGE
from gpuview.tables.table import Table
from gpuview.text import heat
from gpuview.text.cells import DASH, Cell, cell, width_of
from gpuview.text.charts import sparkline, stacked
from gpuview.text.graphs import NO_READING
from gpuview.text.page import heading, in_columns, labelled
from gpuview.ui.screens.page import PageScreen
from gpuview.ui.widgets.table import MARKED, MINE
from gpuview.views.findings import SIGNS
from gpuview.views.questions import QUESTIONS
from gpuview.views.view import RenderContext

Entry = tuple[Cell, str]

COLUMN_WIDTH = 38
# The actions that serve each task. Actions not listed, such as Textual's own, are hidden.
TASKS = {
    "Get around": "open_tab next_tab next_view step page jump shift move_time back open_demo",
    "Look closer": (
        "open open_job to_trouble open_where toggle_time open_curves compare open_log watch_job "
        "open_script toggle_page other_stream"
    ),
    "Find": "edit_filter pick_user only_mine filter_job clear_filter search find",
    "Arrange": (
        "sort reverse group pick_window pick_plan pick_metric toggle_axis toggle_scale all_users"
    ),
    "Act": "mark act run_again submit edit open_shell copy export",
    "gpuview": "refresh_now pause help command_palette suspend_process quit",
}
SYMBOLS: tuple[Entry, ...] = (
    (cell(*SIGNS["bad"]), "sick, down or failed"),
    (cell(*SIGNS["warn"]), "idle, or needs a look"),
    (cell(*MINE), "yours"),
    (cell(*MARKED), "marked"),
    (cell(DASH, "dim"), "unknown or none; never zero"),
    (cell("4821") + cell("?", "dim"), "inferred, not seen"),
    (cell("~", "dim") + cell("40%"), "only partly measured"),
    (cell("…", "dim"), "cut to fit"),
    (cell("+3", "dim"), "three more that do not fit"),
    (cell("▸ ▾", "accent"), "an array, folded or not"),
    (cell("▲ ▼", "accent"), "the column that is sorted by"),
    (stacked([(60, "━", "util")], 100, 5), "a share of the whole"),
    (sparkline([0, 25, 50, 75, 100]), "readings, the newest last"),
    (cell(*NO_READING), "no reading at that time"),
    ((heat.UNUSED, *heat.BANDS), "a held GPU: unused, busier"),
    (cell(*heat.HUNG), "a GPU that spins in a hang"),
    (cell("→", "accent"), "what to do next"),
)


def _keys_by_task(screen: Screen[Any]) -> Iterator[tuple[str, list[Entry]]]:
    by_action: dict[str, list[Binding]] = {}
    for active in screen.active_bindings.values():
        if not active.binding.system and active.binding.key != "ctrl+c":
            name = active.binding.action.removeprefix("app.").partition("(")[0]
            by_action.setdefault(name, []).append(active.binding)
    for task, actions in TASKS.items():
        keys: dict[str, list[str]] = {}
        for binding in (each for name in actions.split() for each in by_action.get(name, ())):
            meaning = binding.tooltip or binding.description
            shown = screen.app.get_key_display(binding)
            keys.setdefault(meaning[0].lower() + meaning[1:], []).append(shown)
        if keys:
            yield (
                task,
                [(cell(" ".join(each), "accent"), meaning) for meaning, each in keys.items()],
            )


def _section(title: str, entries: Sequence[Entry], width: int) -> list[Cell]:
    label_width = max(width_of(label) for label, _ in entries) + 2
    lines = (labelled(label, cell(meaning), label_width, width) for label, meaning in entries)
    return [*heading(title, width), *(line for each in lines for line in each)]


class HelpScreen(PageScreen):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("question_mark", "back", "back", show=False)]

    def __init__(
        self,
        state: ClusterState,
        about: Screen[Any],
        table: Table[Any] | None,
        legend: Sequence[Entry],
    ) -> None:
        super().__init__(state, "Help")
        self._short = [*_keys_by_task(about), ("Symbols", list(SYMBOLS))]
        self._short += [("Symbols of this view", list(legend))] if legend else []
        self._long: list[tuple[str, list[Entry]]] = []
        self._questions: list[tuple[str, list[Entry]]] = []
        if table:
            routes = [(cell(each.route, "accent"), each.text) for each in QUESTIONS]
            self._questions = [
                ("Questions: press ctrl+p, or go by tab number, view (v) and key", routes)
            ]
            examples = [(cell(example, "accent"), meaning) for example, meaning in LANGUAGE]
            fields = cell("fields here", "dim"), " ".join(sorted(table.fields))
            shown = (c for c in table.columns if c.priority is not None and c.heading)
            columns = [(cell(column.heading, "head"), column.help) for column in shown]
            self._long = [("Filter", [*examples, fields]), ("Columns", columns)]

    def lines(self, context: RenderContext) -> list[Cell]:
        def laid_out(sections: Sequence[tuple[str, list[Entry]]], least_width: int) -> list[Cell]:
            across = max(1, min(len(sections), context.width // least_width))
            width = (context.width + 2) // across - 2
            return in_columns([_section(*each, width) for each in sections], across, width)

        lines = laid_out(self._questions, 2 * COLUMN_WIDTH) + laid_out(self._short, COLUMN_WIDTH)
        return [*lines, *laid_out(self._long, 2 * COLUMN_WIDTH)][1:]
