"""What Slurm's ids, reasons and file patterns mean."""

import math
import os
import re
import shlex
from collections.abc import Sequence

from gpuview.model.actions import JobAction, Signal, Update
from gpuview.model.finding import Finding
from gpuview.model.hostlist import compress, short_name
from gpuview.model.job import UNKNOWN_TYPE, Job, JobId, Options
from gpuview.model.job_size import JobSize
from gpuview.model.log import LogQuery
from gpuview.model.node import GpuSlot, Node
from gpuview.model.partition import Submission
from gpuview.model.text import clean, original
from gpuview.model.units import MIB, MINUTE, format_clock
from gpuview.schedulers.dialect import Dialect
from gpuview.schedulers.slurm.option_words import words_to_resize
from gpuview.schedulers.slurm.reasons import NOT_TOLD, explain_hold, explain_reason
from gpuview.schedulers.slurm.submit_line import arguments_in

NO_TASK = 4294967294  # what Slurm puts for %a outside an array
OWN_STEP = "gpuview"  # the name of gpuview's steps, which are no evidence about their job
# A requeued job would wait for two minutes. But a node refuses, and so fails, a job that starts
# again within the second in which its last run ended.
RESTART_SOON = "StartTime=now+3"


class SlurmDialect(Dialect):
    name = "slurm"
    title = "Slurm"
    has_queue_positions = True
    can_plan = True
    has_steps = True
    has_node_events = True
    no_log_signal = 53
    verbs = (*Dialect.verbs, "requeue", "change", "signal")

    def process_ids(self, job: Job) -> tuple[str, ...]:
        return (job.raw_id,)

    def tasks_id(self, array: str, tasks: str) -> str:
        return f"{array}_[{tasks}]"

    def is_held(self, job: Job) -> bool:
        return job.priority == 0

    def is_eligible(self, job: Job) -> bool:
        return job.reason in (None, "Resources", "Priority")

    def why_waiting(self, job: Job) -> Finding:
        if job.reason is None and job.priority is None:
            return NOT_TOLD
        finding = explain_reason(job.reason or "")
        if job.flags and (finding.kind == "held" or self.is_held(job)):
            return explain_hold(job)
        if job.dependency and finding.kind == "dependency":
            return finding._replace(message=f"It waits for another job: {job.dependency}.")
        return finding

    def meets_constraint(self, node: Node, constraint: str | None) -> bool:
        if not constraint or set(constraint) & set("[]()*"):  # counts and groups are not checked
            return True
        choices = (set(choice.replace(",", "&").split("&")) for choice in constraint.split("|"))
        return any(choice <= set(node.features) for choice in choices)

    def log_file(self, job: Job, pattern: str, stream: str) -> LogQuery:
        name = "slurm-%A_%a" if job.array else "slurm-%j"
        default = f"{name}.err" if stream == "stderr" else f"{name}.out"
        return LogQuery(clean(_log_path(job, pattern or default)))

    def dependencies(self, job: Job) -> list[str]:
        return re.findall(
            r"(\d+(?:_\d+)?)(?:_\*)?(?:\+\d+)?(?:\(\w+\))?(?=[:,?]|$)", job.dependency or ""
        )

    def exclude_option(self, nodes: Sequence[str]) -> str:
        return f"--exclude={compress(nodes)}"

    def size_options(self, job: Job, size: JobSize, submitted: Options | None) -> list[str] | None:
        if not (size.mem_bytes or size.cpus or size.gpus):
            return [f"--time={format_clock(size.time_s)}"] if size.time_s else []
        try:
            return None if submitted is None else words_to_resize(job, size, submitted)
        except ValueError:
            return None

    def submission_options(self, submission: Submission) -> str:
        named = submission._asdict().items()
        return " ".join(f"--{name}={shlex.quote(value)}" for name, value in named if value)

    def request_options(
        self, node: Node, slot: GpuSlot, submission: Submission, time_s: float | None
    ) -> str:
        options = [self.submission_options(submission)]
        options += [] if node.in_my_cluster else [f"--clusters={node.cluster}"]
        options.append("--gres=gpu:1" if slot.type == UNKNOWN_TYPE else f"--gres=gpu:{slot.type}:1")
        if slot.label:  # Slurm does not know the site's labels, so only the node's name gets one
            options.append(f"--nodelist={node.name}")
        if time_s:
            options.append(f"--time={max(1, time_s // MINUTE):.0f}")
        return " ".join(filter(None, options))

    def commands(
        self, action: JobAction, ids: Sequence[str], shown: Job | None = None
    ) -> list[list[str]]:
        # Slurm does not accept an id that includes the array's throttle.
        ids = [f"{job_id.partition('%')[0]}]" if "%" in job_id else job_id for job_id in ids]
        match action:
            case "cancel":
                only_waiting = ["--state=PENDING"] if shown and shown.state == "PENDING" else []
                return [["scancel", *only_waiting, *ids]]
            case "requeue":
                listed = ",".join(ids)
                only_running = ["Incomplete"] if shown and not shown.has_ended else []
                return [
                    ["scontrol", "requeue", *only_running, listed],
                    ["scontrol", "update", f"JobId={listed}", RESTART_SOON],
                ]
            case Signal(name, to_steps):
                return [["scancel", f"--signal={name}", *([] if to_steps else ["--batch"]), *ids]]
            case Update(throttle=throttle):
                arrays = dict.fromkeys(job_id.partition("_")[0] for job_id in ids)
                listed = ",".join(ids if throttle is None else arrays)
                return [["scontrol", "update", f"JobId={listed}", *_settings(action)]]
        # The owner can release a 'uhold', even one that an admin has set.
        return [["scontrol", "uhold" if action == "hold" else action, *ids]]

    def script_arguments(self, job: Job) -> Sequence[str]:
        return arguments_in(job.submit_line or "")

    def shell_command(self, job: Job) -> list[str] | None:
        """Returns the srun command that opens a shell in the job.

        It ends with `true`, since a shell that exits with an error would leave a failed step in the
        job's record.
        """
        node = job.batch_host or job.nodes[0]
        shell = "/bin/sh", "-c", '"${SHELL:-/bin/bash}"; true'
        return ["srun", *step_in(job.id, job.raw_id), "-w", node, "-N1", "-n1", "--pty", *shell]


