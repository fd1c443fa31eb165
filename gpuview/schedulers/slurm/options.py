"""Converts sbatch's options into a request for resources, and a job back into options."""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

from gpuview.model.hostlist import compress, expand
from gpuview.model.job import UNKNOWN_TYPE, Job, Options
from gpuview.model.partition import Submission
from gpuview.model.plan import PlanRequest, Resources
from gpuview.model.units import GIB, MIB, format_clock, parse_size, parse_time_limit
from gpuview.schedulers.slurm.sbatch import EXCLUSIVE, HARMLESS, PLANNED, as_word

T = TypeVar("T")

LARGEST_COUNT = 100_000

# Of several ways to ask for GPUs, the earlier ones here say more about their placement.
GPU_FORMS = {"gpus-per-node": "node", "gres": "gres", "gpus-per-task": "task", "gpus": "job"}
MEMORY_FORMS = {"mem": "node", "mem-per-cpu": "cpu", "mem-per-gpu": "gpu"}
CPU_FORMS = ("cpus-per-task", "cpus-per-gpu")
OTHER_GRES = "other gres"
OTHER_TRES = "other tres-per-task"

_ONLY_DELAY = ("begin", "dependency", "hold")


def taken_apart(options: Options) -> dict[str, str]:
    """Returns the options with the lists of --gres and --tres-per-task split up.

    Their GPUs and CPUs go under those options' own names, and the rest under OTHER_GRES and
    OTHER_TRES. Raises ValueError.
    """
    found = dict(options)
    listed = [each.removeprefix("gres/") for each in found.pop("gres", "").split(",")]
    gpus = [each for each in listed if each.partition(":")[0] == "gpu"]
    others = [each for each in listed if each not in gpus and each.lower() not in ("", "none")]
    if len(gpus) > 1:
        raise ValueError("--gres: several types of GPU in one job cannot be planned")
    if any(re.match(r"(shard|mps)\b", each) for each in others):
        raise ValueError("--gres: shares of a GPU cannot be planned")
    if gpus:
        _, *parts = gpus[0].split(":")
        has_count = parts and (len(parts) > 1 or parts[0].isdecimal())
        found["gres"] = ":".join(parts if has_count else [*parts, "1"])
    other_tres = []
    for entry in filter(None, found.pop("tres-per-task", "").split(",")):
        if match := re.fullmatch(r"(?:gres[/:]gpu|(cpu))[:=](.+)", entry):
            found["cpus-per-task" if match[1] else "gpus-per-task"] = match[2].replace("=", ":")
        else:
            other_tres.append(entry)
    rest = {OTHER_GRES: ",".join(others), OTHER_TRES: ",".join(other_tres)}
    return found | {name: value for name, value in rest.items() if value}


def read_request(base: Options, given: Options, environment: Options = ()) -> PlanRequest:
    """Returns what a script or a job asks for, once the environment and `given` have overridden it.

    Only `given` narrows the partitions. Raises ValueError.
    """
    fixed = dict(environment) | dict(base) | _overriding(dict(environment), dict(base))
    options = taken_apart(tuple(fixed.items()))
    own = taken_apart(given)
    if "gres" in dict(given):
        options.pop(OTHER_GRES, None)
    for forms in (GPU_FORMS, MEMORY_FORMS, CPU_FORMS):
        if not own.keys().isdisjoint(forms):
            options = {name: value for name, value in options.items() if name not in forms}
    options |= own
    if not base and "gres" not in dict(given) and options.keys().isdisjoint(GPU_FORMS):
        options["gres"] = "1"
    account, qos, reservation = map(options.get, ("account", "qos", "reservation"))
    return PlanRequest(
        in_forms_of(tuple(fixed.items()), resources_of(options)),
        partitions=tuple(filter(None, own.get("partition", "").split(","))),
        # Slurm keeps the names of accounts and QoS in lower case.
        submission=Submission(None, account and account.lower(), qos and qos.lower(), reservation),
        constraint=options.get("constraint"),
        required_nodes=frozenset(_read(options, "nodelist", expand) or ()),
        excluded_nodes=frozenset(_read(options, "exclude", expand) or ()),
        script_options=tuple(fixed.items()),
        not_understood=tuple(_not_understood(options)),
    )


