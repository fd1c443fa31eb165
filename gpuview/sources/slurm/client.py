"""How Slurm's commands are run, and how their output is cut into records."""

import os
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from gpuview.model.snapshot import Listing, SourceError
from gpuview.model.text import plural
from gpuview.sources.command import Runner

T = TypeVar("T")
Record = dict[str, str]

SLURM = Runner(
    fix="If this cluster runs Slurm, try 'module load slurm', or use a login node.",
    drop=("SQUEUE_", "SINFO_", "SACCT_", "SCANCEL_", "SCONTROL_", "SPRIO_"),
    extra={"SLURM_TIME_FORMAT": "%s", "SLURM_BITSTR_LEN": "0", "TZ": "UTC"},
    not_set_up=("Could not establish a configuration source",),
)


def new_separator() -> str:
    """Names may hold any byte, so only a separator that nobody can guess cannot be forged."""
    return f"@{os.urandom(4).hex()}"


def long_format(fields: Sequence[str], separator: str) -> str:
    """For `-O`. A field with a suffix and no width is never cut short."""
    return ",".join(f"{field}:{separator}" for field in fields)


def parse_records(
    text: str, fields: Sequence[str], separator: str, build: Callable[[Record], T]
) -> Listing[T]:
    """Build a row from each record. Every field, the last one too, ends in the separator."""
    rows, unreadable = [], 0
    for values in _split(text, separator, len(fields)):
        try:
            rows.append(build(dict(zip(fields, values, strict=True))))
        except ValueError:
            unreadable += 1
    if unreadable and not rows:
        raise SourceError("its output could not be understood")
    warning = f"{plural(unreadable, 'record')} could not be read" if unreadable else None
    return Listing(tuple(rows), warning)


def _split(text: str, separator: str, width: int) -> Iterator[list[str]]:
    """A record runs over as many lines as it takes to gather its fields."""
    if text.strip() and separator not in text:
        yield []
    pending, position = "", 0
    while position < len(text):
        end = text.find("\n", position) + 1 or len(text)
        line, position = text[position:end], end
        if pending and pending.count(separator) + line.count(separator) > width:
            yield []  # the record before this line was cut short
            pending = ""
        if pending or separator in line:  # anything else is a banner
            pending += line
            if pending.count(separator) >= width:
                yield pending.split(separator)[:-1]
                pending = ""
    if pending:
        yield []
