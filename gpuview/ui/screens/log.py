"""The screen that shows, follows and searches a job's log."""

from collections.abc import Sequence
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.widgets import Input

from gpuview.analysis.log_paths import job_logs
from gpuview.analysis.state import ClusterState
from gpuview.model import roles
from gpuview.model.job import Job
from gpuview.model.log import LogQuery
from gpuview.model.source import Request
from gpuview.model.text import clean
from gpuview.model.units import format_size
from gpuview.text.cells import Cell, cell, join, wrap
from gpuview.text.page import centred
from gpuview.ui.messages import RequestsChanged
from gpuview.ui.screens.page import TitledScreen
from gpuview.ui.widgets.canvas import Canvas
from gpuview.ui.widgets.log_view import LogView
from gpuview.ui.widgets.prompt import Prompt


class LogScreen(TitledScreen):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("slash", "search", "search"),
        Binding("n", "find(-1)", "earlier", tooltip="the match before this one"),
        Binding("N", "find(1)", "the match after this one", show=False),
        Binding("v", "other_stream", "out/err", tooltip="switch between stdout and stderr"),
    ]

    def __init__(self, state: ClusterState, job: Job) -> None:
        self._logged_job = job
        self._logs = list(job_logs(job).items())  # the one that is shown comes first
        self._query = self._logs[0][1]
        super().__init__(state, self._stream_title())
        self._path_line = Canvas()
        self.view = LogView()
        self._is_searching = False

    def _stream_title(self) -> str:
        return f"Job {self._logged_job.id} · {self._logs[0][0]}"

    def compose_body(self) -> ComposeResult:
        yield from super().compose_body()
        yield from (self._path_line, self.view)

    def requests(self, state: ClusterState) -> Sequence[Request]:
        return [roles.LOG.request(self._query)]

    def draw_body(self) -> None:
        log = self.state.snapshots.first(roles.LOG, self._query)
        path = cell(f" {(log.data and log.data.found_at) or self._query.path}", "dim")
        if self._logged_job.stdout is None:
            path += cell(" (a guess: the path was not recorded)", "warn")
        lines = wrap(path, self.size.width)[:3]
        if log.status == "stale":
            lines.append(cell(f" ! {log.error}", "warn"))
        self._path_line.show(lines)
        if log.data and log.data.lines:
            self.view.load(log.data)
            if self._is_searching:
                self._is_searching = False
                self._show_match(log.data.match_byte)
        elif not self.view.text or (log.status != "loading" and not self._is_searching):
            message = "The file is empty." if log.data else log.error or "Opening…"
            words = [cell(message, "bad" if log.error else "dim"), cell(log.fix or "", "dim")]
            self.view.show_message(centred(words, self.size.width, self.view.size.height))
        self.refresh_bindings()

    def status(self) -> Cell:
        if self._is_searching:
            return cell("searching the whole file…", "warn")
        if not (text := self.view.text):
            return ()
        size = format_size(text.size_bytes)
        if self.view.following:
            return join([cell(size, "dim"), cell("following", "good")])
        share = text.starts[min(self.view.top, self.view.count)] / text.size_bytes
        return join([cell(f"at {share:.0%} of {size}", "dim"), cell("End follows", "dim")])

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        text = self.view.text
        return {
            "search": text is not None and self.focused is self.view,
            "find": bool(self.view.search),
            "other_stream": len(self._logs) > 1,
        }.get(action, True)

    async def action_search(self) -> None:
        await self.mount(Prompt("", "search, from here upwards"), after=self.view)

    def on_input_submitted(self, event: Input.Submitted) -> None:
        self.view.search = event.value
        self.on_prompt_cancelled()
        self.action_find(-1)

    def on_prompt_cancelled(self) -> None:
        self.set_focus(self.view)
        self.remove_children(Prompt)

    def action_find(self, step: int) -> None:
        if not (text := self.view.text) or not self.view.search:
            return
        search = self.view.search_from(step)
        byte = self.view.find_loaded(search)
        if byte is None and not text.is_whole:
            self._is_searching = True
            here = None if self.view.following else search.from_byte
            self._read(self._query._replace(find=search, around_byte=here))
        else:
            self._show_match(byte)
            self.draw()

    def _show_match(self, byte: int | None) -> None:
        if byte is None:
            self.notify(f"No '{clean(self.view.search)}'.", timeout=3, markup=False)
        else:
            self.view.show_match(byte)

    def on_log_view_window_wanted(self, event: LogView.WindowWanted) -> None:
        self._is_searching = False
        self._read(self._query._replace(around_byte=event.around_byte, find=None))

    def action_other_stream(self) -> None:
        self._logs.reverse()
        self.set_heading(self._stream_title())
        self.view.text = None
        self.view.following = True
        self._is_searching = False
        self._read(self._logs[0][1])

    def _read(self, query: LogQuery) -> None:
        self._query = query
        self.view.is_window_moving = query.around_byte is None and not query.find
        self.draw()
        self.post_message(RequestsChanged())