def _overriding(environment: Mapping[str, str], script: Mapping[str, str]) -> dict[str, str]:
    """Returns the options from environment variables that override the script's.

    A variable does not replace a different form of the same request, such as --mem-per-cpu for
    --mem.
    """
    rivals = (forms for forms in (MEMORY_FORMS, CPU_FORMS) if not script.keys().isdisjoint(forms))
    beaten = {name for forms in rivals for name in forms if name not in script}
    return {name: value for name, value in environment.items() if name not in beaten}


def _not_understood(options: Mapping[str, str]) -> Iterator[str]:
    for name, value in options.items():
        has_counts = name == "constraint" and not set(value).isdisjoint("[]()*")
        if has_counts or not (
            name in PLANNED or name in HARMLESS or (name, value) == (EXCLUSIVE, "")
        ):
            yield as_word(name.removeprefix("other "), value)


def _read(options: Mapping[str, str], name: str, parse: Callable[[str], T]) -> T | None:
    try:
        return parse(options[name]) if name in options else None
    except ValueError as error:
        raise ValueError(f"--{name}: {error}") from None


def _count(text: str) -> int:
    if not re.fullmatch(r"\d{1,9}", text, re.ASCII) or not 0 < int(text) <= LARGEST_COUNT:
        raise ValueError(f"'{text}' is not a number from 1 to {LARGEST_COUNT:,}")
    return int(text)


def _typed_count(text: str) -> tuple[str, int]:
    if "," in text:
        raise ValueError("several types of GPU in one job cannot be planned")
    gpu_type, _, count = text.rpartition(":")
    return gpu_type or UNKNOWN_TYPE, 0 if count == "0" else _count(count)


def resources_of(options: Mapping[str, str]) -> Resources:
    """Returns the resources that options from `taken_apart` ask for. Raises ValueError."""
    resources = Resources(
        nodes=_read(options, "nodes", lambda text: _count(text.partition("-")[0])),
        tasks=_read(options, "ntasks", _count),
        tasks_per_node=_read(options, "ntasks-per-node", _count),
        cpus_per_task=_read(options, "cpus-per-task", _count),
        cpus_per_gpu=_read(options, "cpus-per-gpu", _count),
        least_cpus=_read(options, "mincpus", _count),
        time_s=_read(options, "time", parse_time_limit),
        is_exclusive=options.get(EXCLUSIVE) == "",
    )
    for name, per in MEMORY_FORMS.items():
        if name in options:
            size = _read(options, name, lambda text: parse_size(text, bare_unit=MIB))
            fields: dict[str, Any] = {"mem_bytes": size, "mem_per": per}
            resources = resources._replace(**fields)
    if resources.nodes is None and resources.tasks and resources.tasks_per_node:
        resources = resources._replace(nodes=math.ceil(resources.tasks / resources.tasks_per_node))
    resources = _with_gpus(resources, options)
    if not resources.gpus_on_a_node:
        raise ValueError(f"--gpus: {resources.nodes} nodes take at least as many GPUs")
    return resources


def _with_gpus(resources: Resources, options: Mapping[str, str]) -> Resources:
    """Returns the resources with the GPUs that the options ask for.

    If GPUs are requested in two forms, their ratio gives the number of nodes or of tasks.
    """
    read = ((per, _read(options, name, _typed_count)) for name, per in GPU_FORMS.items())
    asked = {per: typed for per, typed in read if typed and typed[1]}
    for name in ("gpus-per-socket",) if asked else ("gpus-per-socket", "ntasks-per-gpu"):
        if name in options:
            raise ValueError(f"--{name}: GPUs that are asked for in this way cannot be planned")
    if not asked:
        return resources
    counts = {per: count for per, (_, count) in asked.items()}
    per, (gpu_type, count) = next(iter(asked.items()))
    tasks = resources.tasks
    if "task" in counts and "job" in counts and not (tasks or resources.tasks_per_node):
        tasks = math.ceil(counts["job"] / counts["task"])
    in_all = counts.get("job") or counts.get("task", 0) * (tasks or 0)
    nodes = resources.nodes
    if per in ("node", "gres") and in_all and not nodes:
        nodes = math.ceil(in_all / count)
    fields: dict[str, Any] = {"gpus": count, "gpus_per": per, "gpu_type": gpu_type}
    return resources._replace(tasks=tasks, nodes=nodes, **fields)


