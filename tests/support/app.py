"""Drives the app with Textual's Pilot."""

import asyncio
import time
from contextlib import asynccontextmanager

from gpuview.model.settings import Settings
from gpuview.sources.demo.backend import demo_backend
from gpuview.tables.catalogue import parse_filter
from gpuview.ui.app import Gpuview

NOON = 1_773_410_531.0  # 2026-03-13 14:02:11 UTC


def demo(settings=None, **readers):
    backend = demo_backend(settings or Settings(), lambda: NOON)
    return backend._replace(readers={**backend.readers, **readers})


class Driver:
    def __init__(self, pilot):
        self.pilot, self.app = pilot, pilot.app

    async def press(self, *keys):
        for key in keys:
            await self.pilot.press(key)
            await self.settle()

    async def type(self, text):
        await self.pilot.press(*text)
        await self.settle()

    async def settle(self):
        await self.pilot.pause()
        await self.until(lambda: not any(f.in_flight for f in self.app.poller.feeds.values()))
        await self.pilot.pause()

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

    @property
    def notes(self):
        return [note.message for note in self.app._notifications]


@asynccontextmanager
async def running(backend=None, size=(80, 24), wanted="", settle=True):
    async with Gpuview(backend or demo(), parse_filter(wanted)).run_test(size=size) as pilot:
        driver = Driver(pilot)
        if settle:
            await driver.settle()
            await driver.settle()
        yield driver
        assert not driver.app.bugs