SLURM = SlurmDialect()


def step_in(job_id: str, raw_id: str, within_s: int = 5) -> list[str]:
    """Returns srun's options for an extra step in a job, which starts in `within_s` or fails."""
    parts = JobId.parse(job_id)
    target = [f"--jobid={raw_id}"]
    if parts.component is not None:
        target = [f"--jobid={parts.number}", f"--het-group={parts.component}"]
    # Without --mem=0, Slurm 24.11 refuses it while another step has the job's memory.
    return ["--overlap", "--mem=0", f"--immediate={within_s}", f"--job-name={OWN_STEP}", *target]


def task_on_each(nodes: Sequence[str]) -> list[str]:
    """Returns srun's options for one task on each node.

    They override the site's defaults, so that the step takes no MPI ports and no task is killed
    because another one has ended.
    """
    layout = "-w", compress(nodes), f"-N{len(nodes)}", f"-n{len(nodes)}", "--ntasks-per-node=1"
    return ["--mpi=none", "--wait=0", "--kill-on-bad-exit=0", *layout]


def _settings(update: Update) -> list[str]:
    time_s = update.time_s
    named = {
        "TimeLimit": "UNLIMITED" if time_s == math.inf else time_s and format_clock(time_s),
        "MinMemoryNode": update.mem_bytes and update.mem_bytes // MIB,
        "Partition": update.partition,
        "ArrayTaskThrottle": update.throttle,
        "Dependency": update.dependency,
    }
    return [f"{name}={value}" for name, value in named.items() if value is not None]


def _log_path(job: Job, pattern: str) -> str:
    parts = JobId.parse(job.id)
    task = parts.tasks[0][0] if parts.tasks else NO_TASK
    own = JobId.parse(job.raw_id).number
    numbers = {
        "A": parts.number if parts.tasks else own,
        "a": task, "b": task % 10, "j": own, "J": own, "n": 0, "t": 0,
        "r": job.restarts or 0,
    }  # fmt: skip
    host = job.batch_host or next(iter(job.nodes), "%N")
    words = {"%": "%", "N": short_name(host), "s": "batch", "u": job.user, "x": original(job.name)}
    words["S"] = job.run_id or "%S"

    def replacement(match: re.Match[str]) -> str:
        width, letter = match.groups()
        if letter in numbers:
            return str(numbers[letter]).zfill(min(int(width or 0), 10))
        return words.get(letter, match[0])

    if "\\" in pattern:  # a backslash turns the patterns off
        path = pattern.replace("\\", "")
    else:
        path = re.sub(r"%(\d{0,4})(.)", replacement, pattern)
    return os.path.join(original(job.workdir or ""), path)
