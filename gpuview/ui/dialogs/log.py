"""A job's log: follows the end, and searches."""

import re
from collections.abc import Hashable
from typing import ClassVar

from rich.segment import Segment
from rich.style import Style
from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from gpuview.analysis.log_paths import job_logs
from gpuview.model.job import Job
from gpuview.model.log import LARGEST_WINDOW, LogText, without_colours
from gpuview.model.snapshot import Snapshot
from gpuview.model.text import clean
from gpuview.model.units import format_size
from gpuview.model.world import World
from gpuview.text.cells import Cell, cell, join, wrap
from gpuview.ui.screen import FullScreen
from gpuview.ui.text import centred
from gpuview.ui.theme import style
from gpuview.ui.widgets.canvas import Canvas, Viewport
from gpuview.ui.widgets.prompt import Prompt

SIDEWAYS = 20


class LogView(Viewport):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("right", f"shift({SIDEWAYS})", "scroll right", show=False),
        Binding("left", f"shift({-SIDEWAYS})", "scroll left", show=False),
    ]

    text: LogText | None = None
    following = True
    search = ""
    _left = 0
    _match: int | None = None

    @property
    def count(self) -> int:
        return len(self.text.lines) if self.text else 0

    @property
    def variant(self) -> object:
        return self.search, self._left, self.text is None

    def load(self, text: LogText) -> None:
        """Stay on the same lines, whether the window has moved on or has grown backwards."""
        if self.text and text is not self.text:
            shift = text.first_number - self.text.first_number
            if text.start_byte < self.text.start_byte:
                shift = self.count - len(text.lines)
            self.top -= shift
            self._match = None if self._match is None else self._match - shift
        self.text = text
        self.redraw()

    def redraw(self) -> None:
        if self.text:
            self.top = self.count if self.following else self.top
            super().redraw()

    def action_step(self, lines: int) -> None:
        self.following = lines > 0 and self.top + lines >= self.count - self.page_height
        self._match = None
        super().action_step(lines)

    def action_shift(self, cells: int) -> None:
        self._left = max(0, self._left + cells)
        self.refresh()

    def visible_lines(self) -> list[Cell]:
        self.top = max(0, min(self.top, self.count - self.page_height))
        return [self.line(at) for at in range(self.top, self.count)[: self.page_height]]

    def line(self, index: int) -> Cell:
        assert self.text
        return cell(self.text.lines[index], "cursor" if index == self._match else "")

    def segments(self, line: Cell, base: Style) -> list[Segment]:
        """The only escapes left in a log's lines are colours, and here they become styles."""
        if not self.text or not self.count:
            return super().segments(line, base)
        look = self.app.current_theme.dark, not self.app.no_color
        raw, tone = line[0] if line else ("", "")
        text = Text.from_ansi(raw, end="")
        if self.search:
            text.highlight_regex(f"(?i){re.escape(self.search)}", style("badge", Style(), *look))
        shown = (Text(" ", end="") + text[self._left :]).render(self.app.console)
        return list(Segment.apply_style(shown, style(tone, base, *look)))

    def find(self, step: int) -> bool:
        """Go to the next line that has the search in it, round the ends."""
        if not self.text or not self.search:
            return False
        edge = min(self.count, self.top + self.page_height) if step < 0 else self.top - 1
        start, word = edge if self._match is None else self._match, self.search.lower()
        for distance in range(1, self.count + 1):
            at = (start + step * distance) % self.count
            if word in without_colours(self.text.lines[at]).lower():
                self._match, self.top, self.following = at, at - self.page_height // 2, False
                self.redraw()
                self.refresh()
                return True
        return False


class _Search(Prompt):
    def __init__(self, log: "LogScreen") -> None:
        super().__init__("", "search, from here upwards")
        self._log_screen = log

    def accept(self) -> None:
        self._log_screen.view.search = self.input.value
        self.action_cancel()
        self._log_screen.action_find(-1)

    def action_cancel(self) -> None:
        self.screen.set_focus(self._log_screen.view)
        self.remove()


class LogScreen(FullScreen):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape", "back", "back"),
        Binding("slash", "search", "search"),
        Binding("n", "find(-1)", "earlier", tooltip="the match before this one"),
        Binding("N", "find(1)", "the match after this one", show=False),
        Binding("v", "other_stream", "out/err", tooltip="switch between stdout and stderr"),
        Binding("b", "read_back", "more", tooltip="load more, from further back"),
    ]

    def __init__(self, job: Job) -> None:
        super().__init__()
        self._job = job
        self._logs = list(job_logs(job).items())
        self._request = self._logs[0][1]
        self._path_line, self.view = Canvas(), LogView()

    def body(self) -> ComposeResult:
        yield from (self._path_line, self.view)

    def requests(self, world: World) -> dict[str, Hashable]:
        return {"log": self._request}

    def draw(self, world: World) -> None:
        title = f"Job {self._job.id} · {self._logs[0][0]}"
        self.tab_bar.update(world, [(title, title)], None)
        log = world.log if world.log.request == self._request else Snapshot()
        guess = cell(" (a guess: the path was not recorded)" * (self._job.stdout is None), "warn")
        path = (log.data and log.data.found_at) or self._request.path
        lines = wrap(cell(f" {path}", "dim") + guess, self.size.width)[:3]
        self._path_line.show(
            [*lines, cell(f" ! {log.error}", "warn")] if log.status == "stale" else lines
        )
        if log.data and log.data.lines:
            self.view.load(log.data)
        elif log.status != "loading" or not self.view.text:
            self.view.text = None
            said = "The file is empty." if log.data else log.error or "Opening…"
            words = [cell(said, "bad" if log.error else "dim"), cell(log.fix or "", "dim")]
            self.view.paint(centred(words, self.size.width, self.view.size.height))
        self.draw_status(self._extent(log.data) if log.data else ())

    def _extent(self, text: LogText) -> Cell:
        part = f"last {format_size(self._request.window_bytes)} of " if text.start_byte else ""
        mode = cell("following", "good") if self.view.following else cell("End follows", "dim")
        return join([cell(part + format_size(text.size_bytes), "dim"), mode])

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        text = self.view.text
        return {
            "search": text is not None and self.focused is self.view,
            "find": bool(self.view.search),
            "other_stream": len(self._logs) > 1,
            "read_back": bool(text and text.start_byte)
            and self._request.window_bytes < LARGEST_WINDOW,
        }.get(action, True)

    async def action_search(self) -> None:
        await self.mount(_Search(self), before=self.status_bar)

    def action_find(self, step: int) -> None:
        if self.view.search and not self.view.find(step):
            part = " in what is loaded; b loads more" if self.check_action("read_back", ()) else ""
            self.notify(f"No '{clean(self.view.search)}'{part}.", timeout=3, markup=False)
        self.redraw()

    def action_other_stream(self) -> None:
        self._logs.reverse()
        self._request, self.view.text, self.view.following = self._logs[0][1], None, True
        self.changed()

    def action_read_back(self) -> None:
        window = min(LARGEST_WINDOW, 4 * self._request.window_bytes)
        self._request = self._request._replace(window_bytes=window)
        self.changed()
