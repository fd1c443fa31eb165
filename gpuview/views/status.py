"""Describes the status of a view's sources: the age of their data, errors and warnings."""

from collections.abc import Iterator
from typing import Any

from gpuview.analysis.state import ClusterState
from gpuview.model import roles
from gpuview.model.readings import NodeReport
from gpuview.model.snapshot import Listing, Snapshot, worst
from gpuview.model.snapshots import Answers
from gpuview.model.source import Source
from gpuview.model.units import format_duration
from gpuview.text.cells import Cell, cell, join
from gpuview.views.needs import ViewSources

LIVE_S = 5
ALL_AGES_FROM = 100

_ROLES_WITH_AN_AGE = (roles.LOCAL_GPUS, roles.QUEUE, roles.NODES, roles.READINGS)


def _by_label(answers: Answers[object]) -> dict[str, Snapshot[object]]:
    """Returns a snapshot for each source label. If sources share a label, the worst status wins."""
    found: dict[str, list[Snapshot[object]]] = {}
    for source, snapshot in answers.items():
        found.setdefault(source.label, []).append(snapshot)
    return {label: worst(snapshots) for label, snapshots in found.items()}


def ages(sources: ViewSources, now: float, width: int) -> Cell:
    """Draws the age of each source's data, for the status bar.

    Some sources are named only on an error: the processes, which are read with the GPUs, and on a
    narrow screen those that only add to the rows, since the keys need the room.
    """

    def is_shown(source: Source[Any, Any], snapshot: Snapshot[object]) -> bool:
        has_an_age = any(source.serves(role) for role in _ROLES_WITH_AN_AGE)
        if snapshot.error:
            return has_an_age or source.serves(roles.PROCESSES)
        return has_an_age and width >= ALL_AGES_FROM

    shown = {
        source: snapshot
        for source, snapshot in sources.listed.items()
        if source in sources.required or is_shown(source, snapshot)
    }
    local = {source.label for source in shown if source.policy.local}
    return join(
        cell(f"{label} ", "dim") + _age(snapshot, now, label in local)
        for label, snapshot in _by_label(shown).items()
        if snapshot.status != "absent"
    )


def _age(snapshot: Snapshot[object], now: float, local: bool) -> Cell:
    age = snapshot.age_s(now)
    rows = snapshot.data.rows if isinstance(snapshot.data, Listing) else ()
    if rows and isinstance(rows[0], NodeReport):  # a reading is older than our copy of it
        age = max(0, now - max(report.taken_at for report in rows))
    if _is_loading(snapshot) and not rows:
        return cell("…", "dim")
    if age is None:
        return cell("failed", "bad")
    if snapshot.status == "stale":
        return cell(f"stale {format_duration(age)}", "warn")
    return cell("live", "good") if local and age < LIVE_S else cell(format_duration(age))


def problems(
    state: ClusterState, sources: ViewSources, has_rows: bool = True, still_loading: bool = True
) -> Iterator[Cell]:
    """Yields a line for each error or warning.

    The errors of an empty table's required sources are left out, since the table shows them.
    """
    yield from (cell(f"! Some figures are missing: {bug}", "bad") for bug in state.bugs)
    shown_in_table = () if has_rows else _by_label(sources.required)
    for label, snapshot in _by_label(sources.listed).items():
        if snapshot.status == "stale":
            age = format_duration(snapshot.age_s(state.now) or 0)
            yield cell(f"! {label} is {age} old: ", "warn bold") + cell(f"{snapshot.error}", "warn")
        elif snapshot.status == "failed" and label not in shown_in_table:
            yield cell(f"! {label} failed: ", "bad bold") + cell(f"{snapshot.error}", "bad")
    if sources.awaits_more_jobs and has_rows:
        yield cell("! Only a part of the queue has been read so far.", "warn")
    listed = sources.listed.items()
    warnings = (source.attributed(each.warning) for source, each in listed if each.warning)
    yield from (cell(f"! {warning}", "warn") for warning in dict.fromkeys(warnings))
    hidden = (source.attributed(each.hidden) for source, each in listed if each.hidden)
    if text := "; ".join(dict.fromkeys(hidden)):
        yield cell(f"{text}.", "warn")
    for source, snapshot in listed:
        if source.serves(roles.GPU_TIME) and snapshot.progress is not None:
            yield cell(f"Prometheus is adding up utilisation: {snapshot.progress:.0%}.", "dim")
    for source, snapshot in sources.required.items():
        if has_rows and source.serves(roles.HISTORY) and snapshot.progress is not None:
            keys = "Esc stops" if still_loading and not snapshot.error else "r goes on"
            loaded = f"Only the newest {snapshot.progress:.0%} is loaded"
            yield cell(f"! {loaded}, so totals are incomplete. {keys}.", "warn")


def _is_loading(snapshot: Snapshot[object]) -> bool:
    return snapshot.status == "loading" or (snapshot.progress is not None and not snapshot.error)


def why_no_data(sources: ViewSources) -> list[Cell] | None:
    """Returns lines that explain why the view has no data: loading, failed or not found.

    Returns None if the sources have answered, so that an empty table really has no rows.
    """
    snapshots = _by_label(sources.required)
    statuses = {"loading" if _is_loading(each) else each.status for each in snapshots.values()}
    if sources.awaits_more_jobs and statuses == {"ok"}:
        return [cell("Reading the queue…", "dim")]
    if "failed" in statuses:
        status = "failed"
        tone = "bad bold"
        verb = "failed"
    elif "loading" in statuses:
        awaited = [label for label, snapshot in snapshots.items() if _is_loading(snapshot)]
        return [cell(f"Waiting for {' and '.join(awaited)}…", "dim")]
    elif statuses == {"absent"}:
        status = "absent"
        tone = "bold"
        verb = "not found"
    else:
        return None
    lines: list[Cell] = []
    for label, snapshot in snapshots.items():
        if snapshot.status == status:
            error = f"{snapshot.error}".removeprefix(f"{label}: ")
            lines.append(cell(f"{label} {verb}: ", tone) + cell(error))
            lines += cell(snapshot.fix or "r tries again now.", "dim"), ()
    return lines[:-1]


def how_to_get_utilisation(state: ClusterState) -> list[Cell]:
    if not state.snapshots.are_absent(roles.READINGS):
        return []
    return [cell("For other nodes' utilisation, add --prometheus, --gpudash or --ssh.", "dim")]
