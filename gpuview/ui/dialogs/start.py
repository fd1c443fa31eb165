"""For a machine with nothing to show: what was looked for, and the way to the demo."""

from typing import ClassVar

from textual.binding import Binding, BindingType

from gpuview.model.world import World
from gpuview.text.cells import Cell, cell
from gpuview.ui.dialogs.page import PageScreen
from gpuview.ui.text import centred, labelled

LOOKED_FOR = {"nvml": "GPUs", "slurm": "Slurm", "sge": "Grid Engine", "prometheus": "Telemetry"}


class Start(PageScreen):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "app.open_demo", "demo", tooltip="open the demo"),
        Binding("escape", "back", "go on without", tooltip="see this machine's processes"),
    ]

    def __init__(self) -> None:
        super().__init__("Welcome")

    def lines(self, world: World, width: int, height: int) -> list[Cell]:
        room = min(width - 4, 74)
        lines = [cell("This machine has no GPU, no scheduler and no telemetry.", "bold"), ()]
        for name, label in LOOKED_FOR.items():
            snapshot = world.snapshot(name)
            lines += labelled(cell(label, "head"), cell(snapshot.error or "found"), 13, room)
            lines += [*labelled((), cell(snapshot.fix or "", "dim"), 13, room), ()]
        lines.append(
            cell(" Enter ", "active") + cell(" opens a demo: a simulated cluster of 60 nodes.")
        )
        return centred(lines, width, height)
