"""The app: it owns the world, and polls for the screens that are open."""

import asyncio
import time
import traceback
from collections.abc import Hashable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any, ClassVar

from rich.text import Text
from textual import events
from textual.app import App, SystemCommand
from textual.binding import Binding, BindingType
from textual.filter import LineFilter
from textual.notifications import SeverityLevel
from textual.reactive import var
from textual.screen import Screen

from gpuview.analysis.jobs import news
from gpuview.model.backend import Backend
from gpuview.model.job import Job, Queue
from gpuview.model.snapshot import describe_bug
from gpuview.model.world import World
from gpuview.tables.filter import Filter
from gpuview.text import plain_ascii
from gpuview.ui import theme
from gpuview.ui.main_screen import MainScreen
from gpuview.ui.poller import Poller
from gpuview.ui.screen import FullScreen, Typing

OPEN_DEMO = "demo"
WORKER_THREADS = 32  # so that hung sources never keep a healthy one waiting
NEWS_SHOWN = 3


class Gpuview(App[str]):
    TITLE = "gpuview"
    CSS_PATH = "app.tcss"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("ctrl+c", "quit", "quit", show=False, priority=True),
        Binding("ctrl+z", "suspend_process", "suspend", show=False, priority=True),
    ]

    world: var[World] = var(World("", "", 0), init=False)

    def __init__(self, backend: Backend, wanted: Filter) -> None:
        self._ascii = [theme.AsciiFilter()] * plain_ascii.is_wanted(backend.world.settings.charset)
        self.bugs: list[str] = []
        super().__init__()
        self.set_reactive(Gpuview.world, backend.world)
        self.actions, self.save = backend.actions, backend.save
        self.poller = Poller(self, backend, self._requests, self._publish)
        self.main = MainScreen(backend.world.settings.tab, wanted)
        self.may_probe = False
        self._welcomed = False
        self._my_queue: Queue | None = None
        self.register_theme(theme.DARK)
        self.register_theme(theme.LIGHT)
        self.theme = f"gpuview-{backend.world.settings.theme}"
        self.animation_level = "none"

    def get_default_screen(self) -> Screen[Any]:
        return self.main

    def get_line_filters(self) -> Sequence[LineFilter]:
        return [*super().get_line_filters(), *self._ascii]

    def note_bug(self, error: Exception) -> str:
        """A bug in one tab or key is told where it happened, and the rest goes on."""
        self.bugs = [*self.bugs[-9:], describe_bug(error)]
        return self.bugs[-1]

    @contextmanager
    def surviving_bugs(self) -> Iterator[None]:
        """For work that no tab shows. The same bug is told once."""
        try:
            yield
        except Exception as error:
            if describe_bug(error) not in self.bugs:
                self.notify(self.note_bug(error), severity="error", markup=False)

    def _handle_exception(self, error: Exception) -> None:
        """Textual's own report shows local variables, which may hold others' command lines."""
        self._return_code, self._exception = 1, self._exception or error
        self._exception_event.set()
        cause = getattr(error, "error", error)  # of a worker that failed
        frames = "".join(traceback.format_tb(cause.__traceback__))
        self.panic(Text(f"{frames}{describe_bug(cause)}"))

    def on_mount(self) -> None:
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(WORKER_THREADS))
        # After Ctrl-Z the terminal is blank, and only lines that change would be drawn again.
        self.app_resume_signal.subscribe(self, lambda _: self.screen.refresh())

    async def on_event(self, event: events.Event) -> None:
        if isinstance(event, events.Key | events.MouseDown):
            was_resting, self.poller.last_key = self.poller.resting, time.monotonic()
            if was_resting:
                self.poller.pump()
        if not (isinstance(event, events.Key) and await self._take_key(event)):
            await super().on_event(event)

    async def _take_key(self, key: events.Key) -> bool:
        """Act on each key before looking at the next. Over a slow link keys come in bursts, and
        Textual would send the letters after a / to the table, where they are commands."""
        if key.is_forwarded:
            return False
        if key.is_printable and isinstance(self.focused, Typing):
            self.focused.insert_text_at_cursor(key.character or "")
            return True
        active = self.screen.active_bindings.get(key.key)
        try:
            return bool(active and await self.run_action(active.binding.action, active.node))
        except Exception as error:
            self.notify(self.note_bug(error), severity="error", markup=False)
            return True

    def _requests(self, world: World) -> dict[str, Hashable]:
        """NVML runs whatever is shown, and so does the watch on my own jobs."""
        requests: dict[str, Hashable] = {"nvml": None}
        if self.poller.feeds["watch"].snapshot.request:
            requests["watch"] = None  # ends the probes, unless a screen still wants them
        for screen in self.screen_stack:
            if isinstance(screen, FullScreen):
                requests |= screen.requests(world)
        return requests if "slurm" in requests else requests | {"slurm_mine": None}

    def _publish(self, world: World) -> None:
        self.world = world
        with self.surviving_bugs():
            self._announce(world)
        if world.has_no_sources and not self._welcomed and self.screen is self.main:
            from gpuview.ui.dialogs.start import Start

            self._welcomed = True
            if self.main.pane.tab.name == world.settings.tab == "gpus":
                self.push_screen(Start())

    def _announce(self, world: World) -> None:
        """Only good polls are compared: a job that is missing from a failed one has not ended."""
        latest = max(world.slurm, world.slurm_mine, key=lambda snapshot: snapshot.taken_at or 0)
        if latest.data is None or latest.data is self._my_queue:
            return
        items = list(news(self._my_queue, latest.data, world.me)) if self._my_queue else []
        self._my_queue = latest.data
        items.sort(key=lambda item: not item.bad)
        for item in items[:NEWS_SHOWN]:
            severity: SeverityLevel = "error" if item.bad else "information"
            self.notify(item.text, title="Your job", severity=severity, timeout=20, markup=False)
        if more := len(items[NEWS_SHOWN:]):
            self.notify(f"and {more} more of your jobs started or ended", timeout=20)

    def get_system_commands(self, screen: Screen[Any]) -> Iterable[SystemCommand]:
        """The palette offers the keys that work here."""
        for node, binding, _, _ in screen.active_bindings.values():
            if binding.tooltip and node is not self:
                title = binding.tooltip[0].upper() + binding.tooltip[1:]
                run = partial(self.run_action, binding.action, node)
                yield SystemCommand(title, f"key: {self.get_key_display(binding)}", run)
        yield from (c for c in super().get_system_commands(screen) if c.title in ("Theme", "Quit"))

    def can_watch(self, job: Job | None) -> bool:
        mine = job and job.user == self.world.me and job.state == "RUNNING"
        return bool(self.actions and job and mine and job.gpu_indices)

    async def watch_job(self, job: Job | None) -> None:
        from gpuview.ui.dialogs.watch import watch

        if job:
            await watch(self, job)

    def action_refresh_now(self) -> None:
        self.poller.paused = self.main.history_stopped = False
        self.poller.refresh()

    def action_pause(self) -> None:
        self.poller.paused = not self.poller.paused
        if isinstance(self.screen, FullScreen):
            self.screen.changed()

    async def action_help(self) -> None:
        from gpuview.ui.dialogs.help import Help

        table = self.main.pane.selection.table if self.screen is self.main else None
        await self.push_screen(Help(self.screen, table))

    def action_open_demo(self) -> None:
        self.exit(OPEN_DEMO)
