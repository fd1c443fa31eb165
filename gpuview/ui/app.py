"""The app: it runs the monitor in worker threads, and passes each new state down to the screens."""

import asyncio
import os
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

from textual import events
from textual.app import SystemCommand
from textual.binding import Binding, BindingType
from textual.filter import LineFilter
from textual.message import Message
from textual.notifications import SeverityLevel
from textual.reactive import var
from textual.screen import Screen

from gpuview.analysis.news import Event
from gpuview.analysis.state import ClusterState
from gpuview.model import roles
from gpuview.model.backend import Backend, Outcome
from gpuview.model.finding import SEVERITIES
from gpuview.model.source import Request
from gpuview.model.text import capitalised
from gpuview.monitor.early import EarlyMonitor
from gpuview.tables.filter import Filter
from gpuview.text import plain_ascii
from gpuview.ui import theme
from gpuview.ui.job_keys import AppWithJobKeys
from gpuview.ui.main_screen import MainScreen
from gpuview.ui.messages import ActionConfirmed, BugFound, ExportChosen
from gpuview.ui.palette import Commands
from gpuview.ui.screens.base import NO_STATE, FullScreen, Polling
from gpuview.ui.user_work import UserWork, Work
from gpuview.views.events import as_json as event_as_json
from gpuview.views.needs import LOCAL_GPUS, my_jobs
from gpuview.views.questions import QUESTIONS, Question

OPEN_DEMO = "demo"
WORKER_THREADS = 32  # so that hung sources never keep a healthy one waiting
NEWS_SHOWN = 3
FIRST_FRAME_WAIT_S = 0.25  # for this node's readings, which spares painting the screen without them

_SEVERITY_LEVELS: dict[str, SeverityLevel] = {
    "bad": "error",
    "warn": "warning",
    "info": "information",
}


