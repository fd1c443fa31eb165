"""A row of `gpuview where`: one process of the job."""

from collections.abc import Callable
from typing import Any, NamedTuple

from gpuview.analysis.where.ranks import Member
from gpuview.analysis.where.slow import hot_spots, time_pct
from gpuview.model.finding import Finding
from gpuview.model.stacks import Stack
from gpuview.tables import column_types
from gpuview.tables.column import ALWAYS, Column
from gpuview.tables.column_types import ColumnType
from gpuview.tables.table import Table
from gpuview.views.findings import findings_column

HOT_PLACES = 10


class WhereRow(NamedTuple):
    member: Member
    group: int
    is_odd: bool = False
    is_sampled: bool = False  # for long enough to tell where its time goes
    findings: tuple[Finding, ...] = ()


def _places(frames: Stack) -> list[str]:
    return [frame.place for frame in frames]


_FRAMES = column_types.TEXTS._replace(
    format=lambda frames: " < ".join(_places(frames)),
    order=_places,
    export=lambda frames: [
        {"function": f.function, "file": f.file, "line": f.line} for f in frames
    ],
    export_flat=_places,
)
_HOT_PLACES = column_types.BY_NODE._replace(
    format=lambda places: ", ".join(f"{place} {pct:.0f}%" for place, pct in places.items()),
    export=lambda places: [{"place": place, "pct": pct} for place, pct in places.items()],
    matcher=column_types.TEXT.matcher,
    export_flat=dict,
)


def _hot_places(row: WhereRow) -> dict[str, float] | None:
    process = row.member.process
    spots = hot_spots([process])[:HOT_PLACES]
    found = {spot.frame.place: pct for spot, pct in spots if spot.frame}
    return found if row.is_sampled and process.spots else None


def _column(
    key: str, heading: str, meaning: str, value: Callable[[WhereRow], Any], kind: ColumnType
) -> Column[WhereRow]:
    return Column(key, heading, meaning, value, kind, priority=ALWAYS)


def _of_process(key: str, heading: str, meaning: str, kind: ColumnType) -> Column[WhereRow]:
    return _column(key, heading, meaning, lambda row: getattr(row.member.process, key), kind)


WHERE = Table(
    "process",
    (
        _column("node", "Node", "Where it runs", lambda row: row.member.node, column_types.NODE),
        _of_process("pid", "PID", "Its process id on that node", column_types.COUNT),
        _column(
            "rank",
            "Rank",
            "Its rank, or that of the process that it works for",
            lambda row: row.member.rank.number if row.member.rank else None,
            column_types.COUNT,
        ),
        _column(
            "role",
            "Role",
            "rank, worker, launcher or other",
            lambda row: row.member.role,
            column_types.WORD,
        ),
        _of_process("name", "Name", "The name of its program", column_types.NAME),
        _column(
            "group",
            "Group",
            "Processes with one number stand in the same place",
            lambda row: row.group,
            column_types.COUNT,
        ),
        _column(
            "is_odd",
            "Odd",
            "Whether it holds the job up",
            lambda row: row.is_odd,
            column_types.FLAG,
        ),
        _column(
            "place",
            "Place",
            "The innermost file and line in your own code",
            lambda row: next(iter(_places(row.member.process.own_frames)), None),
            column_types.TEXT,
        ),
        Column[WhereRow](
            "frames",
            "Stack",
            help="Its main thread's stack, the innermost frame first",
            value=lambda row: row.member.process.frames or None,
            type=_FRAMES,
            filter_value=lambda row: _places(row.member.process.frames),
        ),
        _of_process(
            "state", "State", "running, sleeping, disk sleep, stopped or ended", column_types.WORD
        ),
        _of_process("waiting_on", "Waits on", "The file, pipe or lock", column_types.TEXT),
        _of_process("cpu_pct", "CPU", "Its use of CPUs; 100% is one", column_types.PERCENT),
        _of_process("io_bytes_per_s", "I/O", "What it reads and writes", column_types.RATE),
        _of_process("stack_error", "No stack", "Why it has no stack", column_types.TEXT),
        _column(
            "time_pct",
            "Time",
            "With --for: the share of its time that each activity takes",
            lambda row: time_pct([row.member.process]) if row.is_sampled else None,
            column_types.PERCENTS,
        ),
        _column(
            "hot_places", "Hot places", "With --for: where its time goes", _hot_places, _HOT_PLACES
        ),
        findings_column(lambda row: row.findings, lambda *_: False),
    ),
    key=lambda row: (row.member.node, row.member.process.pid),
)
