"""Asks what to do with jobs, and has it confirmed with the command shown."""

from collections.abc import Mapping, Sequence
from functools import partial

from textual.widget import Widget

from gpuview.analysis.state import ClusterState
from gpuview.model.actions import JobAction, Signal, Verb, verb_of
from gpuview.model.hostlist import compress_numbers, ranges
from gpuview.model.job import Job, JobId, JobRow
from gpuview.model.text import plural
from gpuview.schedulers.dialects import DIALECTS
from gpuview.text.cells import cell
from gpuview.ui.actions import ask_to_confirm, listed, target_line
from gpuview.ui.dialogs.picker import pick
from gpuview.ui.messages import ActionConfirmed
from gpuview.ui.screens.script import ScriptScreen
from gpuview.views.jobs import offered_actions as offered
from gpuview.views.jobs.remedy import remedy

ALL_TASKS = "all"
_VERBS: Mapping[str, Verb] = {"cancel": "cancel", "hold": "hold", "release": "release"}


class JobDialogs:
    """The dialogs that choose an action on jobs.

    On confirmation, `sender` posts ActionConfirmed.
    """

    def __init__(self, sender: Widget, rows: Sequence[JobRow], state: ClusterState) -> None:
        self._sender, self._rows, self._state = sender, rows, state
        self._pick = partial(pick, sender.app, preselect=False)
        self._remedy = remedy(rows[0], state) if len(rows) == 1 else None

    def open(self) -> None:
        rows = self._rows
        title = plural(len(rows), "job") if len(rows) > 1 else f"Job {rows[0].job.id}"
        if choices := offered.menu(offered.jobs_of(rows), self._remedy):
            self._pick(title, choices, self._chosen)
        else:
            self._sender.notify("Nothing can be done to a job that has ended here.", timeout=3)

    def _chosen(self, choice: str) -> None:
        jobs = offered.jobs_of(self._rows)
        waiting = [job for job in jobs if job.state == "PENDING"]
        if choice in _VERBS:
            self._choose_tasks(_VERBS[choice])
        elif choice == offered.START_NOW and self._remedy and self._remedy.update:
            self._confirm(self._remedy.update, waiting)
        elif choice == "requeue":
            self._choose_what_to_requeue()
        elif choice == "signal":
            running = [job for job in jobs if job.state == "RUNNING"]
            self._pick("Signal", offered.SIGNALS, partial(self._choose_receiver, running))
        else:
            setting = offered.SETTINGS[choice]

            def checked(text: str) -> str:
                setting.read(text)  # raises ValueError
                return text

            def confirm(text: str) -> None:
                self._confirm(setting.read(text), waiting)

            self._pick(
                f"New {choice}",
                setting.choices(waiting[0], self._state),
                confirm,
                checked,
                setting.hint,
            )

    def _choose_receiver(self, jobs: Sequence[Job], name: str) -> None:
        def confirm(receiver: str) -> None:
            self._confirm(Signal(name, to_steps=receiver == "steps"), jobs)

        self._pick(f"Send {name} to", offered.RECEIVERS, confirm)

    def _choose_tasks(self, verb: Verb) -> None:
        rows = self._rows

        def confirm(tasks: str) -> None:
            chosen = rows if tasks == ALL_TASKS else _tasks_of(rows[0], tasks)
            self._confirm(verb, offered.targets_of(verb, offered.jobs_of(chosen)))

        if len(rows) == 1 and rows[0].job.tasks > 1:
            hint = "choose, or type a range such as 4-7,9"
            self._pick(
                f"{verb.capitalize()} which tasks?", {ALL_TASKS: ""}, confirm, _task_range, hint
            )
        else:
            confirm(ALL_TASKS)

    def _choose_what_to_requeue(self) -> None:
        groups = offered.groups_to_requeue(self._rows, self._state)
        if len(groups) == 1:
            self._requeue(*groups.values())
            return
        notes = {name: plural(len(jobs), "task") for name, jobs in groups.items()}
        self._pick("Requeue which tasks?", notes, lambda name: self._requeue(groups[name]))

    def _requeue(self, jobs: Sequence[Job]) -> None:
        is_one_family = len({job.number for job in jobs}) == 1
        if is_one_family and any(offered.is_forgotten(job, self._state) for job in jobs):
            self._sender.notify("Slurm has forgotten it, so it cannot be requeued.", timeout=8)
            self._sender.app.push_screen(ScriptScreen(self._state, jobs[0], jobs))
        else:
            self._confirm("requeue", jobs)

    def _name(self, job: Job) -> str:
        has_several = self._state.settings.clusters and job.cluster
        return f"{job.id} on {job.cluster}" if has_several else job.id

    def _confirm(self, action: JobAction, jobs: Sequence[Job]) -> None:
        verb = verb_of(action)
        if not jobs:
            self._sender.notify(f"There is nothing to {verb} among those tasks.", timeout=3)
            return
        lines = [
            *(cell(text, "warn") for text in offered.warnings(action, jobs)),
            *(target_line(self._name(job), job.user, job.name + _task_count(job)) for job in jobs),
            *(
                cell(f"$ {command}", "dim")
                for command in offered.commands(action, jobs, self._state)
            ),
        ]
        confirmed = ActionConfirmed(
            f"{verb} {listed(map(self._name, jobs))}", lambda actions: actions.control(jobs, action)
        )
        ask_to_confirm(
            self._sender, f"{verb.capitalize()} {plural(len(jobs), 'job')}?", lines, confirmed
        )


def _task_range(typed: str) -> str:
    ranges(typed)  # raises ValueError
    return typed


def _tasks_of(row: JobRow, tasks: str) -> list[JobRow]:
    """Returns the row's tasks that lie in the range, each in the state in which it was shown."""
    array, members = row.job, row.members or [row]
    job_id = DIALECTS[array.scheduler].tasks_id(array.number, tasks)
    typed = JobId.parse(job_id)
    in_range = [each for each in members if typed.covers(JobId.parse(each.job.id))]
    started = [each for each in in_range if each.job.state != "PENDING"]
    waiting = [each.job for each in in_range if each.job.state == "PENDING"]
    return [*started, *(JobRow(_only_tasks(job, typed)) for job in waiting)]


def _only_tasks(job: Job, typed: JobId) -> Job:
    kept = [task for task in sorted(job.task_numbers) if any(task in span for span in typed.tasks)]
    if len(kept) == job.tasks:
        return job
    job_id = DIALECTS[job.scheduler].tasks_id(job.number, compress_numbers(kept))
    return job._replace(id=job_id, tasks=len(kept))


def _task_count(job: Job) -> str:
    return f" ({plural(job.tasks, 'task')})" if job.tasks > 1 else ""
