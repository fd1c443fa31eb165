"""Drives the app with Textual's Pilot."""

import asyncio
import time
from contextlib import asynccontextmanager

from textual.events import MouseDown, MouseUp
from textual.notifications import Notify

from gpuview.model.settings import Settings
from gpuview.reports.reading import read_once
from gpuview.sources.demo.backend import demo_backend
from gpuview.ui.app import Gpuview
from gpuview.views.catalogue import parse_filter
from gpuview.views.view import Scope

NOON = 1_773_410_531.0  # 2026-03-13 14:02:11 UTC


class Scripted:
    """A source whose answer the test sets."""

    def __init__(self, answer):
        self.answer, self.requests = answer, []

    def __call__(self, request):
        self.requests.append(request)
        if isinstance(self.answer, Exception):
            raise self.answer
        return self.answer


def demo(settings=None, **readers):
    """The demo at a fixed clock, with these readers for the sources of those names."""
    backend = demo_backend(settings or Settings(), lambda: NOON)
    return wrapped(backend, lambda name, read: readers.get(name, read))


def wrapped(backend, wrap):
    """Each reader is replaced by `wrap(the source's name, the reader)`."""
    return backend._replace(
        open_reader=lambda source: wrap(source.name, backend.open_reader(source))
    )


def reader(backend, name):
    return backend.open_reader(next(source for source in backend.sources if source.name == name))


def demo_rows(view):
    return view.rows(read_once(view, Scope(), demo()), Scope())


def feeds(monitor, name):
    return [feed for (source, _), feed in monitor.feeds.items() if source.name == name]


class Driver:
    def __init__(self, pilot, notes):
        self.pilot, self.app = pilot, pilot.app
        self.notes = notes  # every notification so far: the app's own list forgets them in time

    async def press(self, *keys):
        for key in keys:
            await self.pilot.press(key)
            await self.settle()

    async def repoll(self, name="slurm"):
        """As if the source's interval had passed."""
        for feed in feeds(self.app.monitor, name):
            feed._finished -= 1000
        self.app.step()
        await self.settle()

    async def type(self, text):
        await self.pilot.press(*text)
        await self.settle()

    def click(self, x, y, times=1):
        """As a terminal does it. Pilot's click raises on a screen that is not laid out yet."""
        for event in (MouseDown, MouseUp) * times:
            self.app.post_message(event(None, x, y, 0, 0, 1, False, False, False))

    async def settle(self, timeout=30):
        """An answer may raise another question, and a pause alone only guesses that all is done."""
        deadline, calm_rounds = time.monotonic() + timeout, 0
        while calm_rounds < 2:
            assert time.monotonic() < deadline, self.text
            await self.pilot.pause()
            calm_rounds = calm_rounds + 1 if self._is_calm() else 0

    def _is_calm(self):
        app, screen = self.app, self.app.screen
        pumps = app, *screen.walk_children(with_self=True)
        return not (
            app.unhandled_input
            or app.monitor.is_joining
            or app.user_work.unreported
            or any(feed.in_flight for feed in app.monitor.feeds.values())
            or any(pump.message_queue_size or pump._next_callbacks for pump in pumps)
            or screen._callbacks
            or any(footer.next_update for footer in screen.query("FittingFooter"))
        )

    async def until(self, condition, timeout=30):
        deadline = time.monotonic() + timeout
        while not condition():
            assert time.monotonic() < deadline, self.text
            await asyncio.sleep(0.01)

    async def sees(self, text):
        await self.until(lambda: text in self.text)

    @property
    def lines(self):
        return [strip.text for strip in self.app.screen._compositor.render_strips()]

    @property
    def text(self):
        return "\n".join(self.lines)

    @property
    def table(self):
        return self.app.main.pane.table


@asynccontextmanager
async def running(
    backend=None, size=(80, 24), wanted="", settle=True, notifications=False, job_id=None
):
    app, notes = Gpuview(backend or demo(), parse_filter(wanted), job_id=job_id), []

    def note(message):
        if isinstance(message, Notify):
            notes.append(message.notification.message)

    async with app.run_test(size=size, message_hook=note, notifications=notifications) as pilot:
        driver = Driver(pilot, notes)
        if settle:
            await driver.settle()
        yield driver
        assert not driver.app.bugs
