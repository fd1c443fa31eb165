"""The reports' names, help and options. What each one prints is in views.py."""

from argparse import Action, ArgumentParser
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from gpuview.model.gpu_time import NOTICE_OVER_GPU_HOURS
from gpuview.model.readings import WINDOWS
from gpuview.model.units import parse_duration
from gpuview.reports.output import UsageError
from gpuview.schedulers.slurm.sbatch import EXCLUSIVE, PLANNED

SBATCH = "sbatch "  # sets the options of a plan apart from the filter's

Options = Mapping[str, Any]  # only the options that were given


class Command(NamedTuple):
    help: str
    add_options: Callable[[ArgumentParser], object] | None = None


def duration_of(options: Options, name: str, flag: str) -> float | None:
    try:
        return parse_duration(options[name]) if name in options else None
    except ValueError as error:
        raise UsageError(f"{flag}: {error}") from None


def complete_job_ids(argument: Action, and_files: bool = False) -> None:
    """Tells shtab to complete the argument with job ids, by the functions in completion.py."""
    function = "_gpuview_ids_and_files" if and_files else "_gpuview_ids"
    vars(argument)["complete"] = {"bash": function, "zsh": function, "tcsh": "`gpuview job-ids`"}


def _add_gpus_options(parser: ArgumentParser) -> None:
    parser.add_argument("--cluster", action="store_true", help="the GPUs of every node")


def _add_procs_options(parser: ArgumentParser) -> None:
    parser.add_argument("--all", action="store_true", help="every process of this host")


def _add_free_options(parser: ArgumentParser) -> None:
    parser.add_argument("--time", help="for a job this long, as in sbatch: 120, 8:00:00 or 1-12")


def _add_sge_option(parser: ArgumentParser) -> None:
    parser.add_argument("--sge", action="store_true", help="Grid Engine's, even if Slurm is there")


def _add_hosts_options(parser: ArgumentParser) -> None:
    parser.add_argument("-q", dest="queue", action="append", help="only this queue")
    parser.add_argument("-e", dest="host", action="extend", nargs="+", help="only these hosts")


def _add_jobs_options(parser: ArgumentParser) -> None:
    parser.add_argument("--here", action="store_true", help="only those on this node")
    _add_sge_option(parser)
    _add_hosts_options(parser)


def _add_timeline_options(parser: ArgumentParser) -> None:
    parser.add_argument("-t", dest="window", choices=WINDOWS, help="how far back (default: 1h)")


def _add_window_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("-S", "--start", metavar="DATE", help="2026-03-01, yesterday, 30d, ... (default: 7d)")
    add("-E", "--end", metavar="DATE", help="(default: now)")


def _add_notices_options(parser: ArgumentParser) -> None:
    _add_window_options(parser)
    meaning = f"only users who wasted more (default: {NOTICE_OVER_GPU_HOURS})"
    parser.add_argument("--over", type=float, metavar="GPU_HOURS", help=meaning)


def _add_history_options(parser: ArgumentParser) -> None:
    _add_sge_option(parser)
    _add_window_options(parser)
    add = parser.add_argument
    add("-a", "--all-users", action="store_true", help="everybody's, not only mine")
    add("-A", "--account", "--accounts", action="append", help="only these; six* picks by prefix")
    for name in ("partition", "qos", "group", "name", "state"):
        add(f"--{name}", action="append", help="only these, separated by commas")
    add("-N", "--nodelist", dest="node", action="append", help="only runs on these nodes")
    add("--type-columns", action="store_true", help="end CSV and -P in a column for each GPU type")
    add("--previous", action="store_true", help="with --by, add the totals of the period before")
    add("--causes", action="store_true", help="read each run's log, for why it failed")


def _add_why_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    meaning = "(default: my jobs that need a look)"
    complete_job_ids(add("subjects", nargs="*", metavar="ID|FILE", help=meaning), and_files=True)
    add("-S", "--start", metavar="DATE", help="without an id, how far back (default: 24h)")
    add("--save", metavar="FILE", help="write the evidence, for 'gpuview why FILE' anywhere")


def _add_where_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    complete_job_ids(add("subjects", nargs="*", metavar="ID", help="a job of yours"))
    add("--pid", type=int, help="in place of a job, a process of yours on this node")
    add("--for", dest="look", metavar="TIME", help="sample so long, and say where the time goes")


def _add_mine_options(parser: ArgumentParser) -> None:
    parser.add_argument("--metric", metavar="NAME", help="show this one, and rank sweeps by it")
    _add_sge_option(parser)


def _add_metrics_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    meaning = "several are drawn over each other"
    complete_job_ids(add("subjects", nargs="+", metavar="ID|FILE", help=meaning), and_files=True)
    add("--metric", metavar="NAME", help="only this one")
    add("--over-time", action="store_true", help="not by step, where the times are known")


def _add_compare_options(parser: ArgumentParser) -> None:
    complete_job_ids(parser.add_argument("subjects", nargs="+", metavar="ID", help="two or more"))


def _add_wait_options(parser: ArgumentParser) -> None:
    meaning = "exit with 3 unless all end well"
    complete_job_ids(parser.add_argument("subjects", nargs="+", metavar="ID", help=meaning))
    parser.add_argument("--until", choices=("end", "start", "trouble"), help="(default: end)")


def _add_plan_options(parser: ArgumentParser) -> None:
    subject = parser.add_argument(
        "subject", nargs="?", metavar="SCRIPT|ID", help="take its request"
    )
    complete_job_ids(subject, and_files=True)
    add = parser.add_argument_group("the request, as in sbatch").add_argument
    for name, example in PLANNED.items():
        add(f"--{name}", dest=SBATCH + name, metavar=example)
    add(f"--{EXCLUSIVE}", dest=SBATCH + EXCLUSIVE, action="store_const", const="")


REPORTS = {
    "mine": Command("your jobs, with their progress, metrics and verdicts", _add_mine_options),
    "why": Command("what is wrong with a job, or in a log file", _add_why_options),
    "where": Command("the rank and the line at which a job is stuck, or slow", _add_where_options),
    "metrics": Command("the curves of jobs, or of a log or a logger's file", _add_metrics_options),
    "compare": Command("what differs between jobs", _add_compare_options),
    "wait": Command("the verdict on jobs, once they have ended", _add_wait_options),
    "gpus": Command("this node's GPUs and their processes", _add_gpus_options),
    "procs": Command(
        "the processes on this node's GPUs, and with --ssh on other hosts'", _add_procs_options
    ),
    "jobs": Command("the scheduler's jobs", _add_jobs_options),
    "free": Command("the GPUs that you could get now, by type", _add_free_options),
    "plan": Command("where a job would start soonest", _add_plan_options),
    "limits": Command("your limits, their use, and your fair share"),
    "nodes": Command("every Slurm node, and what is wrong with it"),
    "timeline": Command("who held each GPU, and how busy it was", _add_timeline_options),
    "hosts": Command("Grid Engine's hosts", _add_hosts_options),
    "history": Command("past and present runs of jobs", _add_history_options),
    "idle": Command("the jobs that hold GPUs idle or hung now"),
    "notices": Command(
        "a text for each user who wasted much, to send by mail", _add_notices_options
    ),
    "doctor": Command("what each source answers"),
}
