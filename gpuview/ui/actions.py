"""Asks what to do, has it confirmed with each target named, and shows what really happened."""

from collections.abc import Iterable, Sequence
from functools import partial
from signal import Signals
from typing import Any, cast

from textual.app import App
from textual.notifications import SeverityLevel
from textual.widget import Widget

from gpuview.analysis.gpus import ProcessRow
from gpuview.model.backend import Outcome
from gpuview.model.hostlist import ranges
from gpuview.model.job import Job, JobId, JobRow, Verb
from gpuview.model.text import plural
from gpuview.schedulers.dialects import DIALECTS
from gpuview.text.cells import Cell, cell, join
from gpuview.ui.dialogs.confirm import Confirm
from gpuview.ui.dialogs.picker import pick
from gpuview.ui.messages import ActionConfirmed

OUTCOMES_SHOWN = 6
SIGNALS = {"TERM": "Ask it to end", "INT": "Interrupt it, as Ctrl-C does", "KILL": "End it at once"}
VERBS = {"cancel": "End it for good", "hold": "Keep it from starting", "release": "Lift a hold"}
ALL_TASKS = "all"


def signal_processes(sender: Widget, rows: Sequence[ProcessRow]) -> None:
    """If the user confirms, the sender posts ActionConfirmed."""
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
        targets = [_target(str(each.pid), each.user, each.command) for each in processes]
        action = ActionConfirmed(
            f"send {name} to {_listed(str(each.pid) for each in processes)}",
            lambda actions: actions.signal(processes, Signals[f"SIG{name}"]),
        )
        _confirm(sender, question, targets, action)

    pick(sender.app, "Signal", SIGNALS, confirm, preselect=False)


def control_jobs(sender: Widget, rows: Sequence[JobRow], names_clusters: bool) -> None:
    """If the user confirms, the sender posts ActionConfirmed."""
    first = rows[0].job

    def confirm(verb: str, chosen: Sequence[JobRow]) -> None:
        # A folded row stands for the tasks that the filter kept, and not for its whole array.
        jobs = list(
            {each.job.key: each.job for row in chosen for each in row.members or [row]}.values()
        )
        question = f"{verb.capitalize()} {plural(len(jobs), 'job')}?"
        targets = [
            _target(_job_name(job, names_clusters), job.user, job.name + _task_count(job))
            for job in jobs
        ]
        action = ActionConfirmed(
            f"{verb} {_listed(_job_name(job, names_clusters) for job in jobs)}",
            lambda actions: actions.control(jobs, cast(Verb, verb)),
        )
        _confirm(sender, question, targets, action)

    def confirm_tasks(verb: str, tasks: str) -> None:
        confirm(verb, rows if tasks == ALL_TASKS else _tasks_of(rows[0], tasks))

    def choose_tasks(verb: str) -> None:
        if len(rows) == 1 and first.tasks > 1:
            question, hint = (
                f"{verb.capitalize()} which tasks?",
                "choose, or type a range such as 4-7,9",
            )
            pick(
                sender.app,
                question,
                {ALL_TASKS: ""},
                partial(confirm_tasks, verb),
                _task_range,
                hint,
                preselect=False,
            )
        else:
            confirm(verb, rows)

    pick(
        sender.app,
        plural(len(rows), "job") if len(rows) > 1 else f"Job {first.id}",
        VERBS,
        choose_tasks,
        preselect=False,
    )


def _task_range(typed: str) -> str:
    ranges(typed)  # raises ValueError
    return typed


def _tasks_of(row: JobRow, tasks: str) -> list[JobRow]:
    """The tasks of the range that were shown as running, and the others as waiting."""
    array, members = row.job, row.members or [row]
    job_id = DIALECTS[array.scheduler].tasks_id(array.number, tasks)
    typed = JobId.parse(job_id)
    in_range = [each for each in members if typed.covers(JobId.parse(each.job.id))]
    started = [each for each in in_range if each.job.state != "PENDING"]
    if started and len(started) == len(in_range):
        return started
    count = sum(map(len, typed.tasks)) - len(started)
    return [*started, JobRow(array._replace(id=job_id, state="PENDING", tasks=count))]


def _listed(names: Iterable[str]) -> str:
    first, *others = names
    return f"{first} and {len(others):,} more" if others else first


def _job_name(job: Job, names_cluster: bool) -> str:
    return f"{job.id} on {job.cluster}" if names_cluster and job.cluster else job.id


def _task_count(job: Job) -> str:
    return f" ({plural(job.tasks, 'task')})" if job.tasks > 1 else ""


def _target(identity: str, user: str | None, what: str | None) -> Cell:
    return join([cell(identity, "bold"), cell(user or "", "dim"), cell(what or "")], "  ")


def _confirm(
    sender: Widget, question: str, targets: Sequence[Cell], action: ActionConfirmed
) -> None:
    def answered(yes: bool | None) -> None:
        if yes:
            sender.post_message(action)

    sender.app.push_screen(Confirm(question, targets), answered)


def show_outcomes(app: App[Any], outcomes: Sequence[Outcome]) -> None:
    failed = [outcome for outcome in outcomes if not outcome.done]
    lines = [outcome.message for outcome in sorted(outcomes)][:OUTCOMES_SHOWN]
    if len(outcomes) > len(lines):
        lines.append(f"… {len(outcomes) - len(failed)} done and {len(failed)} not, in all")
    severity: SeverityLevel = "warning" if failed else "information"
    app.notify("\n".join(lines), severity=severity, timeout=12 if failed else 5, markup=False)
