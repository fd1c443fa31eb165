"""Help, generated from the bindings and the columns themselves."""

from collections.abc import Sequence
from typing import Any, ClassVar

from textual.binding import ActiveBinding, Binding, BindingType
from textual.screen import Screen

from gpuview.analysis.state import ClusterState
from gpuview.tables.filter_parser import LANGUAGE
from gpuview.tables.table import Table
from gpuview.text.cells import DASH, Cell, cell
from gpuview.text.page import heading, labelled
from gpuview.ui.screens.page import PageScreen
from gpuview.ui.widgets.table import MARKED, MINE
from gpuview.views.view import RenderContext

LABEL_WIDTH = 20
SYMBOLS = (
    (cell(DASH, "dim"), "unknown or none; never zero"),
    (cell(*MINE), "yours"),
    (cell(*MARKED), "marked"),
)


def _place(active: ActiveBinding) -> tuple[bool, int]:
    """From the tabs inward to the rows, and last the keys of the whole app."""
    of_the_app = active.node is active.node.app or active.binding.action.startswith("app.")
    return of_the_app, len(active.node.ancestors)


class HelpScreen(PageScreen):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("question_mark", "back", "back", show=False)]

    def __init__(
        self,
        state: ClusterState,
        about: Screen[Any],
        table: Table[Any] | None,
        legend: Sequence[tuple[Cell, str]],
    ) -> None:
        super().__init__(state, "Help")
        self._table, self._legend = table, legend
        self._keys: dict[str, list[str]] = {}
        for active in sorted(about.active_bindings.values(), key=_place):
            binding = active.binding
            if not binding.system and not binding.key.startswith(("ctrl+c", "ctrl+q", "super")):
                meaning = binding.tooltip or binding.description
                self._keys.setdefault(meaning, []).append(about.app.get_key_display(binding))

    def lines(self, context: RenderContext) -> list[Cell]:
        width = context.width
        sections = {
            "Keys": [
                (cell(" ".join(keys), "accent"), meaning) for meaning, keys in self._keys.items()
            ],
            "Filter": [(cell(example, "accent"), meaning) for example, meaning in LANGUAGE],
        }
        if table := self._table:
            shown = (c for c in table.columns if c.priority is not None and c.heading)
            sections["Columns"] = [(cell(column.heading, "head"), column.help) for column in shown]
            sections["Symbols"] = [*SYMBOLS, *self._legend]
        lines: list[Cell] = []
        for title, entries in sections.items():
            lines += heading(title, width)
            for label, meaning in entries:
                lines += labelled(label, cell(meaning), LABEL_WIDTH, width)
            if title == "Filter" and table:
                lines += labelled(
                    cell("fields here", "dim"),
                    cell(" ".join(sorted(table.fields)), "dim"),
                    LABEL_WIDTH,
                    width,
                )
        return lines[1:]
