"""What can be done to some jobs, with the words, the commands and the warnings for each."""

import math
import re
import shlex
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from gpuview.analysis.log_paths import my_queues
from gpuview.analysis.state import ClusterState
from gpuview.analysis.verdicts.judge import cause_of_run
from gpuview.model.actions import JobAction, Signal, Update, Verb
from gpuview.model.job import FAILED_STATES, Job, JobRow
from gpuview.model.units import MINUTE, parse_time_limit
from gpuview.schedulers.commands import batches, command_lines, records_of
from gpuview.schedulers.dialects import DIALECTS
from gpuview.views.jobs.array_page import examined_tasks
from gpuview.views.jobs.remedy import Remedy

START_NOW, NONE = "start now", "none"
SURELY_POLLED_S = 2 * MINUTE
SIGNALS = {
    "USR1": "By custom: save a checkpoint",
    "USR2": "",
    "TERM": "Ask it to end",
    "INT": "Interrupt it, as Ctrl-C does",
    "HUP": "",
}
RECEIVERS = {"script": "The batch script's shell alone", "steps": "The tasks that srun has started"}

_DEPENDENCY = re.compile(
    r"(after(any|ok|notok|corr|burstbuffer)?(:\d+(_\d+)?(\+\d+)?)+|singleton)", re.ASCII
)


class Setting(NamedTuple):
    """A setting of a pending job that the user can change, and how to read its new value."""

    hint: str
    read: Callable[[str], Update]  # raises ValueError
    choices: Callable[[Job, ClusterState], Mapping[str, str]] = lambda *_: {}


def _time_limit(text: str) -> Update:
    seconds = parse_time_limit(text)
    return Update(time_s=seconds if seconds == math.inf else math.ceil(seconds / MINUTE) * MINUTE)


def _partition(text: str) -> Update:
    if not re.fullmatch(r"\w[\w.-]*(,\w[\w.-]*)*", text):
        raise ValueError(f"'{text}' is not a partition, or several with commas between")
    return Update(partition=text)


def _partitions(job: Job, state: ClusterState) -> Mapping[str, str]:
    nodes = (
        node
        for node in state.schedule.nodes
        if node.cluster == job.cluster and (node.gpus or not job.gpus)
    )
    return dict.fromkeys(
        sorted({name for node in nodes for name in node.partitions} - {job.partition}), ""
    )


def _throttle(text: str) -> Update:
    if text != NONE and not re.fullmatch(r"[0-9]{1,7}", text):
        raise ValueError(f"'{text}' is not a number of tasks")
    return Update(throttle=0 if text == NONE else int(text))


def _dependency(text: str) -> Update:
    if text != NONE and not all(map(_DEPENDENCY.fullmatch, re.split("[,?]", text))):
        raise ValueError(f"'{text}' is not a dependency such as afterok:4821")
    return Update(dependency="" if text == NONE else text)


SETTINGS = {
    "time limit": Setting("as in sbatch: 120, 8:00:00 or 1-12", _time_limit),
    "partition": Setting("choose, or type a name", _partition, _partitions),
    "throttle": Setting("how many tasks may run at once", _throttle, lambda *_: {NONE: "No limit"}),
    "dependency": Setting(
        "such as afterok:4821", _dependency, lambda *_: {NONE: "It waits for no job"}
    ),
}


def jobs_of(rows: Sequence[JobRow]) -> list[Job]:
    """Returns the jobs that the rows stand for, each once.

    A folded row stands for the tasks that the filter kept, and not for its whole array.
    """
    return list({each.job.key: each.job for row in rows for each in row.members or [row]}.values())


