"""Runs the user's actions and exports in threads. Unlike polls, they get to finish on quitting."""

import sys
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait

from gpuview.model.backend import Outcome
from gpuview.model.failures import describe_failure

Work = Callable[[], list[Outcome]]


class UserWork:
    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor()
        self.unreported: dict[Future[list[Outcome]], str] = {}  # with its description

    def start(self, description: str, work: Work) -> Future[list[Outcome]]:
        future = self._threads.submit(_guarded, work)
        self.unreported[future] = description
        return future

    def finish(self, wait_s: float) -> bool:
        """Waits up to `wait_s` for unreported work after the app closes, and prints outcomes.

        Returns whether all of the work succeeded.
        """
        deadline = time.monotonic() + wait_s
        outcomes = []
        unreported, self.unreported = self.unreported, {}
        for future, description in unreported.items():
            if wait_s and not future.done():
                print(f"gpuview: waiting to {description}...", file=sys.stderr)
            wait([future], max(0, deadline - time.monotonic()))
            unknown = Outcome(False, f"gave up waiting; this may not have been done: {description}")
            for outcome in future.result() if future.done() else [unknown]:
                print(f"gpuview: {outcome.message}", file=sys.stderr)
                outcomes.append(outcome)
        return all(outcome.done for outcome in outcomes)


def _guarded(work: Work) -> list[Outcome]:
    try:
        return work()
    except Exception as error:
        return [Outcome(False, describe_failure(error))]
