"""Starts the app, and makes sure that it ends: on q, on a signal, and when the terminal goes."""

import asyncio
import gc
import select
import signal
import sys
import termios
import threading
import time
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
FULL_COLLECTION_EVERY_S = 300
KEYS_REST_S = 10
NEVER = 2**30  # as a threshold of the garbage collector
FINISH_S = 10  # how long quitting waits for actions and exports
# Restores plain key codes, the main screen and the cursor, and ends mouse, focus and paste reports.
_LEAVE_FULL_SCREEN = "\x1b[<u\x1b[?1047l\x1b[?25h\x1b[?1000;1003;1004;1006;1015;2004l"


def run_app(
    backend: Backend,
    wanted: Filter,
    monitor: EarlyMonitor | None,
    demo: Callable[[], Backend],
    exit_now: Callable[[int], NoReturn],
    job_id: str | None = None,
) -> int:
    """Runs the app, and then the demo if the user opens it, and returns the exit status.

    `exit_now` kills our children and ends the process without waiting for any thread.
    """
    sys.setswitchinterval(0.0005)  # keys and paints stay quick while another thread computes
    threading.Thread(target=_exit_on_hangup, args=[exit_now], daemon=True).start()
    while True:
        app = Gpuview(backend, wanted, monitor, job_id)
        # With a loop of our own, nothing waits for worker threads at the end.
        loop = asyncio.new_event_loop()
        loop.call_later(START_UP_S, _enable_garbage_collection)
        loop.call_later(FULL_COLLECTION_EVERY_S, _collect_between_keys, loop, app)
        for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
            loop.add_signal_handler(number, partial(app.exit, return_code=128 + number))
            signal.signal(number, partial(_exit_after_grace, app, exit_now))
        with _terminal_restored(app):
            result = app.run(loop=loop)
        if result != OPEN_DEMO:
            is_done = app.user_work.finish(0 if app.return_code else FINISH_S)
            return app.return_code or int(not is_done)
        backend = demo()
        monitor = None
        job_id = None


@contextmanager
def _terminal_restored(app: Gpuview) -> Iterator[None]:
    """Restores the terminal if the app crashes.

    Textual restores it through threads, which a process limit may have kept from starting.
    """
    before = termios.tcgetattr(sys.stdin)
    has_failed = True
    try:
        yield
        has_failed = app.return_code == 1
    finally:
        if has_failed:
            termios.tcsetattr(sys.stdin, termios.TCSANOW, before)
            print(_LEAVE_FULL_SCREEN, end="", file=sys.stderr, flush=True)


def _enable_garbage_collection() -> None:
    """Turns the garbage collector on.

    Collecting costs time, so this waits until the app has started.
    """
    # This moves all existing objects to the oldest generation unexamined. After a large answer
    # from a source, examining them would hold up the keys twice for 50 ms.
    gc.freeze()
    gc.unfreeze()
    gc.set_threshold(5000, 4, NEVER)  # only short pauses come by themselves
    gc.enable()


def _collect_between_keys(loop: asyncio.AbstractEventLoop, app: Gpuview) -> None:
    """Runs a full garbage collection once the keys have rested, and schedules the next.

    On a large cluster it takes a third of a second, in which no key would be answered.
    """
    wait_s = app.monitor.last_input + KEYS_REST_S - time.monotonic()
    if wait_s <= 0:
        gc.collect()
        wait_s = FULL_COLLECTION_EVERY_S
    loop.call_later(wait_s, _collect_between_keys, loop, app)


def _exit_after_grace(
    app: Gpuview, exit_now: Callable[[int], NoReturn], caught: int, _frame: object
) -> None:
    """Ends the process shortly after a signal, even if the event loop or the terminal is stuck."""
    threading.Timer(GRACE_S - 0.1, app.user_work.finish, [0]).start()
    threading.Timer(GRACE_S, exit_now, [128 + caught]).start()


def _exit_on_hangup(exit_now: Callable[[int], NoReturn]) -> None:
    """Waits until the terminal hangs up, and then ends the process.

    If SIGHUP is ignored or never comes, Textual would reread end-of-file for ever.
    """
    hangup = select.poll()
    hangup.register(sys.stdin, 0)
    hangup.poll()
    exit_now(128 + signal.SIGHUP)
