"""What can be done to a job."""

from typing import Literal, NamedTuple

Verb = Literal["cancel", "hold", "release", "requeue"]


class Update(NamedTuple):
    """Of a job that waits. None stays as it is."""

    partition: str | None = None
    time_s: float | None = None
    mem_bytes: int | None = None  # on each node
    throttle: int | None = None  # 0 for none
    dependency: str | None = None  # empty for none


class Signal(NamedTuple):
    name: str  # such as USR1
    to_steps: bool  # and not to the script


JobAction = Verb | Update | Signal


def verb_of(action: JobAction) -> str:
    return (
        action if isinstance(action, str) else "change" if isinstance(action, Update) else "signal"
    )