def targets_of(verb: Verb, jobs: Sequence[Job]) -> list[Job]:
    """Returns the jobs to which the verb applies. A hold does not stop a running job."""
    if verb == "requeue":
        return [job for job in jobs if job.state != "PENDING"]
    if verb == "cancel":
        return [job for job in jobs if not job.has_ended]
    waiting = [job for job in jobs if job.state == "PENDING"]
    if verb == "release":
        return [job for job in waiting if DIALECTS[job.scheduler].is_held(job)]
    # In Grid Engine a dependency shows as a hold too, and its owner may add her own.
    return [job for job in waiting if job.dependency or not DIALECTS[job.scheduler].is_held(job)]


def menu(jobs: Sequence[Job], remedy: Remedy | None) -> dict[str, str]:
    waiting = [job for job in jobs if job.state == "PENDING"]
    entries = (
        (START_NOW, "change", remedy.text if remedy else "", remedy and remedy.update),
        ("cancel", "cancel", "End it for good", targets_of("cancel", jobs)),
        ("hold", "hold", "Keep it from starting", targets_of("hold", jobs)),
        ("release", "release", "Lift a hold", targets_of("release", jobs)),
        ("requeue", "requeue", "Run it again from its start", targets_of("requeue", jobs)),
        ("signal", "signal", "Such as USR1", any(job.state == "RUNNING" for job in jobs)),
        ("time limit", "change", "Change it", waiting),
        ("partition", "change", "Change it", waiting),
        ("throttle", "change", "How many tasks run at once", any(job.array for job in waiting)),
        ("dependency", "change", "Change or clear it", waiting),
    )
    dialects = {DIALECTS[job.scheduler] for job in jobs}
    return {
        name: note
        for name, verb, note, applies in entries
        if applies and all(verb in each.verbs for each in dialects)
    }


def groups_to_requeue(rows: Sequence[JobRow], state: ClusterState) -> dict[str, list[Job]]:
    """Returns the named groups of jobs that the user may choose to requeue.

    An array has its failed tasks, the tasks with each cause, and all tasks that have run. Other
    rows have only the last group.
    """
    is_array = len(rows) == 1 and rows[0].members
    tasks = examined_tasks(rows[0], state) if is_array else []
    groups: dict[str, list[Job]] = defaultdict(list)
    for task in tasks:
        cause = cause_of_run(task)
        if task.job.state in FAILED_STATES or (cause and cause.severity == "bad"):
            groups["failed"].append(task.job)
            groups[cause.brief if cause else "no known cause"].append(task.job)
    everything = [task.job for task in tasks] or jobs_of(rows)
    return {**groups, "all that have run": targets_of("requeue", everything)}


def is_forgotten(job: Job, state: ClusterState) -> bool:
    """Returns whether the controller has surely dropped this ended job of mine.

    It keeps a job for some minutes after its end. In doubt this is False, so that it is asked.
    """
    ended_long_ago = job.has_ended and state.now - (job.end or state.now) >= SURELY_POLLED_S
    if not ended_long_ago or job.user != state.me:
        return False
    queues = [queue for queue in my_queues(state.snapshots, job) if queue.would_have(job)]
    mine = (each for queue in queues for each in (*queue.ended, *queue.by_user.get(state.me, ())))
    return bool(queues) and all(each.key != job.key for each in mine)


def warnings(action: JobAction, jobs: Sequence[Job]) -> Iterator[str]:
    if action == "requeue":
        yield "The rerun overwrites the log."
        if not all(job.has_ended for job in jobs):
            yield "What runs now is killed first."
    elif isinstance(action, Signal):
        who = (
            "A task that does not handle it" if action.to_steps else "A script with no trap for it"
        )
        yield f"{who} dies of {action.name}, and the job with it."


def commands(action: JobAction, jobs: Sequence[Job], state: ClusterState) -> Iterator[str]:
    """Yields the command lines that will run, unless a job changes its state meanwhile."""
    for batch in batches(jobs, state.settings.cluster_names):
        answers = state.schedule.of(batch.targets[0])
        listed = records_of(batch.targets, answers.queue.rows if answers and answers.queue else ())
        records = {job.id: listed[job.id] or [job] for job in batch.targets}
        yield from map(shlex.join, command_lines(action, batch, records))