class Gpuview(AppWithJobKeys):
    TITLE = "gpuview"
    CSS_PATH = "app.tcss"
    COMMANDS: ClassVar = {Commands}
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("ctrl+c", "quit", "quit", show=False, priority=True),
        Binding("ctrl+z", "suspend_process", "suspend", show=False, priority=True),
    ]

    state: var[ClusterState] = var(NO_STATE, init=False)
    polling: var[Polling] = var[Polling]("starting", init=False)

    @dataclass
    class WorkDone(Message):
        """A poll or a join has returned."""

        deliver: Callable[[], None]

    def __init__(
        self,
        backend: Backend,
        wanted: Filter,
        monitor: EarlyMonitor | None = None,
        job_id: str | None = None,
    ) -> None:
        """Sets up the app. Given `job_id`, it opens on that job's page."""
        self._first_job_id = job_id
        self._is_ascii = plain_ascii.is_wanted(backend.settings.charset)
        self._ascii_filter = theme.AsciiFilter()
        super().__init__(backend.actions)
        self.monitor = monitor or EarlyMonitor(backend, self.requests)
        self.set_reactive(Gpuview.state, self.monitor.state)
        self.main = MainScreen(self.state, wanted)
        self.user_work = UserWork()
        self._backend = backend
        self._next_step: asyncio.TimerHandle | None = None
        self._first_frame = ExitStack()  # holds back painting, until it is closed
        self.has_quit = False  # then a notification would never be seen
        self._has_welcomed = False
        self._title_restorer = ""
        self.register_theme(theme.DARK)
        self.register_theme(theme.LIGHT)
        self.theme = f"gpuview-{backend.settings.theme}"
        self.animation_level = "none"

    def get_default_screen(self) -> Screen[Any]:
        return self.main

    def get_line_filters(self) -> Sequence[LineFilter]:
        filters = super().get_line_filters()
        return [*filters, self._ascii_filter] if self._is_ascii else filters

    def get_system_commands(self, screen: Screen[Any]) -> Iterable[SystemCommand]:
        """Yields the palette's commands: the questions, this screen's keys, Theme and Quit."""
        for question in QUESTIONS:
            yield SystemCommand(question.text, question.route, partial(self._answer, question))
        for node, binding, _, _ in screen.active_bindings.values():
            if binding.tooltip and node is not self:
                title = capitalised(binding.tooltip)
                run = partial(self.run_action, binding.action, node)
                yield SystemCommand(title, f"key: {self.get_key_display(binding)}", run)
        yield from (c for c in super().get_system_commands(screen) if c.title in ("Theme", "Quit"))

    async def _answer(self, question: Question) -> None:
        while self.screen is not self.main:
            await self.pop_screen()
        self.main.call_next(self.main.answer, question)

    def on_mount(self) -> None:
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(WORKER_THREADS))
        # After Ctrl-Z the terminal is blank, and only lines that change would be drawn again.
        self.app_resume_signal.subscribe(self, lambda _: self.screen.refresh())
        self._first_frame.enter_context(self.batch_update())
        self.set_timer(FIRST_FRAME_WAIT_S, self._show_first_frame)
        self.monitor.hand_over(self.requests, self._run_in_thread)
        if self._first_job_id:
            from gpuview.ui.screens.find_job import FindJobScreen

            self.push_screen(FindJobScreen(self.state, self._first_job_id))
        self.step()

    async def on_event(self, event: events.Event) -> None:
        if isinstance(event, events.Key | events.MouseDown):
            self.monitor.last_input = time.monotonic()
            self.main.may_change_first_view = False
            self._show_first_frame()
            self._restore_title()
            if self.polling == "slowed":
                self.step()
        await super().on_event(event)

    # Requests go up to the monitor.

    def requests(self, state: ClusterState) -> list[Request]:
        """Returns what to poll: the screens' requests, this node's GPUs and my own jobs."""
        shown = [each for screen in self._full_screens() for each in screen.requests(state)]
        if self.polling == "starting":  # news of my jobs can wait for the first frame
            return [LOCAL_GPUS, *shown]
        return [LOCAL_GPUS, *shown, *my_jobs(state, shown, self.monitor.user_is_away)]

    def step(self) -> None:
        if not self.is_running:  # a poll may return while the screens are being closed
            return
        monitor = self.monitor
        self.state = monitor.state
        wait_s = monitor.step()
        if self.polling != "starting":
            self.polling = (
                "paused" if monitor.paused else "slowed" if monitor.user_is_away else "normal"
            )
        elif not monitor.awaits_local_answer:
            self._show_first_frame()
        if self._next_step:
            self._next_step.cancel()
        # Textual's own timers are a task each, which costs more than this.
        self._next_step = asyncio.get_running_loop().call_later(wait_s, self.call_later, self.step)

    def _show_first_frame(self) -> None:
        if self.polling == "starting":
            self._first_frame.close()
            self.polling = "normal"
            self.screen.refresh()

    def _run_in_thread(self, work: Callable[[], Any], done: Callable[[Any], None]) -> None:
        # A finished worker lives on in a reference cycle. It must not keep an old state alive.
        pending = [(work, done)]

        def run() -> None:
            work, done = pending.pop()
            self.post_message(self.WorkDone(partial(done, work())))

        self.run_worker(run, "monitor", thread=True)

    def on_gpuview_work_done(self, message: WorkDone) -> None:
        message.deliver()
        self.step()

    def on_requests_changed(self) -> None:
        self.step()
        self._update_screens()

    # State goes down to the screens.

    def watch_state(self, old: ClusterState, state: ClusterState) -> None:
        self._update_screens()
        if self.main.may_change_first_view:
            self.main.call_next(self.main.settle_on_first_view, state)
        if events := state.news.events[len(old.news.events) :]:
            self._announce_news(events)
        for bug in set(state.bugs) - set(self.bugs):
            self.notify_bug(bug)
        if not self._has_welcomed and self.screen is self.main and _has_no_sources(state):
            self._has_welcomed = True
            if self.main.pane.tab.name == "gpus" and state.settings.tab in ("gpus", "auto", "mine"):
                from gpuview.ui.screens.start import StartScreen

                self.push_screen(StartScreen(state))

    def watch_polling(self) -> None:
        self._update_screens()

    def _full_screens(self) -> list[FullScreen]:
        return [screen for screen in self.screen_stack if isinstance(screen, FullScreen)]

    def _update_screens(self) -> None:
        """Passes the state to the top full screen. The others are updated when they are resumed."""
        if self.polling == "starting":
            return
        for screen in self._full_screens()[-1:]:
            screen.state, screen.polling = self.state, self.polling
            screen.in_progress = next(iter(self.user_work.unreported.values()), "")

    def _announce_news(self, events: Sequence[Event]) -> None:
        from gpuview.ui import alerts

        worst_first = sorted(events, key=lambda event: SEVERITIES.index(event.finding.severity))
        for event in worst_first[:NEWS_SHOWN]:
            severity = _SEVERITY_LEVELS[event.finding.severity]
            self.notify(f"Your job {event.text}", severity=severity, timeout=20, markup=False)
        if more := len(events[NEWS_SHOWN:]):
            self.notify(f"and news of {more} more of your jobs", timeout=20)
        text = worst_first[0].text + (f", and {len(events) - 1} more" if events[1:] else "")
        text = f"DEMO {text}" if self.state.demo else text
        self.bell()
        self.write_to_terminal(
            ("" if self._title_restorer else alerts.SAVE_TITLE)
            + alerts.title_sequence(text)
            + alerts.notification_sequence(text, os.environ)
        )
        self._title_restorer = alerts.RESTORE_TITLE
        if notify := self._backend.notify:
            documents = {each.identity: event_as_json(each, self.state.now) for each in events}
            self._work_for_user(
                "run notify_command", partial(notify, documents), self._show_outcomes
            )

    def _restore_title(self) -> None:
        """Restores the terminal's title, which showed the news until the user came back."""
        if self._title_restorer:
            self.write_to_terminal(self._title_restorer)
            self._title_restorer = ""

    def _show_outcomes(self, outcomes: list[Outcome]) -> None:
        from gpuview.ui.actions import show_outcomes

        show_outcomes(self, outcomes)

    # Work that the screens ask for.

    def on_bug_found(self, message: BugFound) -> None:
        self.record_bug(message.description)

    def on_action_confirmed(self, message: ActionConfirmed) -> None:
        def done(outcomes: list[Outcome]) -> None:
            self._show_outcomes(outcomes)
            self.monitor.poll_now()

        if self._backend.actions:
            self._work_for_user(
                message.description, partial(message.run, self._backend.actions), done
            )

    def on_export_chosen(self, message: ExportChosen) -> None:
        from gpuview.ui.export import show_export, write_export

        work = partial(write_export, self._backend.save, message)
        self._work_for_user(f"export {message.path}", work, partial(show_export, self, message))

    def _work_for_user(
        self, description: str, work: Work, done: Callable[[list[Outcome]], None]
    ) -> None:
        future = self.user_work.start(description, work)

        def deliver() -> None:
            if self.is_running and not self.has_quit:
                self.user_work.unreported.pop(future, None)
                self._update_screens()
                done(future.result())

        future.add_done_callback(lambda _: self.post_message(self.WorkDone(deliver)))
        self._update_screens()

    async def action_quit(self) -> None:
        self.has_quit = True
        self.exit()

    # Keys that work on every full screen.

    def action_refresh_now(self) -> None:
        self.main.resume_history()
        self.monitor.paused = False
        self.monitor.poll_now()
        self.step()

    def action_pause(self) -> None:
        self.monitor.paused = not self.monitor.paused
        self.step()

    async def action_help(self) -> None:
        from gpuview.ui.screens.help import HelpScreen

        view = self.main.pane.view if self.screen is self.main else None
        table = self.main.pane.selection.table if view else None
        await self.push_screen(
            HelpScreen(self.state, self.screen, table, view.legend if view else ())
        )

    def action_open_demo(self) -> None:
        self.exit(OPEN_DEMO)


def _has_no_sources(state: ClusterState) -> bool:
    return state.snapshots.are_absent(roles.LOCAL_GPUS, roles.QUEUE, roles.READINGS)
