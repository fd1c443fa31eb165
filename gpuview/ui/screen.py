"""What the screens share: the app's world, the two bars, and a way to ask for sources."""

from collections.abc import Hashable
from typing import TYPE_CHECKING, ClassVar, Protocol, cast, runtime_checkable

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.dom import DOMNode
from textual.screen import Screen

from gpuview.model.world import World
from gpuview.text.cells import Cell, cell, join
from gpuview.ui.widgets.bars import StatusBar, TabBar

if TYPE_CHECKING:
    from gpuview.ui.app import Gpuview


def app_of(node: DOMNode) -> "Gpuview":
    return cast("Gpuview", node.app)


@runtime_checkable
class Typing(Protocol):
    """An input. Naming it so spares the start the import of Textual's."""

    def insert_text_at_cursor(self, text: str) -> None: ...


class FullScreen(Screen[None]):
    ALLOW_SELECT = False
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("r", "app.refresh_now", "refresh now", show=False),
        Binding("p", "app.pause", "pause", show=False),
        Binding("question_mark", "app.help", "help"),
        Binding("q", "app.quit", "quit"),
    ]

    def __init__(self) -> None:
        super().__init__()
        self.tab_bar, self.status_bar = TabBar(), StatusBar()

    def compose(self) -> ComposeResult:
        yield self.tab_bar
        yield from self.body()
        yield self.status_bar

    def body(self) -> ComposeResult:
        raise NotImplementedError

    def draw(self, world: World) -> None:
        raise NotImplementedError

    def requests(self, world: World) -> dict[str, Hashable]:
        """What this screen wants of the sources."""
        return {}

    def on_mount(self) -> None:
        self.watch(self.app, "world", self.redraw, init=False)

    def on_screen_resume(self) -> None:
        self.call_after_refresh(self.changed)

    def on_resize(self) -> None:
        self.call_after_refresh(self.redraw)

    def redraw(self) -> None:
        if self.is_current and self.is_mounted:
            self.draw(app_of(self).world)

    def changed(self) -> None:
        """What is shown has changed, and with it what is wanted of the sources."""
        app_of(self).poller.pump()
        self.redraw()

    def action_back(self) -> None:
        if self.is_active:
            self.app.pop_screen()

    def draw_status(self, sources: Cell = ()) -> None:
        poller = app_of(self).poller
        mode = "PAUSED" if poller.paused else "polling slowed" if poller.resting else ""
        self.status_bar.update(join([cell(f" {mode} " if mode else "", "badge"), sources], " "))
