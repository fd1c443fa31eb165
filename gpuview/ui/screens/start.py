"""The welcome screen of a machine with no sources: it lists what was tried and offers the demo."""

from typing import ClassVar

from textual.binding import Binding, BindingType

from gpuview.analysis.state import ClusterState
from gpuview.model import roles
from gpuview.model.snapshot import Snapshot, worst
from gpuview.schedulers.dialects import DIALECTS
from gpuview.text.cells import Cell, cell
from gpuview.text.page import centred, labelled
from gpuview.ui.screens.page import PageScreen
from gpuview.views.view import RenderContext

LABEL_WIDTH = 13


class StartScreen(PageScreen):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "app.open_demo", "demo", tooltip="open the demo"),
        Binding("escape", "back", "go on without", tooltip="see this machine's processes"),
    ]

    def __init__(self, state: ClusterState) -> None:
        super().__init__(state, "Welcome")

    def lines(self, context: RenderContext) -> list[Cell]:
        snapshots = context.state.snapshots
        room = min(context.width - 4, 74)
        looked_for: dict[str, Snapshot[object]] = {"GPUs": snapshots.first(roles.LOCAL_GPUS)}
        for name, dialect in DIALECTS.items():
            looked_for[dialect.title] = worst(snapshots.of(roles.QUEUE, scheduler=name).values())
        looked_for["Telemetry"] = snapshots.first(roles.READINGS)
        lines = [cell("This machine has no GPU, no scheduler and no telemetry.", "bold"), ()]
        for label, snapshot in looked_for.items():
            lines += labelled(
                cell(label, "head"), cell(snapshot.error or "found"), LABEL_WIDTH, room
            )
            lines += [*labelled((), cell(snapshot.fix or "", "dim"), LABEL_WIDTH, room), ()]
        lines.append(
            cell(" Enter ", "active") + cell(" opens a demo: a simulated cluster of 60 nodes.")
        )
        return centred(lines, context.width, context.height)
