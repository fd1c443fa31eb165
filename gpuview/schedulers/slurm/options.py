"""sbatch's options: read from words, a script or a job, and written to paste."""

import argparse
import math
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NoReturn

from gpuview.model.hostlist import compress, expand
from gpuview.model.job import UNKNOWN_TYPE, Job
from gpuview.model.partition import Submission
from gpuview.model.plan import Options, PlanRequest, Resources
from gpuview.model.units import GIB, MIB, format_clock, parse_size, parse_time_limit

# Each with its short form, and an example.
OPTIONS = {
    "gres": ("", "gpu:a100:2"), "gpus": ("-G", "[TYPE:]N"), "gpus-per-node": ("", "[TYPE:]N"),
    "gpus-per-task": ("", "[TYPE:]N"), "nodes": ("-N", "N"), "ntasks": ("-n", "N"),
    "ntasks-per-node": ("", "N"), "cpus-per-task": ("-c", "N"), "cpus-per-gpu": ("", "N"),
    "mem": ("", "200G"), "mem-per-cpu": ("", "4G"), "mem-per-gpu": ("", "64G"),
    "time": ("-t", "8:00:00"), "partition": ("-p", "NAMES"), "account": ("-A", "NAME"),
    "qos": ("-q", "NAME"), "reservation": ("", "NAME"), "constraint": ("-C", "FEATURES"),
    "nodelist": ("-w", "NODES"), "exclude": ("-x", "NODES"),
}  # fmt: skip
EXCLUSIVE = "exclusive"
LARGEST_COUNT = 100_000

_GPU_FORMS = {"gres": "gres", "gpus": "job", "gpus-per-node": "node", "gpus-per-task": "task"}
_MEMORY_FORMS = {"mem": "node", "mem-per-cpu": "cpu", "mem-per-gpu": "gpu"}
_CPU_FORMS = ("cpus-per-task", "cpus-per-gpu")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ValueError(message)


def options_in_words(words: Sequence[str]) -> tuple[Options, list[str]]:
    """And the other words. Raises ValueError."""
    parser = _Parser(add_help=False, allow_abbrev=False, argument_default=argparse.SUPPRESS)
    for name, (short, _) in OPTIONS.items():
        parser.add_argument(*filter(None, (short, f"--{name}")), dest=name)
    parser.add_argument(f"--{EXCLUSIVE}", nargs="?", const="")
    known, others = parser.parse_known_args(words)
    return tuple(vars(known).items()), others


def options_in_script(text: str) -> Options:
    """As in sbatch, only the lines before its first command count."""
    words = []
    for number, line in enumerate(text.splitlines(), 1):
        if line.startswith("#SBATCH"):
            try:
                words += shlex.split(line.removeprefix("#SBATCH"), comments=True)
            except ValueError as error:
                raise ValueError(f"line {number}: {str(error).lower()}") from None
        elif line.strip() and not line.lstrip().startswith("#"):
            break
    if not words:
        raise ValueError("it has no #SBATCH line before its first command")
    if {"hetjob", "packjob"} & set(words):
        raise ValueError("a heterogeneous job cannot be planned")
    return options_in_words(words)[0]


def options_of_job(job: Job) -> Options:
    """With its CPUs and its memory spread evenly over its nodes."""
    nodes = job.node_count or len(job.nodes) or 1
    gpu_type, *other_types = job.gpus_by_type or [UNKNOWN_TYPE]
    typed = "" if other_types or gpu_type == UNKNOWN_TYPE else f"{gpu_type}:"
    gpus = job.gpus or 0
    options = {
        "gres": f"gpu:{typed}{gpus // nodes}" if gpus % nodes == 0 else None,
        "gpus": f"{typed}{gpus}" if gpus % nodes else None,
        "nodes": nodes,
        "cpus-per-task": job.cpus and math.ceil(job.cpus / nodes),
        "mem": job.mem_bytes and _size(job.mem_bytes / nodes),
        "time": job.limit_s and _time(job.limit_s),
        "account": job.account,
        "qos": job.qos,
        "reservation": job.reservation,
        "constraint": job.requests,
        "nodelist": compress(job.required_nodes),
    }
    named = tuple((name, str(value)) for name, value in options.items() if value)
    return (*named, (EXCLUSIVE, "")) if job.exclusive == "job" else named


def read_request(base: Options, given: Options) -> PlanRequest:
    """What is given overrides a script's or a job's options, and alone narrows the partitions.

    Raises ValueError.
    """
    options, names = dict(base), {name for name, _ in given}
    for forms in (_GPU_FORMS, _MEMORY_FORMS, _CPU_FORMS):
        if not names.isdisjoint(forms):
            options = {name: value for name, value in options.items() if name not in forms}
    options |= dict(given)
    if not base and options.keys().isdisjoint(_GPU_FORMS):
        options["gres"] = "gpu:1"
    return PlanRequest(
        _resources(options),
        partitions=tuple(filter(None, dict(given).get("partition", "").split(","))),
        submission=Submission(None, *map(options.get, ("account", "qos", "reservation"))),
        constraint=options.get("constraint"),
        required_nodes=frozenset(_read(options, "nodelist", expand) or ()),
        excluded_nodes=frozenset(_read(options, "exclude", expand) or ()),
    )


