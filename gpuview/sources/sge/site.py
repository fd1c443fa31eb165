"""Parses what seldom changes in a cell: its consumables, host capacities and reservations."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from gpuview.model.job import NOTHING, UNKNOWN_TYPE, GpuFraction, Share
from gpuview.model.snapshot import SourceError
from gpuview.model.text import clean, suggest
from gpuview.model.units import total
from gpuview.schedulers.grid_engine.hosts import Reservation
from gpuview.sources.sge import values
from gpuview.sources.sge.client import field, xml_items

_MEMORY_NAMES = ("h_vmem", "m_mem_free", "mem_free", "virtual_free", "h_data", "s_vmem")
_GPU_NAME = re.compile(r"(?:n|num_?|nvidia_)?(?:gpus?|cuda)(?:_cards?)?", re.IGNORECASE)


class Resource(NamedTuple):
    name: str
    shortcut: str
    type: str
    consumable: str  # YES: for each slot; JOB: once; HOST: once on each host; NO; ?
    default: str

    def taken(
        self, requests: Mapping[str, str], slots: int, master: bool, new_host: bool
    ) -> float | None:
        """Returns how much of this resource a job takes in a queue where it has these slots.

        It returns None if the amount is INFINITY or cannot be known.
        """
        asked = values.amount(
            requests.get(self.name) or requests.get(self.shortcut) or self.default
        )
        if self.consumable == "?" and asked and slots > 1:
            return None
        if asked is None or not 0 <= asked < 2**63:
            return None
        if self.consumable == "JOB":
            return asked if master else 0
        if self.consumable == "HOST":
            return asked if new_host else 0
        return round(asked * slots, 3)  # three slots of 0.333333 are one GPU

    def is_named_in(self, requests: Mapping[str, str]) -> bool:
        return self.name in requests or self.shortcut in requests


class ScopedRequests(NamedTuple):
    """Open Cluster Scheduler's requests for only the master task, or only the others."""

    master: Mapping[str, str] = {}
    slave: Mapping[str, str] = {}


class Consumables(NamedTuple):
    memory: Resource | None
    gpu: Resource | None

    def share(
        self,
        instance: str,
        slots: int,
        requests: Mapping[str, str],
        master: bool = True,
        new_host: bool = True,
        scoped: ScopedRequests | None = None,
    ) -> Share:
        def taken(resource: Resource) -> float | None:
            if not scoped:
                return resource.taken(requests, slots, master, new_host)
            parts = [resource.taken({**requests, **scoped.master}, 1, True, new_host)] * master
            if others := slots - master:
                of_others = {**requests, **scoped.slave}
                parts.append(resource.taken(of_others, others, False, new_host and not master))
            return total(parts)

        queue, _, host = instance.partition("@")
        gpus, memory = (
            taken(resource) if resource else None for resource in (self.gpu, self.memory)
        )
        return Share(host, queue, slots, gpus, None if memory is None else round(memory))


def parse_consumables(text: str, memory_name: str = "", gpu_name: str = "") -> Consumables:
    """Finds the memory and GPU resources in the output of `qconf -sc`.

    A resource name that is passed in overrides the search for the usual names.
    """
    known = {}
    for line in text.splitlines():
        words = clean(line).split()
        if len(words) >= 8 and not line.startswith("#"):
            default = "0" if words[6] == "NONE" else words[6]
            known[words[0]] = Resource(words[0], words[1], words[2], words[5], default)
    if "slots" not in known:
        raise SourceError("qconf: its list of resources could not be understood")
    return _choose(known, memory_name, gpu_name)


def inferred_consumables(
    names: Iterable[str], kinds: Mapping[str, str], memory_name: str = "", gpu_name: str = ""
) -> Consumables:
    """Finds the memory and GPU resources where qconf cannot be used.

    `names` come from qhost. `kinds` says how each is counted, and comes from the jobs that ask for
    it.
    """

    def kind(name: str) -> str:
        return kinds.get(name) or ("YES" if name in _MEMORY_NAMES else "?")

    known = {name: Resource(name, name, "", kind(name), "0") for name in sorted({*names, *kinds})}
    return _choose(known, memory_name, gpu_name)


def _choose(known: Mapping[str, Resource], memory_name: str, gpu_name: str) -> Consumables:
    for name in filter(None, (memory_name, gpu_name)):
        if name not in known:
            raise SourceError(
                f"the config names no resource of this cell: '{name}'{suggest(name, known)}"
            )
    consumable = {name: found for name, found in known.items() if found.consumable != "NO"}
    memory = [consumable[name] for name in _MEMORY_NAMES if name in consumable]
    gpus = [found for name, found in consumable.items() if _GPU_NAME.fullmatch(name)]
    gpus += [
        found
        for name, found in consumable.items()
        if found.type == "RSMAP" and "gpu" in name.lower()
    ]
    return Consumables(
        known.get(memory_name) or next(iter(memory), None),
        known.get(gpu_name) or next(iter(gpus), None),
    )


def parse_capacities(text: str) -> dict[str, dict[str, str]]:
    """Parses each host's complex_values from the output of `qconf -se`."""
    capacities: dict[str, dict[str, str]] = {}
    host = ""
    for line in re.sub(r"\\\n\s*", "", text).splitlines():
        key, _, value = clean(line).partition(" ")
        if key == "hostname":
            host = value.strip()
        elif key == "complex_values":
            capacities[host] = values.resources(value)
    return capacities


def parse_reservation_ids(text: str) -> list[str]:
    summaries = xml_items("qrstat", text, 1, "qrstat")
    running = (field(summary, "id") for summary in summaries if field(summary, "state") == "r")
    return [number for number in running if number and number.isdecimal()]


def parse_reservations(text: str, consumables: Consumables) -> tuple[Reservation, ...]:
    """Parses `qrstat -xml -ar IDS` into one Reservation for each reserved queue instance."""
    found = []
    for summary in xml_items("qrstat", text, 1, "qrstat"):
        requests = {
            resource.get("name", ""): resource.get("type") or resource.text or ""
            for resource in summary.iter("resource")
        }
        number, name, owner = (field(summary, tag) or "" for tag in ("id", "name", "owner"))
        end = values.epoch(field(summary, "end_time"))
        for at, granted in enumerate(summary.iter("granted_slots")):
            instance = clean(granted.get("queue_instance", ""))
            slots = granted.get("slots")
            share = consumables.share(instance, values.whole(slots) or 0, requests, master=not at)
            found.append(Reservation(number, name, owner, end, share))
    return tuple(found)


@lru_cache(maxsize=256)
def gpu_fields(amount: float | None) -> Mapping[str, Any]:
    """Returns the GPU fields of a Job that has `amount` GPUs, which may be a fraction."""
    if amount is None:
        return {}
    whole, rest = divmod(round(amount, 3), 1)
    return {
        "gpus": int(whole),
        "gpus_by_type": {UNKNOWN_TYPE: int(whole)} if whole else NOTHING,
        "gpu_fraction": GpuFraction(gpus=rest) if rest else None,
    }


def gpu_index(name: str, capacity: str) -> int | None:
    """Returns a granted GPU's position in its host's capacity, such as '4(gpu0 gpu1 gpu2 gpu3)'.

    If it is not listed there, the number in its name is returned, or else None.
    """
    listed = capacity.partition("(")[2].rstrip(")").split()
    if name in listed:
        return listed.index(name)
    numbered = re.fullmatch(r"\D*(\d{1,3})", name)
    return int(numbered[1]) if numbered else None
