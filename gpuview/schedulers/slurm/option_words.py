"""Writes options to paste, which sbatch accepts together with those of a script."""

import math
from collections.abc import Iterator, Mapping

from gpuview.model.hostlist import compress
from gpuview.model.job import UNKNOWN_TYPE, Job, Options
from gpuview.model.job_size import JobSize
from gpuview.model.plan import PlanRequest, Resources
from gpuview.model.units import GIB
from gpuview.schedulers.slurm.options import (
    GPU_FORMS,
    MEMORY_FORMS,
    OTHER_GRES,
    OTHER_TRES,
    in_forms_of,
    resources_of,
    size_in_options,
    taken_apart,
    time_in_options,
)
from gpuview.schedulers.slurm.sbatch import EXCLUSIVE, as_word


def words_of(resources: Resources, script: Options = ()) -> list[str]:
    """Returns the options that ask for these resources, and override the script's where needed."""
    own = taken_apart(script)
    memory_option = next(name for name, per in MEMORY_FORMS.items() if per == resources.mem_per)
    options = {
        "nodes": resources.nodes,
        **_gpu_options(resources, own),
        "ntasks": resources.tasks,
        "ntasks-per-node": resources.tasks_per_node,
        "cpus-per-task": resources.cpus_per_task,
        "cpus-per-gpu": resources.cpus_per_gpu,
        "mincpus": resources.least_cpus,
        memory_option: resources.mem_bytes is not None and size_in_options(resources.mem_bytes),
        "time": resources.time_s and time_in_options(resources.time_s),
    }
    named = {name: str(value) for name, value in options.items() if value}
    if "gres" in named:  # it replaces the script's whole list
        gpus = None if named["gres"] == "0" else f"gpu:{named['gres']}"
        named["gres"] = ",".join(filter(None, (gpus, own.get(OTHER_GRES)))) or "none"
    if "tres-per-task" in dict(script):
        named = _in_tres_per_task(named, own.get(OTHER_TRES))
    words = [as_word(name, value) for name, value in named.items()]
    return [*words, f"--{EXCLUSIVE}"] if resources.is_exclusive else words


def _gpu_options(resources: Resources, script: Mapping[str, str]) -> dict[str, str]:
    """Returns the GPU options that ask for these resources and override the script's.

    Each form that the script uses gets the new number, or 0 if it cannot express that number.
    """
    nodes = resources.nodes or 1
    in_all = resources.all_gpus
    tasks = resources.tasks or resources.tasks_on_a_node * nodes
    is_even = nodes == 1 or resources.gpus_per in ("gres", "node") or resources.tasks_per_node
    counts = {
        "job": in_all,
        "task": in_all // tasks if in_all % tasks == 0 else 0,
        **dict.fromkeys(
            ("gres", "node"), in_all // nodes if is_even and in_all % nodes == 0 else 0
        ),
    }
    forms = [name for name in GPU_FORMS if name in script]
    asked = {"gres": ("gres", "node"), "node": ("gres", "node")}.get(
        resources.gpus_per, (resources.gpus_per,)
    )
    is_covered_by_forms = any(
        counts[GPU_FORMS[name]] and (nodes == 1 or GPU_FORMS[name] in asked) for name in forms
    )
    if resources.gpus and not is_covered_by_forms:
        forms.append(next(name for name, per in GPU_FORMS.items() if per == resources.gpus_per))
    typed = "" if resources.gpu_type == UNKNOWN_TYPE else f"{resources.gpu_type}:"
    return {name: f"{typed}{n}" if (n := counts[GPU_FORMS[name]]) else "0" for name in forms}


def _in_tres_per_task(named: dict[str, str], others: str | None) -> dict[str, str]:
    gpus = named.pop("gpus-per-task", "0")
    cpus = named.pop("cpus-per-task", None)
    gpu_type, _, count = gpus.rpartition(":")
    entries = (
        count != "0" and f"gres/gpu{':' if gpu_type else ''}{gpu_type}={count}",
        cpus and f"cpu={cpus}",
        others,
    )
    listed = ",".join(each for each in entries if isinstance(each, str))
    return named | {"tres-per-task": listed or "gres/gpu=0"}


def words_of_placement(request: PlanRequest) -> Iterator[str]:
    options = {
        "constraint": request.constraint,
        "nodelist": compress(sorted(request.required_nodes)),
        "exclude": compress(sorted(request.excluded_nodes)),
    }
    yield from (as_word(name, value) for name, value in options.items() if value)


def words_to_resize(job: Job, size: JobSize, submitted: Options) -> list[str] | None:
    """Returns the options that give the job this size, and leave its other resources as they were.

    Memory that follows the number of CPUs or GPUs is stated anew. None means that the job's own
    options cannot express that size. Raises ValueError if they cannot be understood.
    """
    nodes = max(1, len(job.nodes))
    before = after = resources_of(taken_apart(submitted))._replace(nodes=nodes)
    tasks = before.tasks or before.tasks_on_a_node * nodes
    if size.gpus:
        parts = {"job": 1, "task": tasks}.get(before.gpus_per, nodes)
        if size.gpus % parts or (size.gpus % tasks and "gpus-per-task" in taken_apart(submitted)):
            return None
        after = after._replace(gpus=size.gpus // parts)
    if cpus := size.cpus or (job.cpus if size.gpus and before.cpus_per_gpu else None):
        after = after._replace(cpus_per_task=math.ceil(cpus / tasks), cpus_per_gpu=None)
    follows = (size.cpus or size.gpus) and "mem" not in dict(submitted)
    if size.mem_bytes or (follows and job.mem_bytes):
        on_a_node = (size.mem_bytes or job.mem_bytes or 0) / nodes
        memory = math.ceil(on_a_node / GIB) * GIB if size.mem_bytes else math.ceil(on_a_node)
        after = after._replace(mem_bytes=memory, mem_per="node")
    after = in_forms_of(submitted, after._replace(time_s=size.time_s or before.time_s))
    unchanged = set(words_of(before, submitted))
    return [word for word in words_of(after, submitted) if word not in unchanged]
