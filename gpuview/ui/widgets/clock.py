"""The right end of the first line: the demo's badge, the host and the time."""

from datetime import datetime

from gpuview.analysis.state import ClusterState
from gpuview.text.cells import cell, join, width_of
from gpuview.ui.widgets.canvas import Canvas


class Clock(Canvas):
    def update(self, state: ClusterState, room: int) -> None:
        """Shows the longest form that fits. The badge always stays."""
        badge = cell(" DEMO ", "label") if state.demo else ()
        now = datetime.fromtimestamp(state.now)
        seconds = cell(f"{now:%H:%M:%S}", "dim")
        minutes = cell(f"{now:%H:%M}", "dim")
        forms = (
            join([badge, cell(state.hostname, "bold"), seconds], " "),
            join([badge, seconds], " "),
            join([badge, minutes], " "),
        )
        padded = (form + cell(" ") for form in forms)
        line = next((form for form in padded if width_of(form) < room), badge)
        self.styles.width = width_of(line)
        self.paint([line])
