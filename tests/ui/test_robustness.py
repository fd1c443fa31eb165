import gc
import itertools
import os
import random
import weakref
from collections.abc import Mapping
from dataclasses import fields, is_dataclass, replace

import pytest

from gpuview.model import roles
from gpuview.model.settings import Settings
from gpuview.model.snapshot import SourceError
from gpuview.model.text import clean
from gpuview.sources.demo.backend import demo_backend
from gpuview.views.jobs import columns
from gpuview.views.questions import Question
from tests.support.app import NOON, demo, reader, running, wrapped

HOSTILE = clean("[/]\x1b]0;x\x07\u202e日本語🙂\udcff[b]$x:smile:\n")
FREE_TEXT = {
    "name",
    "command",
    "workdir",
    "reason",
    "account",
    "qos",
    "folder",
    "driver",
    "stdout",
    "group",
    "requests",
    "comment",
    "submit_line",
    "reason_by",
    "function",
    "file",
    "source",
    "waiting_on",
    "line",
}
FREE_TEXTS = {"lines", "last_lines", "file_lines", "traceback"}
SETTINGS = {"printed", "overrides"}
KEYS = (
    "1 2 3 4 5 v v v tab up down j pagedown end home enter enter enter escape escape escape slash u m f s S g l w t a "
    "space x y y n e r p question_mark b c N backspace colon 7 exclamation_mark i d left right V V M D R W"
).split()


def hostile(value):
    """The same records, with every free text as an attacker would write it."""
    names = (
        [f.name for f in fields(value)] if is_dataclass(value) else getattr(value, "_fields", ())
    )
    if names:
        changed = {
            n: _hostile_field(n, getattr(value, n))
            for n in names
            if n not in ("samples", "trace", "query")
        }
        return replace(value, **changed) if is_dataclass(value) else value._replace(**changed)
    if isinstance(value, Mapping):
        return {key: hostile(item) for key, item in value.items()}
    return tuple(map(hostile, value)) if isinstance(value, tuple) else value


def _hostile_field(name, value):
    if name == "stdout" and value:  # the demo tells its logs by the ends of their names
        return f"/{HOSTILE}{value}"
    if name in FREE_TEXT and isinstance(value, str | None):
        return HOSTILE
    if name in FREE_TEXTS and isinstance(value, tuple):
        return (HOSTILE,) * len(value)
    if name in SETTINGS:
        return tuple((HOSTILE + key, HOSTILE + text) for key, text in value)
    return hostile(value)


# Each journey's keys end on a screen with outside text. They begin on this tab, with this filter.
JOURNEYS = {
    ("", ""): ",enter,2,enter,x enter,3 j,enter,l,b,x enter,i,v v,enter,4 v,enter,5,enter,v,1 v enter,v v",
    ("mine", "job:48300"): ",enter,c,M,M c,i,space space D",
    ("jobs", "job:43229"): "W",
    ("jobs", "job:43176"): "W t",
    ("mine", "job:43225"): "R",
    ("idle", ""): ",enter",
}  # fmt: skip


@pytest.mark.parametrize(("tab", "wanted"), JOURNEYS)
async def test_hostile_text_stays_text_on_every_screen(tab, wanted):
    backend = demo(Settings(tab=tab) if tab else None)
    backend = wrapped(backend, lambda _, read: lambda query: hostile(read(query)))
    async with running(backend, size=(180, 50), wanted=wanted) as ui:
        for journey in JOURNEYS[tab, wanted].split(","):
            await ui.press(*journey.split())
            assert HOSTILE[:12] in ui.text and all(line.isprintable() for line in ui.lines), journey
            assert not (tab and journey) or ui.app.screen is not ui.app.main, journey
            while ui.app.screen is not ui.app.main:
                await ui.press("escape")


PAGES_OF_MY_RUNS = {
    "WhereScreen": ("job:43229", "W"),
    "CurvesScreen": ("job:48300", "M"),
    "CompareScreen": ("job:48300", "space space D"),
    "AgainScreen": ("job:43225", "R"),
}


async def _open_among_my_runs(ui, wanted, keys):
    while ui.app.screen is not ui.app.main or ui.app.main.choices.draft is not None:
        await ui.press("escape")
    ui.app.main.call_later(ui.app.main.answer, Question("", "", "jobs", "mine", filter=wanted))
    await ui.settle()
    await ui.press(*keys.split())


