"""Starts the app, and makes sure that it ends: on q, on a signal, and when the terminal goes."""

import asyncio
import gc
import select
import signal
import sys
import termios
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import NoReturn

from gpuview.model.backend import Backend
from gpuview.monitor.early import EarlyMonitor
from gpuview.tables.filter import Filter
from gpuview.ui.app import OPEN_DEMO, Gpuview

GRACE_S = 0.4
START_UP_S = 1
FINISH_S = 10  # for actions and exports, on quitting
# Plain keys, the main screen, the cursor, and no reports of the mouse, the focus or pastes.
_LEAVE_FULL_SCREEN = "\x1b[<u\x1b[?1047l\x1b[?25h\x1b[?1000;1003;1004;1006;1015;2004l"


def run_app(
    backend: Backend,
    wanted: Filter,
    monitor: EarlyMonitor | None,
    demo: Callable[[], Backend],
    exit_now: Callable[[int], NoReturn],
    job_id: str | None = None,
) -> int:
    """`exit_now` kills our children and ends the process without waiting for any thread."""
    sys.setswitchinterval(0.0005)  # keys and paints stay quick while another thread computes
    threading.Thread(target=_exit_on_hangup, args=[exit_now], daemon=True).start()
    while True:
        app = Gpuview(backend, wanted, monitor, job_id)
        # With a loop of our own, nothing waits for worker threads at the end.
        loop = asyncio.new_event_loop()
        loop.call_later(START_UP_S, _collect_garbage)
        for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
            loop.add_signal_handler(number, partial(app.exit, return_code=128 + number))
            signal.signal(number, partial(_exit_after_grace, app, exit_now))
        with _terminal_restored(app):
            result = app.run(loop=loop)
        if result != OPEN_DEMO:
            is_done = app.user_work.finish(0 if app.return_code else FINISH_S)
            return app.return_code or int(not is_done)
        backend, monitor, job_id = demo(), None, None


@contextmanager
def _terminal_restored(app: Gpuview) -> Iterator[None]:
    """Textual restores it through threads, which a limit may have kept from starting."""
    before, has_failed = termios.tcgetattr(sys.stdin), True
    try:
        yield
        has_failed = app.return_code == 1
    finally:
        if has_failed:
            termios.tcsetattr(sys.stdin, termios.TCSANOW, before)
            print(_LEAVE_FULL_SCREEN, end="", file=sys.stderr, flush=True)


def _collect_garbage() -> None:
    """That costs time, so it waits until the app has started."""
    # All that exists goes to the oldest generation unexamined: with a large answer, that would
    # hold the keys up twice for 50 ms.
    gc.freeze()
    gc.unfreeze()
    gc.set_threshold(5000, 4, 100)  # short pauses, and seldom a long one
    gc.enable()


def _exit_after_grace(
    app: Gpuview, exit_now: Callable[[int], NoReturn], caught: int, _frame: object
) -> None:
    """Works even if the event loop is stuck or the terminal has stalled."""
    threading.Timer(GRACE_S - 0.1, app.user_work.finish, [0]).start()
    threading.Timer(GRACE_S, exit_now, [128 + caught]).start()


def _exit_on_hangup(exit_now: Callable[[int], NoReturn]) -> None:
    """Where SIGHUP is ignored or never comes, Textual would reread end-of-file for ever."""
    hangup = select.poll()
    hangup.register(sys.stdin, 0)
    hangup.poll()
    exit_now(128 + signal.SIGHUP)
