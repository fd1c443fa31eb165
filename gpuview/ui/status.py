"""The state of the sources, in words."""

from collections.abc import Iterable, Iterator
from typing import Any

from gpuview.model.polling import policies
from gpuview.model.readings import NodeReport
from gpuview.model.snapshot import Listing, Snapshot
from gpuview.model.units import format_duration
from gpuview.model.world import World
from gpuview.tables.table import Table
from gpuview.text.cells import Cell, cell, join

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
    uses = (
        name for name in table.fallback + table.uses if name != "processes" or world.processes.error
    )
    polled = [
        *table.needs,
        *(name for name in uses if rules[name].interval_s and "_past" not in name),
    ]
    local = {rules[name].label for name in polled if rules[name].local}
    return join(
        cell(f"{label} ", "dim") + _age(snapshot, world.now, label in local)
        for label, snapshot in _by_label(world, polled).items()
        if snapshot.status != "absent"
    )


def _age(snapshot: Snapshot[object], now: float, local: bool) -> Cell:
    age = snapshot.age_s(now)
    reports = snapshot.data.rows if isinstance(snapshot.data, Listing) else ()
    if reports and isinstance(reports[0], NodeReport):  # a reading is older than our copy of it
        age = max(0, now - max(report.taken_at for report in reports))
    if _is_loading(snapshot) and not reports:
        return cell("…", "dim")
    if age is None:
        return cell("failed", "bad")
    if snapshot.status == "stale":
        return cell(f"stale {format_duration(age)}", "warn")
    return cell("live", "good") if local and age < 5 else cell(format_duration(age))


def troubles(
    world: World, table: Table[Any], has_rows: bool, loading: bool = True
) -> Iterator[Cell]:
    """A line for each source that is unwell. An empty table has room to say so itself."""
    names = table.sources
    told = set() if has_rows else set(_by_label(world, table.needed(world)))
    for label, snapshot in _by_label(world, names).items():
        if snapshot.status == "stale":
            age = format_duration(snapshot.age_s(world.now) or 0)
            yield cell(f"! {label} is {age} old: ", "warn bold") + cell(f"{snapshot.error}", "warn")
        elif snapshot.status == "failed" and label not in told:
            yield cell(f"! {label} failed: ", "bad bold") + cell(f"{snapshot.error}", "bad")
    for warning in dict.fromkeys(filter(None, (world.snapshot(name).warning for name in names))):
        yield cell(f"! {warning}", "warn")
    for name in table.needs if has_rows else ():
        if name.endswith("_history") and (progress := world.snapshot(name).progress) is not None:
            then = "Esc stops" if loading and not world.snapshot(name).error else "r goes on"
            yield cell(
                f"! Only the newest {progress:.0%} is loaded, so totals are incomplete. {then}.",
                "warn",
            )


def _is_loading(snapshot: Snapshot[object]) -> bool:
    return snapshot.status == "loading" or (snapshot.progress is not None and not snapshot.error)


def why_no_data(world: World, names: Iterable[str]) -> list[Cell] | None:
    """None when the sources have answered, so that no rows means that there are none."""
    snapshots = _by_label(world, names)
    statuses = {"loading" if _is_loading(each) else each.status for each in snapshots.values()}
    if "failed" in statuses:
        wanted, tone, verb = "failed", "bad bold", "failed"
    elif "loading" in statuses:
        asked = [label for label, snapshot in snapshots.items() if _is_loading(snapshot)]
        return [cell(f"Waiting for {' and '.join(asked)}…", "dim")]
    elif statuses == {"absent"}:
        wanted, tone, verb = "absent", "bold", "not found"
    else:
        return None
    lines: list[Cell] = []
    for label, snapshot in snapshots.items():
        if snapshot.status == wanted:
            lines.append(
                cell(f"{label} {verb}: ", tone)
                + cell(f"{snapshot.error}".removeprefix(f"{label}: "))
            )
            lines += cell(snapshot.fix or "r tries again now.", "dim"), ()
    return lines[:-1]
