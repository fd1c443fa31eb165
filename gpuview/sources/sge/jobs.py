"""Parses jobs and array tasks from `qstat -xml -f`, which lists a job under each of its queues."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple
from xml.etree.ElementTree import Element

from gpuview.model.hostlist import ranges
from gpuview.model.job import NOTHING, Job, Share, Usage, with_throttles
from gpuview.model.snapshot import Listing
from gpuview.model.text import clean
from gpuview.model.units import total
from gpuview.schedulers.grid_engine.dialect import GRID_ENGINE
from gpuview.sources.sge import values
from gpuview.sources.sge.client import field, xml_items
from gpuview.sources.sge.details import MASTER, Details
from gpuview.sources.sge.site import Consumables, ScopedRequests, gpu_fields, gpu_index


class Entry(NamedTuple):
    """A job as one queue lists it. A repeated tag's texts are joined by commas."""

    tags: Mapping[str, str]
    requests: Mapping[str, str]
    scoped: ScopedRequests | None


Capacities = Mapping[str, Mapping[str, str]]  # by host and resource
Placement = tuple[str, Entry]  # a queue instance, or '' for a waiting job

_TAGS = frozenset({
    "JB_job_number", "tasks", "state", "JB_owner", "JB_project", "JB_priority", "JB_name",
    "full_job_name", "JB_submission_time", "JAT_start_time", "slots", "hard_req_queue",
    "predecessor_jobs", "JAT_submission_time",
})  # fmt: skip
_UNREAD = re.compile(
    r"<(JAT_(?:prio|ntix|share)|JB_(?:nppri|nurg|department|override_tickets|jobshare)"
    r"|(?:cpu|mem|io)_usage|[ofs]?tickets|binding)>[^<]*</\1>\s*"
)
_NO_DETAILS = Details()


def parse_jobs(
    text: str,
    consumables: Consumables,
    masters: Mapping[str, str],
    details: Mapping[str, Details],
    now: float,
    capacities: Capacities = NOTHING,
) -> Listing[Job]:
    placements: dict[str, list[Placement]] = {}
    for item in xml_items("qstat", text, 2, "job_info", unread=_UNREAD):
        instance = field(item, "name") or ""  # an item is a queue instance, or a waiting job
        for element in item.iter("job_list"):
            entry = _entry(element)
            job_id = ".".join(filter(None, map(entry.tags.get, ("JB_job_number", "tasks"))))
            placements.setdefault(job_id, []).append((instance, entry))
    jobs = []
    unreadable = 0
    for job_id, places in placements.items():
        master = masters.get(job_id)
        places.sort(key=lambda place: place[0].partition("@")[2] != master)
        known = details.get(job_id.partition(".")[0], _NO_DETAILS)
        try:
            job = _job(job_id, places, consumables, known, now)
            jobs.append(
                _with_indices(job, known, consumables, capacities) if known.granted else job
            )
        except ValueError:
            unreadable += 1
    throttles = {number: each.throttle for number, each in details.items() if each.throttle}
    return Listing.of(GRID_ENGINE.in_queue_order(with_throttles(jobs, throttles)), unreadable)


def _with_indices(
    job: Job, details: Details, consumables: Consumables, capacities: Capacities
) -> Job:
    """Returns the job with the indices of the GPUs that it was granted on each host.

    Grid Engine reports them only where the GPUs are a resource map.
    """
    indices = {}
    for (resource, host), names in details.granted.get(job.id.partition(".")[2] or "1", {}).items():
        if consumables.gpu and resource == consumables.gpu.name and host in job.nodes:
            found = {gpu_index(name, capacities.get(host, {}).get(resource, "")) for name in names}
            if found and None not in found:
                indices[host] = tuple(sorted(index or 0 for index in found))
    return job._replace(gpu_indices=indices)