@pytest.mark.parametrize("seed", range(int(os.environ.get("MONKEY_RUNS", 2))))
async def test_a_monkey(seed, tmp_path, monkeypatch):
    """Keys, clicks and resizes, while the data changes, sources fail and the clock jumps."""
    monkeypatch.chdir(tmp_path)
    rng, weather, now = random.Random(seed), random.Random(seed), [NOON]
    backend = demo_backend(Settings(), lambda: now[0])

    def flaky(_name, read):
        def answer(request):
            if weather.random() < 0.1:
                raise SourceError(HOSTILE)
            return read(request)

        return answer

    backend = wrapped(backend, flaky)
    screens, pages = set(), itertools.cycle(PAGES_OF_MY_RUNS.values())
    async with running(backend) as ui:
        for step in range(1, 221):
            for key in rng.choices(KEYS, k=4):
                ui.app.simulate_key(key)
            width, height = ui.app.size
            chance = rng.random()
            if chance < 0.06:
                await ui.pilot.resize_terminal(
                    *rng.choice([(20, 5), (33, 9), (80, 24), (80, 24), (130, 40)])
                )
            elif chance < 0.14:  # but not on the footer, which has a key that quits
                ui.click(rng.randrange(width), rng.randrange(height - 1), times=rng.choice([1, 2]))
            elif chance < 0.18:
                now[0] += rng.choice([60, 7200, -5000])
                ui.app.monitor.poll_now()
                ui.app.step()
            elif (
                chance < 0.3 and ui.app.screen is ui.app.main and ui.app.main.choices.draft is None
            ):
                ui.app.main.action_clear_filter()
            await ui.pilot.pause(0)
            screens.add(type(ui.app.screen).__name__)
            if step % 10 == 0:  # with no key pressed, every source must come to rest
                await ui.settle()
            if step % 60 == 20:  # random keys seldom find the pages about my runs
                await _open_among_my_runs(ui, *next(pages))
                screens.add(type(ui.app.screen).__name__)
        assert not [
            feed.snapshot.error
            for feed in ui.app.monitor.feeds.values()
            if "bug" in (feed.snapshot.error or "")
        ]
    assert len(screens) >= 4 and screens & PAGES_OF_MY_RUNS.keys()


async def test_a_bug_in_one_source_or_tab_leaves_the_rest_running(monkeypatch):
    monkeypatch.setattr(columns, "_node_list", lambda _: 1 / 0)
    async with running(demo(slurm_history=lambda _: [][0])) as ui:
        await ui.press("3")
        assert "a bug in gpuview: ZeroDivisionError" in ui.text
        await ui.press("j", "enter", "5")
        assert "sacct failed: a bug in gpuview: IndexError" in ui.text
        await ui.press("4")
        assert "bio01" in ui.text
        ui.app.bugs.clear()


async def test_a_clock_that_jumps_neither_stops_nor_speeds_up_the_polling():
    now, calls = [NOON], []
    backend = demo_backend(Settings(refresh_s=0.1), lambda: now[0])
    read = reader(backend, "slurm")
    counted = {"slurm": lambda query: calls.append(query) or read(query)}
    async with running(wrapped(backend, counted.get)) as ui:
        at_start = len(calls)
        for jump in (-86400, 2 * 86400):
            now[0] += jump
            await ui.until(
                lambda: ui.app.state.snapshots.first(roles.LOCAL_GPUS).taken_at == now[0]
            )
        assert len(calls) == at_start > 0


async def test_a_bug_in_a_join_that_no_tab_shows_is_told_once(monkeypatch):
    monkeypatch.setattr("gpuview.analysis.placement.availability.vacancies", lambda *_: [][0])
    async with running() as ui:
        await ui.press("3")
        assert "running" in ui.text and sum("IndexError" in note for note in ui.notes) == 1
        ui.app.bugs.clear()


async def test_a_poll_that_returns_while_the_app_closes_is_dropped():
    async with running() as ui:
        app = ui.app
    shown = app.state
    app.monitor.state = replace(shown, now=shown.now + 1)
    app.step()
    assert app.state is shown


async def test_keys_before_a_tab_is_laid_out_never_meet_the_rows_of_its_last_view():
    async with running() as ui:
        pane = ui.app.main.pane
        await ui.press("v", "2")
        assert pane.table.rows and not pane.size
        pane.action_next_view(1)
        assert pane.row is None and not pane.check_action("filter_job", ())
        await ui.press("1")
        assert pane.view.name == "timeline" and pane.check_action("filter_job", ())


async def test_an_old_state_is_freed_without_the_garbage_collector():
    async with running() as ui:
        await ui.press("3")
        gc.disable()
        try:
            old = weakref.ref(ui.app.state)
            await ui.repoll()
            await ui.until(lambda: old() is None, timeout=10)
        finally:
            gc.enable()
