"""Parses what only `qstat -xml -j` reports of each job: memory in use, paths, why it waits."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple
from xml.etree.ElementTree import Element

from gpuview.model.text import clean
from gpuview.sources.sge import values
from gpuview.sources.sge.client import field, xml_items

MASTER = ""  # stands for the host where the job's script runs

_COUNTED = {"1": "YES", "2": "JOB", "3": "HOST"}
_REQUESTS = "JB_hard_resource_list/*", "JB_request_set_list/*/JRS_hard_resource_list/*"
_UNREAD = re.compile(
    r"<scaled>\s*<UA_name>(?![^<]*vmem)[^<]*</UA_name>\s*<UA_value>[^<]*</UA_value>\s*</scaled>\s*"
)


# The ids granted from each resource map, by the resource's name and the host.
Granted = Mapping[tuple[str, str], tuple[str, ...]]


class TaskMemory(NamedTuple):
    by_host: Mapping[str, int]
    peak: int | None


class Details(NamedTuple):
    submit: float | None = None
    group: str | None = None
    reservation: str | None = None
    workdir: str | None = None
    command: str | None = None
    stdout: str | None = None
    stderr: str | None = None
    reason: str | None = None
    usage: Mapping[str, TaskMemory] = {}  # by task number
    consumables: Mapping[str, str] = {}  # how each requested resource is counted
    throttle: int | None = None  # qsub -tc: how many array tasks may run at once
    granted: Mapping[str, Granted] = {}  # by task number


def parse_details(text: str) -> dict[str, Details]:
    # Names of list items vary with the flavour and even after qalter, so only fields are named.
    reasons: dict[str, list[str]] = defaultdict(list)
    found = {}
    for job in xml_items("qstat", text, 2, "detailed_job_info", "unknown_jobs", unread=_UNREAD):
        if not (number := field(job, "JB_job_number")):
            _add_scheduler_messages(job, reasons)
            continue
        stdout = field(job, "JB_stdout_path_list//PN_path")
        merged = field(job, "JB_merge_stderr") in ("true", "1")
        reservation = field(job, "JB_ar")
        tasks = _tasks(job)
        found[number] = Details(
            submit=values.epoch(field(job, "JB_submission_time")),
            group=field(job, "JB_group"),
            reservation=None if reservation == "0" else reservation,
            workdir=field(job, "JB_cwd"),
            command=field(job, "JB_script_file"),
            stdout=stdout or "",
            stderr=None if merged else field(job, "JB_stderr_path_list//PN_path") or "",
            reason=_error(job),
            usage=_usage_by_task(tasks),
            throttle=values.whole(field(job, "JB_ja_task_concurrency")),
            granted=_granted_by_task(tasks),
            consumables={
                field(request, "CE_name") or "": kind
                for path in _REQUESTS
                for request in job.iterfind(path)
                if (kind := _COUNTED.get(field(request, "CE_consumable") or ""))
            },
        )
    for number, messages in reasons.items():
        if number in found and not found[number].reason:
            found[number] = found[number]._replace(reason="; ".join(messages[:3]))
    return found


def _error(job: Element) -> str | None:
    message = field(job, ".//QIM_message")
    return (message and message.partition("]: ")[2].removeprefix("error: ")) or message


def _add_scheduler_messages(element: Element, found: dict[str, list[str]]) -> None:
    for entry in element.iterfind(".//*[MES_job_number_list]"):
        message = field(entry, "MES_message") or ""
        if "hard queue list" not in message:  # only says that the job asked for another queue
            for number in entry.iter("ULNG_value"):
                found[number.text or ""].append(message)


def _tasks(job: Element) -> list[Element]:
    return job.findall("JB_ja_tasks[JAT_task_number]") or job.findall("JB_ja_tasks/*")


def _granted_by_task(tasks: Iterable[Element]) -> dict[str, Granted]:
    return {
        field(task, "JAT_task_number") or "1": {
            (field(each, "GRU_name") or "", field(each, "GRU_host") or ""): tuple(
                clean(value.text or "") for value in each.iter("RESL_value")
            )
            for each in listed
        }
        for task in tasks
        if (listed := task.find("JAT_granted_resources_list")) is not None
    }


def _usage_by_task(tasks: Iterable[Element]) -> dict[str, TaskMemory]:
    found = {}
    for task in tasks:
        # The tasks of a tight parallel job are counted separately from their master.
        parts = [(MASTER, _counters(task.find("JAT_scaled_usage_list")))]
        parts += [
            (field(part, ".//JG_qhostname") or MASTER, _counters(part.find("PET_scaled_usage")))
            for listed in task.findall("JAT_task_list")
            for part in listed
        ]
        by_host: dict[str, int] = {}
        for host, counters in parts:
            if (used := counters.get("vmem")) is not None:
                by_host[host] = by_host.get(host, 0) + used
        if by_host:
            peak = sum(counters.get("maxvmem") or 0 for _, counters in parts)
            found[field(task, "JAT_task_number") or "1"] = TaskMemory(by_host, peak or None)
    return found


def _counters(usage: Element | None) -> dict[str | None, int | None]:
    if usage is None:
        return {}
    pairs = zip(usage.iter("UA_name"), usage.iter("UA_value"), strict=False)
    return {
        name.text: values.whole(value.text) for name, value in pairs if "vmem" in (name.text or "")
    }
