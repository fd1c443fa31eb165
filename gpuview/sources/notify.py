"""Runs the user's notify command once for each event, however many gpuviews have seen it."""

import contextlib
import hashlib
import os
import shlex
import time
from collections.abc import Collection, Mapping

from gpuview.model.backend import Outcome
from gpuview.model.snapshot import SourceError
from gpuview.model.units import HOUR
from gpuview.sources.command import Runner
from gpuview.sources.state_files import StateFile

TIMEOUT_S = 10
TOLD_FILE = StateFile("notified.json", "gpuview_notified", 1, "events")
TOLD_KEPT_S = 48 * HOUR

_RUNNER = Runner(fix="Check notify_command in your settings.")


def notify(command: str, events: Mapping[str, str]) -> list[Outcome]:
    """Runs the command for each new event, with the event's JSON on its stdin.

    `events` maps each event's identity to its JSON. The first failure is returned, and the events
    after it are dropped.
    """
    program, *arguments = map(os.path.expanduser, shlex.split(command))
    by_digest = {
        hashlib.sha256(repr((command, identity)).encode()).hexdigest()[:32]: event
        for identity, event in events.items()
    }
    try:
        for digest in _claim(by_digest):
            result = _RUNNER.parse(
                list, program, *arguments, timeout_s=TIMEOUT_S, stdin=by_digest[digest] + "\n"
            )
            result.checked(os.path.basename(program))
    except SourceError as error:
        return [Outcome(False, f"notify_command failed: {error}")]
    return []


def _claim(digests: Collection[str]) -> list[str]:
    """Marks these events as notified, and returns those that no gpuview had marked before."""
    new = list(digests)
    now = round(time.time())
    # If the state file cannot be used, it is better to notify twice than never.
    with contextlib.suppress(OSError, SourceError), TOLD_FILE.locked():
        stored = TOLD_FILE.read(lambda entry: (str(entry[0]), int(entry[1])))
        notified = {
            digest: notified_at for digest, notified_at in stored if notified_at > now - TOLD_KEPT_S
        }
        new = [digest for digest in digests if digest not in notified]
        TOLD_FILE.write([*notified.items(), *((digest, now) for digest in new)])
    return new
