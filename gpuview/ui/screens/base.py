"""What all full screens share: the state, the clock, the status bar and the common keys."""

from collections.abc import Sequence
from typing import ClassVar, Literal

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.reactive import var
from textual.screen import Screen

from gpuview.analysis.state import ClusterState
from gpuview.model.job import Job, JobRow
from gpuview.model.settings import Settings
from gpuview.model.snapshots import Snapshots
from gpuview.model.source import Request
from gpuview.text.cells import Cell, cell, join
from gpuview.ui.messages import RequestsChanged
from gpuview.ui.widgets.clock import Clock
from gpuview.ui.widgets.status_bar import StatusBar
from gpuview.views.jobs.watch import look_query

Polling = Literal["starting", "normal", "paused", "slowed"]

# A reactive needs a default. No screen or widget ever draws this one.
NO_STATE = ClusterState(me="", hostname="", settings=Settings(), now=0, snapshots=Snapshots())

_BADGES = {"paused": " PAUSED ", "slowed": " polling slowed "}


class FullScreen(Screen[None]):
    """A screen that fills the terminal.

    The app sets its reactives, and polls the sources that `requests` names.
    """

    ALLOW_SELECT = False
    BLANK = True
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("i", "app.open_job", "job", tooltip="the job's page: what is wrong with it"),
        Binding("l", "app.open_log", "log", tooltip="the job's log"),
        Binding("w", "app.watch_job", "watch", tooltip="watch my job's GPUs live"),
        Binding("W", "app.open_where", "where", tooltip="where my job is stuck, or slow"),
        Binding("M", "app.open_curves", "curves", tooltip="the job's metrics, as curves"),
        Binding("R", "app.run_again", "again", tooltip="submit my failed job again"),
        Binding("b", "app.open_script", "the job's batch script", show=False),
        Binding("exclamation_mark", "app.open_shell", "a shell in my job", show=False),
        Binding("r", "app.refresh_now", "refresh now", show=False),
        Binding("p", "app.pause", "pause", show=False),
        Binding("question_mark", "app.help", "help"),
        Binding("q", "app.quit", "quit"),
    ]

    state: var[ClusterState] = var(NO_STATE, init=False)
    polling: var[Polling] = var[Polling]("starting", init=False)
    in_progress = var("", init=False)  # describes a running action or export

    def __init__(self, state: ClusterState) -> None:
        super().__init__()
        self.set_reactive(FullScreen.state, state)
        self._clock = Clock()
        self._status_bar = StatusBar()

    def compose(self) -> ComposeResult:
        yield self._clock
        yield from self.compose_body()
        yield self._status_bar

    def compose_body(self) -> ComposeResult:
        raise NotImplementedError

    def draw_body(self) -> None:
        """Redraws the body. A screen overrides this if its body does not watch the state itself."""

    def requests(self, state: ClusterState) -> Sequence[Request]:
        return ()

    def status(self) -> Cell:
        """Returns the text for the left of the status bar."""
        return ()

    @property
    def title_width(self) -> int:
        """Returns the width of the title. The clock may use the rest of the first line."""
        raise NotImplementedError

    @property
    def job(self) -> Job | None:
        """Returns the job that keys such as `l` and `w` act on."""
        return None

    @property
    def job_row(self) -> JobRow | None:
        """Returns the row of the current job, which may be a whole array."""
        return JobRow(self.job) if self.job else None

    @property
    def subject_of_a_look(self) -> Job | int | None:
        """Returns the job of mine, or else the pid, whose stacks `W` takes."""
        return self.job if self.job and look_query(self.job, self.state) else None

    @property
    def suspect_node(self) -> str | None:
        """Returns the node on which the current job is held up, if that is known."""
        row = self.state.jobs.find(self.job.key) if self.job else None
        return next((each.node for each in row.findings if each.node), None) if row else None

    @property
    def shows_curves(self) -> bool:
        return False

    @property
    def is_a_jobs_page(self) -> bool:
        return False

    def draw(self) -> None:
        if self.is_mounted and self.polling != "starting":
            self.draw_body()
            self._clock.update(self.state, self.app.size.width - self.title_width)
            badge = cell(_BADGES.get(self.polling, ""), "warn-badge")
            working = cell(f" {self.in_progress}… ", "active") if self.in_progress else ()
            self._status_bar.update(join([badge, working or self.status()], " "))

    def watch_state(self) -> None:
        self.draw()

    def watch_polling(self) -> None:
        self.draw()

    def watch_in_progress(self) -> None:
        self.draw()

    def on_mount(self) -> None:
        self.call_next(self.draw)

    def on_resize(self) -> None:
        self.call_after_refresh(self.draw)

    def on_screen_resume(self, event: events.ScreenResume) -> None:
        event.refresh_styles = False  # mounting and a change of theme both style every widget
        self.post_message(RequestsChanged())

    def action_back(self) -> None:
        if self.is_active:
            self.app.pop_screen()
