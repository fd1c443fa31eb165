"""The actions that a user can take on a job."""

from typing import Literal, NamedTuple

Verb = Literal["cancel", "hold", "release", "requeue"]


class Update(NamedTuple):
    """New settings for a pending job. A field that is None stays unchanged."""

    partition: str | None = None
    time_s: float | None = None
    mem_bytes: int | None = None  # on each node
    throttle: int | None = None  # how many of an array's tasks may run at once; 0 removes the limit
    dependency: str | None = None  # an empty string removes the dependency


class Signal(NamedTuple):
    name: str  # such as USR1
    to_steps: bool  # whether it goes to the job's steps instead of its batch script


JobAction = Verb | Update | Signal


def verb_of(action: JobAction) -> str:
    return (
        action if isinstance(action, str) else "change" if isinstance(action, Update) else "signal"
    )
