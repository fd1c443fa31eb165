"""Saves the rows that are shown, as CSV or JSON."""

from datetime import datetime
from typing import TYPE_CHECKING

from gpuview.model.text import clean, plural
from gpuview.tables.export import as_csv, as_json
from gpuview.tables.table import Selection
from gpuview.text.cells import cell
from gpuview.ui.dialogs.confirm import Confirm
from gpuview.ui.dialogs.picker import Picker

if TYPE_CHECKING:
    from gpuview.ui.app import Gpuview


def _file_name(typed: str) -> str:
    if not typed.lower().endswith((".csv", ".json")):
        raise ValueError("The name must end in .csv or .json.")
    return typed


async def export(app: "Gpuview", name: str, selection: Selection) -> None:
    world, table, rows = app.world, selection.table, selection.rows
    partial = any(world.snapshot(source).progress is not None for source in table.needs)

    def write(path: str, overwrite: bool) -> None:
        text = (as_json if path.lower().endswith(".json") else as_csv)(table, rows, world)
        try:
            said = f"{plural(len(rows), 'row')} in {app.save(path, text, overwrite)}"
            app.notify(
                clean(said),
                title="Exported, but incomplete" if partial else "Exported",
                markup=False,
            )
        except FileExistsError:
            app.call_later(ask_to_overwrite, path)
        except OSError as error:
            said = clean(f"{path}: {error.strerror}")
            app.notify(said, title="Not exported", severity="error", markup=False)

    def start(path: str | None, overwrite: bool = False) -> None:
        if path:  # in a thread, as a file system may hang
            app.run_worker(lambda: write(path, overwrite), "export", thread=True)

    def ask_to_overwrite(path: str) -> None:
        question = Confirm("Overwrite this file?", [cell(path)])
        app.push_screen(question, lambda yes: start(path, overwrite=True) if yes else None)

    stem = f"gpuview-{name}-{datetime.fromtimestamp(world.now):%Y%m%d-%H%M}"
    choices = {f"{stem}.csv": "for a spreadsheet", f"{stem}.json": "for a script"}
    title = f"Export {plural(len(rows), 'row')}"
    await app.push_screen(Picker(title, choices, _file_name, "choose, or type a file name"), start)