def in_forms_of(script: Options, resources: Resources) -> Resources:
    """Returns at least these CPUs and this memory, asked for in the forms that the script uses.

    sbatch refuses two forms of either, even with one in the script and one on the command line.
    """
    named = taken_apart(script)
    gpus = math.ceil(resources.all_gpus / (resources.nodes or 1))
    cpus = resources.cpus_on_a_node
    if "cpus-per-gpu" in named and resources.cpus_per_task and gpus:
        resources = resources._replace(cpus_per_task=None, cpus_per_gpu=math.ceil(cpus / gpus))
    elif "cpus-per-task" in named and resources.cpus_per_gpu:
        per_task = math.ceil(cpus / resources.tasks_on_a_node)
        resources = resources._replace(cpus_per_task=per_task, cpus_per_gpu=None)
    per: Any = next((per for name, per in MEMORY_FORMS.items() if name in named), None)
    if per in (None, resources.mem_per) or (memory := resources.mem_on_a_node) is None:
        return resources
    parts = {"node": 1, "cpu": resources.cpus_on_a_node, "gpu": gpus or 1}[per]
    return resources._replace(mem_bytes=math.ceil(memory / parts / MIB) * MIB, mem_per=per)


def options_of_job(job: Job, submitted: Options | None = None) -> Options:
    """Returns the options with which a job like this one is submitted.

    `submitted` are those of its script and its submit line. Where they are not known, its CPUs
    and its memory are spread evenly over its nodes, with one task on each.
    """
    nodes = job.node_count or len(job.nodes) or 1
    gpu_type, *other_types = job.gpus_by_type or [UNKNOWN_TYPE]
    typed = "" if other_types or gpu_type == UNKNOWN_TYPE else f"{gpu_type}:"
    gpus = job.gpus or 0
    layout = {
        "gres": f"gpu:{typed}{gpus // nodes}" if gpus and gpus % nodes == 0 else None,
        "gpus": f"{typed}{gpus}" if gpus % nodes else None,
        "nodes": nodes,
        "cpus-per-task": job.cpus and math.ceil(job.cpus / nodes),
    }
    # These may have been changed since it was submitted.
    current = {
        "mem": job.mem_bytes and size_in_options(job.mem_bytes / nodes),
        "time": job.limit_s and time_in_options(job.limit_s),
        "account": job.account,
        "qos": job.qos,
        "reservation": job.reservation,
        "constraint": job.requests,
        "nodelist": compress(job.required_nodes),
    }
    own = {name: value for name, value in submitted or () if name not in _ONLY_DELAY}
    if submitted is None:
        own = {EXCLUSIVE: ""} if job.exclusive == "job" else {}
    elif not gpus or own.keys() & {*GPU_FORMS, "tres-per-task", "gpus-per-socket"}:
        layout = {} if own else {"nodes": nodes}
    else:  # a variable or the site has added its GPUs
        layout = {name: layout[name] for name in ("gres", "gpus")}
    if own.keys() & {"mem-per-cpu", "mem-per-gpu"}:
        del current["mem"]
    known = {name: str(value) for name, value in (layout | current).items() if value}
    return tuple((known | own | {name: known[name] for name in known.keys() & current}).items())


def size_in_options(size: float) -> str:
    return f"{size / GIB:.0f}G" if size % GIB == 0 and size else f"{math.ceil(size / MIB)}M"


def time_in_options(seconds: float) -> str:
    return "UNLIMITED" if seconds == math.inf else format_clock(seconds)
