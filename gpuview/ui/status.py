"""The state of the sources, in words."""

from collections.abc import Iterable, Iterator
from typing import Any

from gpuview.model.polling import policies
from gpuview.model.snapshot import Snapshot
from gpuview.model.units import format_duration
from gpuview.model.world import World
from gpuview.tables.cells import Cell, cell, join
from gpuview.tables.table import Table

_WORST_FIRST = ("failed", "stale", "loading", "ok", "absent")


def _by_label(world: World, names: Iterable[str]) -> dict[str, Snapshot[object]]:
    """Of the sources that are one thing to a person, the one in the worst state."""
    rules = policies(world.settings)
    found: dict[str, list[Snapshot[object]]] = {}
    for name in names:
        found.setdefault(rules[name].label, []).append(world.snapshot(name))
    return {
        label: min(
            snapshots, key=lambda each: (_WORST_FIRST.index(each.status), each.taken_at or 0)
        )
        for label, snapshots in found.items()
    }


def ages(world: World, table: Table[Any]) -> Cell:
    rules = policies(world.settings)
    # The host's processes are read along with the GPUs, and get a word only when they fail.
    uses = (name for name in table.uses if name != "processes" or world.processes.error)
    polled = [*table.needs, *(name for name in uses if rules[name].interval_s)]
    local = {rules[name].label for name in polled if rules[name].local}
    return join(
        cell(f"{label} ", "dim") + _age(snapshot, world.now, label in local)
        for label, snapshot in _by_label(world, polled).items()
        if snapshot.status != "absent"
    )


def _age(snapshot: Snapshot[object], now: float, local: bool) -> Cell:
    age = snapshot.age_s(now)
    if age is None:
        return cell("…", "dim") if snapshot.status == "loading" else cell("failed", "bad")
    if snapshot.status == "stale":
        return cell(f"stale {format_duration(age)}", "warn")
    return cell("live", "good") if local and age < 5 else cell(format_duration(age))


def troubles(world: World, table: Table[Any], has_rows: bool) -> Iterator[Cell]:
    """A line for each source that is unwell. An empty table has room to say so itself."""
    names = (*table.needs, *table.uses)
    told = set() if has_rows else set(_by_label(world, table.needs))
    for label, snapshot in _by_label(world, names).items():
        if snapshot.status == "stale":
            age = format_duration(snapshot.age_s(world.now) or 0)
            yield cell(f"! {label} is {age} old: ", "warn bold") + cell(f"{snapshot.error}", "warn")
        elif snapshot.status == "failed" and label not in told:
            yield cell(f"! {label} failed: ", "bad bold") + cell(f"{snapshot.error}", "bad")
    for warning in dict.fromkeys(filter(None, (world.snapshot(name).warning for name in names))):
        yield cell(f"! {warning}", "warn")


def why_no_data(world: World, names: Iterable[str]) -> list[Cell] | None:
    """None when the sources have answered, so that no rows means that there are none."""
    snapshots = _by_label(world, names)
    statuses = {snapshot.status for snapshot in snapshots.values()}
    if "failed" in statuses:
        wanted, tone, verb = "failed", "bad bold", "failed"
    elif "loading" in statuses:
        asked = [label for label, snapshot in snapshots.items() if snapshot.status == "loading"]
        return [cell(f"Waiting for {' and '.join(asked)}…", "dim")]
    elif statuses == {"absent"}:
        wanted, tone, verb = "absent", "bold", "not found"
    else:
        return None
    lines: list[Cell] = []
    for label, snapshot in snapshots.items():
        if snapshot.status == wanted:
            lines.append(cell(f"{label} {verb}: ", tone) + cell(f"{snapshot.error}"))
            lines += cell(snapshot.fix or "gpuview keeps trying; r tries now.", "dim"), ()
    return lines[:-1]
