"""Parses the execution hosts and their queues from `qhost -xml -q -j`."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple
from xml.etree.ElementTree import Element

from gpuview.model.job import Job
from gpuview.model.node import MAX_GPUS_A_NODE
from gpuview.model.text import clean
from gpuview.model.units import total
from gpuview.schedulers.grid_engine.hosts import Host, QueueInstance, Reservation
from gpuview.sources.sge import values
from gpuview.sources.sge.client import xml_items
from gpuview.sources.sge.site import Consumables

_QUEUE_STATES = {
    "u": "unreachable", "E": "error", "c": "misconfigured", "o": "orphaned", "d": "disabled",
    "D": "disabled by calendar", "s": "suspended", "S": "suspended for another queue",
    "C": "suspended by calendar", "a": "overloaded", "A": "over its suspend threshold",
    "P": "preempted",
}  # fmt: skip
_UNREAD = re.compile(r"<jobvalue jobid='\d+' name='(?!pe_master|taskid)[^<]*</jobvalue>\s*")


class HostList(NamedTuple):
    hosts: tuple[Host, ...]
    masters: Mapping[str, str]  # where each job's script runs; no other command tells
    remaining: Mapping[str, Mapping[str, str]]  # with -F, what is left of each host's consumables


def parse_hosts(text: str) -> HostList:
    hosts = []
    masters = {}
    remaining = {}
    for element in xml_items("qhost", text, 1, "qhost", unread=_UNREAD):
        name = clean(element.get("name", ""))
        if name == "global":
            continue
        hosts.append(_host(name, element))
        left = element.findall("resourcevalue[@dominance='hc']")
        remaining[name] = {clean(each.get("name", "")): each.text or "" for each in left}
        for job in element.iter("job"):
            facts = _named(job, "jobvalue")
            if facts.get("pe_master") == "MASTER":
                masters[".".join(filter(None, (job.get("name"), facts.get("taskid"))))] = name
    return HostList(tuple(hosts), masters, remaining)


def _named(element: Element, tag: str) -> dict[str, str]:
    return {child.get("name", ""): child.text or "" for child in element.findall(tag)}


def _host(name: str, element: Element) -> Host:
    facts = _named(element, "hostvalue")
    queues = tuple(map(_queue, element.findall("queue")))
    cpus = values.whole(facts.get("num_proc"))
    load = values.amount(facts.get("load_avg"))
    per_core = values.amount(facts.get("np_load_avg"))  # Univa gives this, not load_avg
    if load is None and per_core is not None and cpus:
        load = per_core * cpus
    if not queues:
        state = "no queues" if cpus else "unreachable"
    else:
        state = "ok" if any(queue.accepts_jobs for queue in queues) else queues[0].states[0]
    return Host(name, state, load=load, cpus=cpus, queues=queues)


def _queue(element: Element) -> QueueInstance:
    facts = _named(element, "queuevalue")
    code = facts.get("state_string", "").strip()
    states = tuple(words for letter, words in _QUEUE_STATES.items() if letter in code)
    used, reserved, total = (
        values.whole(facts.get(name)) or 0 for name in ("slots_used", "slots_resv", "slots")
    )
    return QueueInstance(clean(element.get("name", "")), states, not states, used, reserved, total)


def with_capacity(
    host: Host,
    capacity: Mapping[str, str] | None,
    consumables: Consumables,
    reservations: tuple[Reservation, ...],
) -> Host:
    if capacity is None:
        return host
    memory = consumables.memory
    gpu = consumables.gpu
    return host._replace(
        slots_total=values.whole(capacity.get("slots")),
        mem_total_bytes=values.whole(capacity.get(memory.name)) if memory else None,
        gpus_total=_gpu_count(capacity.get(gpu.name, "0")) if gpu else None,
        reservations=reservations,
    )


def _gpu_count(capacity: str) -> int | None:
    count = values.whole(capacity)
    return count if 0 <= (count or 0) <= MAX_GPUS_A_NODE else None


def implied_capacities(
    remaining: Mapping[str, Mapping[str, str]], jobs: Iterable[Job], consumables: Consumables
) -> dict[str, dict[str, str]]:
    """Returns each host's capacities, as the sum of what is left on it and what its jobs hold."""
    shares = defaultdict(list)
    for job in jobs:
        for share in job.shares:
            shares[share.host].append(share)
    counted = {"slots": "slots"}
    counted |= {consumables.memory.name: "mem_bytes"} if consumables.memory else {}
    counted |= {consumables.gpu.name: "gpus"} if consumables.gpu else {}
    return {
        host: {
            name: str(total([values.amount(left[name]), *(getattr(s, part) for s in shares[host])]))
            for name, part in counted.items()
            if name in left
        }
        for host, left in remaining.items()
    }
