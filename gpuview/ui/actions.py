"""Asks what to do, confirms it by name, does it in a thread, and reports what really happened."""

from collections.abc import Callable, Sequence
from signal import Signals
from typing import TYPE_CHECKING, cast

from textual.notifications import SeverityLevel

from gpuview.analysis.gpus import ProcessRow
from gpuview.model.backend import Outcome, Verb
from gpuview.model.hostlist import ranges
from gpuview.model.job import Job
from gpuview.model.text import plural
from gpuview.text.cells import Cell, cell, join
from gpuview.ui.dialogs.confirm import Confirm
from gpuview.ui.dialogs.picker import Picker

if TYPE_CHECKING:
    from gpuview.ui.app import Gpuview

OUTCOMES_SHOWN = 6
SIGNALS = {"TERM": "Ask it to end", "INT": "Interrupt it, as Ctrl-C does", "KILL": "End it at once"}
VERBS = {"cancel": "End it for good", "hold": "Keep it from starting", "release": "Lift a hold"}
ALL_TASKS = "all"


async def signal_processes(
    app: "Gpuview", rows: Sequence[ProcessRow], done: Callable[[], None]
) -> None:
    known = (row.process for row in rows if row.process and row.process.start_ticks is not None)
    processes = list({process.pid: process for process in known if process.pid > 1}.values())
    if not processes or not (actions := app.actions):
        app.notify(
            "That process cannot be verified, or is init.",
            title="Not signalled",
            severity="warning",
        )
        return

    def confirm(name: str | None) -> None:
        if name:
            question = f"Send {name} to {plural(len(processes), 'process')}?"
            names = [_named(str(p.pid), p.user, p.command) for p in processes]
            _confirm(
                app, question, names, lambda: actions.signal(processes, Signals[f"SIG{name}"]), done
            )

    await app.push_screen(Picker("Signal", SIGNALS), confirm)


async def control_jobs(app: "Gpuview", jobs: Sequence[Job], done: Callable[[], None]) -> None:
    if not (actions := app.actions):
        return

    def confirm(verb: str, rows: Sequence[Job]) -> None:
        # A folded row stands for the tasks that the filter kept, and not for its whole array.
        targets = list({job.id: job for row in rows for job in row.members or [row]}.values())
        question = f"{verb.capitalize()} {plural(len(targets), 'job')}?"
        names = [_named(job.id, job.user, job.name + _extent(job)) for job in targets]
        _confirm(app, question, names, lambda: actions.control(targets, cast(Verb, verb)), done)

    def choose_tasks(verb: str | None) -> None:
        if verb and len(jobs) == 1 and jobs[0].tasks > 1:
            picker = Picker(
                f"{verb.capitalize()} which tasks?",
                {ALL_TASKS: ""},
                _task_range,
                "choose, or type a range such as 4-7,9",
            )
            app.push_screen(
                picker, lambda tasks: confirm(verb, [_tasks_of(jobs[0], tasks)]) if tasks else None
            )
        elif verb:
            confirm(verb, jobs)

    await app.push_screen(
        Picker(plural(len(jobs), "job") if len(jobs) > 1 else f"Job {jobs[0].id}", VERBS),
        choose_tasks,
    )


def _task_range(typed: str) -> str:
    ranges(typed)
    return typed


def _tasks_of(array: Job, tasks: str) -> Job:
    if tasks == ALL_TASKS:
        return array
    number = array.array or array.id
    job_id = f"{number}_[{tasks}]" if array.scheduler == "slurm" else f"{number}.{tasks}"
    return array._replace(id=job_id, members=(), tasks=sum(map(len, ranges(tasks))))


def _extent(job: Job) -> str:
    return f" ({plural(job.tasks, 'task')})" if job.tasks > 1 else ""


def _named(identity: str, user: str | None, what: str | None) -> Cell:
    return join([cell(identity, "bold"), cell(user or "", "dim"), cell(what or "")], "  ")


def _confirm(
    app: "Gpuview",
    question: str,
    names: Sequence[Cell],
    act: Callable[[], list[Outcome]],
    done: Callable[[], None],
) -> None:
    def work() -> None:
        app.call_later(_report, app, act())

    def answered(yes: bool | None) -> None:
        if yes:
            done()
            app.run_worker(work, "action", thread=True)

    app.push_screen(Confirm(question, names), answered)


def _report(app: "Gpuview", outcomes: list[Outcome]) -> None:
    failed = [outcome for outcome in outcomes if not outcome.done]
    lines = [outcome.message for outcome in sorted(outcomes)][:OUTCOMES_SHOWN]
    if len(outcomes) > len(lines):
        lines.append(f"… {len(outcomes) - len(failed)} done and {len(failed)} not, in all")
    severity: SeverityLevel = "warning" if failed else "information"
    app.notify("\n".join(lines), severity=severity, timeout=12 if failed else 5, markup=False)
    app.poller.refresh()
