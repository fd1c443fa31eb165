"""Asks which action to take, has it confirmed with each target named, and shows the outcome."""

from collections.abc import Iterable, Sequence
from signal import Signals
from typing import Any

from textual.app import App
from textual.notifications import SeverityLevel
from textual.widget import Widget

from gpuview.analysis.gpus.held_gpu import ProcessRow
from gpuview.model.backend import Outcome
from gpuview.model.text import plural
from gpuview.text.cells import Cell, cell, join
from gpuview.ui.dialogs.confirm import Confirm
from gpuview.ui.dialogs.picker import pick
from gpuview.ui.messages import ActionConfirmed

OUTCOMES_SHOWN = 6
SIGNALS = {"TERM": "Ask it to end", "INT": "Interrupt it, as Ctrl-C does", "KILL": "End it at once"}


def signal_processes(sender: Widget, rows: Sequence[ProcessRow]) -> None:
    """Asks which signal to send. If the user confirms, `sender` posts ActionConfirmed."""
    known = (row.process for row in rows if row.process and row.process.start_ticks is not None)
    processes = list({process.pid: process for process in known if process.pid > 1}.values())
    if not processes:
        sender.notify(
            "Not signalled: that process is on another host, cannot be verified, or is init.",
            severity="warning",
        )
        return

    def confirm(name: str) -> None:
        question = f"Send {name} to {plural(len(processes), 'process')}?"
        targets = [target_line(str(each.pid), each.user, each.command) for each in processes]
        action = ActionConfirmed(
            f"send {name} to {listed(str(each.pid) for each in processes)}",
            lambda actions: actions.signal(processes, Signals[f"SIG{name}"]),
        )
        ask_to_confirm(sender, question, targets, action)

    pick(sender.app, "Signal", SIGNALS, confirm, preselect=False)


def listed(names: Iterable[str]) -> str:
    first, *others = names
    return f"{first} and {len(others):,} more" if others else first


def target_line(identity: str, user: str | None, what: str | None) -> Cell:
    return join([cell(identity, "bold"), cell(user or "", "dim"), cell(what or "")], "  ")


def ask_to_confirm(
    sender: Widget, question: str, targets: Sequence[Cell], action: ActionConfirmed
) -> None:
    def answered(yes: bool | None) -> None:
        if yes:
            sender.post_message(action)

    sender.app.push_screen(Confirm(question, targets), answered)


def show_outcomes(app: App[Any], outcomes: Sequence[Outcome]) -> None:
    if not outcomes:
        return
    failed = [outcome for outcome in outcomes if not outcome.done]
    lines = [outcome.message for outcome in sorted(outcomes)][:OUTCOMES_SHOWN]
    if len(outcomes) > len(lines):
        lines.append(f"… {len(outcomes) - len(failed)} done and {len(failed)} not, in all")
    severity: SeverityLevel = "warning" if failed else "information"
    app.notify("\n".join(lines), severity=severity, timeout=12 if failed else 5, markup=False)