def _read(options: Mapping[str, str], name: str, parse: Any) -> Any:
    try:
        return parse(options[name]) if name in options else None
    except ValueError as error:
        raise ValueError(f"--{name}: {error}") from None


def _count(text: str) -> int:
    if not re.fullmatch(r"\d{1,9}", text, re.ASCII) or not 0 < int(text) <= LARGEST_COUNT:
        raise ValueError(f"'{text}' is not a number from 1 to {LARGEST_COUNT:,}")
    return int(text)


def _typed_count(text: str) -> tuple[str, int]:
    gpu_type, _, count = text.rpartition(":")
    return gpu_type or UNKNOWN_TYPE, 0 if count == "0" else _count(count)


def _gres(text: str) -> tuple[str, int]:
    """Other resources than GPUs are left to Slurm."""
    listed = (each.removeprefix("gres/").split(":") for each in text.split(","))
    gpus = [parts for name, *parts in listed if name == "gpu"]
    if len(gpus) > 1:
        raise ValueError("several types of GPU in one job cannot be planned")
    if not gpus and re.match(r"(gres/)?(shard|mps)\b", text):
        raise ValueError("shares of a GPU cannot be planned")
    if not gpus:
        return UNKNOWN_TYPE, 0
    (parts,) = gpus
    has_count = parts and (len(parts) > 1 or parts[0].isdecimal())
    return _typed_count(":".join(parts if has_count else [*parts, "1"]))


def _resources(options: Mapping[str, str]) -> Resources:
    fields: dict[str, Any] = {}
    for name, per in _GPU_FORMS.items():
        gpu_type, count = _read(options, name, _gres if name == "gres" else _typed_count) or ("", 0)
        if count and not fields:
            fields = {"gpus": count, "gpus_per": per, "gpu_type": gpu_type}
    for name, per in _MEMORY_FORMS.items():
        if name in options:
            size = _read(options, name, lambda text: parse_size(text, bare_unit=MIB))
            fields |= {"mem_bytes": size, "mem_per": per}
    resources = Resources(
        nodes=_read(options, "nodes", lambda text: _count(text.partition("-")[0])),
        tasks=_read(options, "ntasks", _count),
        tasks_per_node=_read(options, "ntasks-per-node", _count),
        cpus_per_task=_read(options, "cpus-per-task", _count),
        cpus_per_gpu=_read(options, "cpus-per-gpu", _count),
        time_s=_read(options, "time", parse_time_limit),
        is_exclusive=options.get(EXCLUSIVE) == "",
        **fields,
    )
    if resources.nodes is None and resources.tasks and resources.tasks_per_node:
        resources = resources._replace(nodes=math.ceil(resources.tasks / resources.tasks_per_node))
    if not resources.gpus_on_a_node:
        raise ValueError(f"--gpus: {resources.nodes} nodes take at least as many GPUs")
    return resources


def _size(size: float) -> str:
    return f"{size / GIB:.0f}G" if size % GIB == 0 and size else f"{math.ceil(size / MIB)}M"


def _time(seconds: float) -> str:
    return "UNLIMITED" if seconds == math.inf else format_clock(seconds)


def words_of(resources: Resources) -> Iterator[str]:
    typed = "" if resources.gpu_type == UNKNOWN_TYPE else f"{resources.gpu_type}:"
    gpu_option = next(name for name, per in _GPU_FORMS.items() if per == resources.gpus_per)
    memory_option = next(name for name, per in _MEMORY_FORMS.items() if per == resources.mem_per)
    options = {
        "nodes": resources.nodes,
        gpu_option: resources.gpus
        and f"{'gpu:' if gpu_option == 'gres' else ''}{typed}{resources.gpus}",
        "ntasks": resources.tasks,
        "ntasks-per-node": resources.tasks_per_node,
        "cpus-per-task": resources.cpus_per_task,
        "cpus-per-gpu": resources.cpus_per_gpu,
        memory_option: resources.mem_bytes is not None and _size(resources.mem_bytes),
        "time": resources.time_s and _time(resources.time_s),
    }
    yield from (f"--{name}={value}" for name, value in options.items() if value)
    if resources.is_exclusive:
        yield f"--{EXCLUSIVE}"


def words_of_placement(request: PlanRequest) -> Iterator[str]:
    options = {
        "constraint": request.constraint,
        "nodelist": compress(sorted(request.required_nodes)),
        "exclude": compress(sorted(request.excluded_nodes)),
    }
    yield from (f"--{name}={shlex.quote(value)}" for name, value in options.items() if value)


def line_to_resubmit(job: Job, submit_line: str | None, tasks: str | None) -> str:
    """For a person to check and run: a recorded line has lost its quoting."""
    if submit_line:
        program, _, rest = submit_line.partition(" ")
        rest = re.sub(r"(?<!\S)(--array[= ]|-a ?)\d\S* ?", "", rest, count=1) if tasks else rest
    else:
        known = {"job-name": job.name, "partition": job.partition, **dict(options_of_job(job))}
        words = [f"--{name}={shlex.quote(value)}" for name, value in known.items() if value]
        if EXCLUSIVE in known:
            words.append(f"--{EXCLUSIVE}")
        program, rest = "sbatch", " ".join([*words, shlex.quote(job.command or "SCRIPT")])
    line = " ".join(filter(None, (program, tasks and f"--array={tasks}", rest)))
    return f"cd {shlex.quote(job.workdir)} && {line}" if job.workdir else line