def _job(
    job_id: str, places: list[Placement], consumables: Consumables, details: Details, now: float
) -> Job:
    instance, (entry, requests, scoped) = places[0]
    if not entry.get("JB_job_number", "").isdecimal():
        raise ValueError("the job has no number")
    state, flags = values.job_state(entry.get("state") or "")
    usage = details.usage.get(entry.get("tasks") or "1") if instance else None
    shares = _shares(places, requests, consumables, usage.by_host if usage else None)
    hosts = tuple(dict.fromkeys(share.host for share in shares if share.host))
    asked_queues = entry.get("hard_req_queue", "").split(",")
    queues = [share.queue for share in shares] if instance else asked_queues
    start = values.epoch(entry.get("JAT_start_time"))
    requests = {**requests, **scoped.slave, **scoped.master} if scoped else requests
    return Job(
        id=job_id,
        raw_id=job_id,
        name=_name(entry),
        user=entry.get("JB_owner") or "?",
        state=state,
        scheduler=GRID_ENGINE.name,
        flags=flags,
        group=details.group,
        account=entry.get("JB_project"),
        partition=",".join(dict.fromkeys(queue.partition("@")[0] for queue in queues)) or None,
        reason=None if instance else details.reason,
        priority=values.whole(entry.get("JB_priority")),
        dependency=entry.get("predecessor_jobs"),
        reservation=details.reservation,
        requests=",".join(f"{name}={value}" for name, value in requests.items()) or None,
        submit=values.epoch(entry.get("JB_submission_time") or entry.get("JAT_submission_time"))
        or details.submit,
        start=start,
        elapsed_s=max(0, now - start) if start else None,
        limit_s=values.amount(requests.get("h_rt")),
        tasks=_task_count(entry.get("tasks")),
        nodes=hosts,
        node_count=len(hosts) or None,
        cpus=sum(share.slots for share in shares),
        mem_bytes=total(share.mem_bytes for share in shares),
        **gpu_fields(total(share.gpus for share in shares)),
        shares=shares if instance else (),
        batch_host=hosts[0] if hosts else None,
        workdir=details.workdir,
        command=details.command,
        stdout=details.stdout,
        stderr=details.stderr,
        usage=Usage(mem_used_bytes=sum(usage.by_host.values()), mem_peak_bytes=usage.peak)
        if usage
        else Usage(),
    )


@lru_cache(maxsize=4096)
def _task_count(tasks: str | None) -> int:
    return sum(map(len, ranges(tasks))) if tasks else 1


def _name(entry: Mapping[str, str]) -> str:
    name = entry.get("full_job_name") or entry.get("JB_name") or ""
    return name.replace("%lt;", "<")  # a slip in Grid Engine's escaping


def _entry(element: Element) -> Entry:
    tags: dict[str, str] = {}
    requests: dict[str, str] = {}
    scoped: dict[str, dict[str, str]] = {}
    for child in element:
        if (tag := child.tag) in _TAGS:
            if text := clean((child.text or "").strip()):
                tags[tag] = f"{tags[tag]},{text}" if tag in tags else text
        elif tag in ("hard_request", "def_hard_request"):
            name = clean(child.get("name", ""))
            if tag == "hard_request" or name not in requests:
                requests[name] = clean(child.text or "")
        elif tag in ("master_hard_request", "slave_hard_request"):
            of_scope = scoped.setdefault(tag.partition("_")[0], {})
            of_scope[clean(child.get("name", ""))] = clean(child.text or "")
    return Entry(tags, requests, ScopedRequests(**scoped) if scoped else None)


def _shares(
    places: list[Placement],
    requests: Mapping[str, str],
    consumables: Consumables,
    used: Mapping[str, int] | None,
) -> tuple[Share, ...]:
    """Returns what the job holds in each queue instance, with the master's share first."""
    shares: list[Share] = []
    hosts = set()
    for instance, entry in places:
        slots = values.whole(entry.tags.get("slots")) or 0
        host = instance.partition("@")[2]
        is_master = not shares
        new_host = host not in hosts
        share = consumables.share(
            instance, slots, requests, is_master, new_host, places[0][1].scoped
        )
        if used is not None:
            here = used.get(host, 0) if new_host else 0
            if is_master:
                here += used.get(MASTER, 0)
            share = share._replace(mem_used_bytes=here)
        shares.append(share)
        hosts.add(host)
    return tuple(shares)
