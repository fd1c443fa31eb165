"""Runs the user's own program for each event."""

import os
import shlex
from collections.abc import Sequence

from gpuview.model.backend import Outcome
from gpuview.model.snapshot import SourceError
from gpuview.sources.command import Runner

TIMEOUT_S = 10

_RUNNER = Runner(fix="Check notify_command in your settings.")


def notify(command: str, events: Sequence[str]) -> list[Outcome]:
    """Returns only a failure. After one, the other events are not tried."""
    program, *arguments = map(os.path.expanduser, shlex.split(command))
    try:
        for event in events:
            result = _RUNNER.parse(
                list, program, *arguments, timeout_s=TIMEOUT_S, stdin=event + "\n"
            )
            result.checked(os.path.basename(program))
    except SourceError as error:
        return [Outcome(False, f"notify_command failed: {error}")]
    return []
