"""Saves the rows that are shown, as CSV or JSON."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import Any

from textual.app import App
from textual.widget import Widget

from gpuview.analysis.state import ClusterState
from gpuview.model.backend import Outcome
from gpuview.model.text import clean, plural
from gpuview.tables.export import as_csv, as_json
from gpuview.tables.table import Table
from gpuview.text.cells import cell
from gpuview.ui.dialogs.confirm import Confirm
from gpuview.ui.dialogs.picker import pick
from gpuview.ui.messages import ExportChosen
from gpuview.views.needs import ViewSources


def choose_export(
    sender: Widget,
    name: str,
    table: Table[Any],
    rows: Sequence[Any],
    state: ClusterState,
    sources: ViewSources,
) -> None:
    """Asks for a file name. If the user chooses one, `sender` posts ExportChosen."""

    def chosen(path: str) -> None:
        if path.lower().endswith(".json"):
            render = partial(as_json, table, rows, sources.listed, state.now, state.demo)
        else:
            render = partial(as_csv, table, rows, state.demo)
        is_complete = all(snapshot.progress is None for snapshot in sources.required.values())
        sender.post_message(ExportChosen(path, render, len(rows), is_complete))

    stem = f"gpuview-{name}-{datetime.fromtimestamp(state.now):%Y%m%d-%H%M}"
    choices = {f"{stem}.csv": "for a spreadsheet", f"{stem}.json": "for a script"}
    title = f"Export {plural(len(rows), 'row')}"
    pick(sender.app, title, choices, chosen, _file_name, "choose, or type a file name")


def _file_name(typed: str) -> str:
    if not typed.lower().endswith((".csv", ".json")):
        raise ValueError("The name must end in .csv or .json.")
    return typed


def _exists(export: ExportChosen) -> Outcome:
    return Outcome(False, clean(f"{export.path} exists already"))


def write_export(save: Callable[[str, str, bool], str], export: ExportChosen) -> list[Outcome]:
    """Renders and saves the export. It blocks, so it must run in a worker thread."""
    try:
        full_path = save(export.path, export.render(), export.overwrite)
    except FileExistsError:
        return [_exists(export)]
    except OSError as error:
        return [Outcome(False, clean(f"{export.path}: {error.strerror}"))]
    return [Outcome(True, clean(f"{plural(export.row_count, 'row')} in {full_path}"))]


def show_export(app: App[Any], export: ExportChosen, outcomes: Sequence[Outcome]) -> None:
    def overwrite(yes: bool | None) -> None:
        if yes:
            app.post_message(replace(export, overwrite=True))

    (outcome,) = outcomes
    if outcome == _exists(export):
        app.push_screen(Confirm("Overwrite this file?", [cell(export.path)]), overwrite)
    elif outcome.done:
        title = "Exported" if export.is_complete else "Exported, but incomplete"
        app.notify(outcome.message, title=title, markup=False)
    else:
        app.notify(outcome.message, title="Not exported", severity="error", markup=False)
