"""Turns an exporter's series into the records that NVML fills."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any, NamedTuple

from gpuview.model.gpu import NOBODY, Gpu, Health, Holder, NodeReading, Sample, Trace
from gpuview.model.hostlist import node_key
from gpuview.model.readings import NodeReport
from gpuview.model.text import clean
from gpuview.sources.telemetry.exporters import Exporter
from gpuview.sources.telemetry.http_api import Series
from gpuview.sources.users import user_name

SCRAPE_SKEW_S = 5
DCGM_NO_VALUE = 0x7FFFFFF0  # the lowest of its marks for that
_CARD_ONLY = ("power_w", "temp_c")  # they repeat on each of a card's slices
_sample = partial(tuple.__new__, Sample)  # in half the time of Sample(); an hour has 240,000


class Place(NamedTuple):
    node: str
    alias: str | None
    card: int
    minor: int | None
    slice: int | str | None  # its id; or its UUID, from an exporter that gives no id
    pci_order: bool


@dataclass(eq=False, slots=True)
class Device:
    """What is gathered about one card or slice."""

    labels: Mapping[str, str] = field(default_factory=dict)
    scraped_at: float = 0
    holders: list[Holder] = field(default_factory=list)
    util_pct: float | None = None
    values: dict[str, float] = field(default_factory=dict)
    steps: dict[float, Sample] = field(default_factory=dict)
    series: list[Series] = field(default_factory=list)  # that its steps are from
    quiet_since: float | None = None
    health: Health = field(default_factory=Health)


@lru_cache(maxsize=4096)
def _number(label: str) -> int | None:
    digits = re.fullmatch(r"(?:nvidia)?(\d{1,4})", label)
    return int(digits[1]) if digits else None


@lru_cache(maxsize=8192)
def _node(label: str) -> str:
    return clean(node_key(label))


def node_names(exporter: Exporter, labels: Mapping[str, str]) -> list[str]:
    names = [_node(labels[name]) for name in exporter.hosts if name in labels]
    return [name for name in names if name != "localhost"] or names


@lru_cache(maxsize=8192)
def _holder(job: str, uid: str) -> Holder:
    if job in ("", "0"):
        return NOBODY
    return Holder(clean(job), user_name(int(uid)) if uid.isdecimal() else None)


@lru_cache(maxsize=4096)
def percentage(text: str) -> float | None:
    """Sentinels, and means that a sentinel has spoilt, lie outside the range. So does NaN."""
    value = float(text)
    return value if 0 <= value <= 100 else None


def _card_and_slice(place: Place) -> tuple[int, str]:
    return place.card, "" if place.slice is None else str(place.slice).zfill(4)


class Devices:
    """Gathers the answers to the queries, device by device."""

    def __init__(self, exporter: Exporter, step_s: int) -> None:
        self._exporter, self._step_s = exporter, step_s
        self.by_place: dict[Place, Device] = {}
        self._first_place: dict[object, Place] = {}
        self._by_labels: dict[object, Device | None] = {}
        self.names_jobs = False
        self._ambiguous: set[Device] = set()

    def each(self, answer: Iterable[Series]) -> Iterator[tuple[Device, Series]]:
        e = self._exporter
        identifying = (*e.hosts, e.card, e.minor, e.slice, e.uuid)
        for series in answer:
            key = tuple(map(series["metric"].get, identifying))
            if key not in self._by_labels:
                self._by_labels[key] = self._device(series["metric"])
            if device := self._by_labels[key]:
                yield device, series

    def _device(self, labels: Mapping[str, str]) -> Device | None:
        e = self._exporter
        names = node_names(e, labels)
        index, minor, slice_id = (_number(labels.get(n, "")) for n in (e.card, e.minor, e.slice))
        uuid = labels.get(e.uuid, "")
        part = uuid if slice_id is None and uuid.startswith("MIG-") else slice_id
        card = minor if index is None else index
        if not names or card is None:
            return None
        place = Place(names[0], names[-1], card, minor, part, index is not None)
        # One GPU may be scraped under two addresses.
        place = self._first_place.setdefault((place.node, card, part), place)
        return self.by_place.setdefault(place, Device())

    def _named(self, labels: Mapping[str, str]) -> Holder:
        holder = _holder(
            labels.get(self._exporter.job, ""), labels.get(self._exporter.uid or "", "")
        )
        self.names_jobs |= holder is not NOBODY
        return holder

    def add_identities(self, answer: Iterable[Series]) -> None:
        """A series of a job that has ended may linger, so only the latest scrape counts."""
        for device, series in sorted(
            self.each(answer), key=lambda pair: -float(pair[1]["value"][1])
        ):
            scraped_at = float(series["value"][1])
            if not device.scraped_at:
                device.labels, device.scraped_at = series["metric"], scraped_at
            holder = self._named(series["metric"])
            is_latest = scraped_at > device.scraped_at - SCRAPE_SKEW_S
            if is_latest and holder is not NOBODY and holder not in device.holders:
                device.holders.append(holder)

    def add_readings(self, answer: Iterable[Series]) -> None:
        for device, series in self.each(answer):
            device.values[series["metric"]["__name__"]] = float(series["value"][1])

    def add_symptoms(self, answer: Iterable[Series]) -> None:
        by_name = {symptom.name: symptom for symptom in self._exporter.symptoms}
        for device, series in self.each(answer):
            symptom, value = by_name[series["metric"]["__name__"]], float(series["value"][1])
            is_meant = symptom.labels.items() <= series["metric"].items()
            if (
                is_meant
                and 0 < value < DCGM_NO_VALUE
                and (not symptom.codes or value in symptom.codes)
            ):
                found: dict[str, Any] = {symptom.field: int(value)}
                device.health = device.health._replace(**found)

    def add_util_now(self, answer: Iterable[Series]) -> None:
        for device, series in self.each(answer):
            device.util_pct = percentage(series["value"][1])

    def add_means(self, answer: Iterable[Series]) -> None:
        """Where a GPU had two jobs within one step, the later job gets the step."""
        for device, series in sorted(self.each(answer), key=lambda pair: min(pair[1]["values"])):
            holder = self._named(series["metric"])
            if any(self._are_two_gpus(series, other) for other in device.series):
                self._ambiguous.add(device)
            device.series.append(series)
            for time, value in series["values"].items():
                device.steps[time] = _sample((time, percentage(value), None, None, None, holder))

    def _are_two_gpus(self, later: Series, earlier: Series) -> bool:
        """A card that was swapped shares one step at most with its successor."""
        uuids = {each["metric"].get(self._exporter.uuid) for each in (later, earlier)} - {None}
        return len(uuids) > 1 and len(later["values"].keys() & earlier["values"]) > 1

    @property
    def ambiguous_names(self) -> set[str]:
        """Names that several nodes have, as where one Prometheus serves two clusters."""
        return {place.node for place, device in self.by_place.items() if device in self._ambiguous}

    def in_all_series(self, answer: Iterable[Series]) -> Iterator[tuple[Device, set[float]]]:
        """The times at which the answer has every series that the device then had."""
        found: dict[Device, list[Series]] = defaultdict(list)
        for device, series in self.each(answer):
            found[device].append(series)
        for device, listed in found.items():
            here, known = (
                Counter(time for series in each for time in series["values"])
                for each in (listed, device.series)
            )
            yield device, {time for time in here if here[time] >= known[time]}

    def add_owner_gauges(self, answer: Iterable[Series], now: float) -> None:
        gauges: dict[tuple[Device, str], dict[float, str]] = {}
        for device, series in self.each(answer):
            # A direct scrape may write an id in exponent form.
            numbers = ((time, float(value)) for time, value in series["values"].items())
            ids = {time: f"{number:.0f}" for time, number in numbers if 0 <= number < 2**32}
            gauges[device, series["metric"]["__name__"]] = ids
            self.names_jobs = True
        for device in self.by_place.values():
            jobs = gauges.get((device, self._exporter.job_gauge or ""), {})
            uids = gauges.get((device, self._exporter.uid_gauge or ""), {})
            job_before = next(iter(jobs.values()), None)
            for time, job in jobs.items():
                holder, step = _holder(job, uids.get(time, "")), device.steps.get(time)
                # The mean of a step in which the GPU changed hands is nobody's own.
                util_pct = step.util_pct if step and job == job_before else None
                device.steps[time], job_before = Sample(time, util_pct, holder=holder), job
                if time == now and holder is not NOBODY:
                    device.holders = [holder]

    def reports(self) -> tuple[NodeReport, ...]:
        nodes: dict[str, list[tuple[Place, Device]]] = defaultdict(list)
        for place, device in self.by_place.items():
            nodes[place.node].append((place, device))
        left_out = self.ambiguous_names
        return tuple(self._report(listed) for name, listed in nodes.items() if name not in left_out)

    def _report(self, listed: list[tuple[Place, Device]]) -> NodeReport:
        cards: dict[int, Gpu] = {}
        for place, device in sorted(listed, key=lambda pair: _card_and_slice(pair[0])):
            gpu = self._gpu(place, device)
            if place.slice is None:
                cards[place.card] = gpu
                continue
            shared: dict[str, Any] = {name: getattr(gpu, name) for name in _CARD_ONLY}
            model = gpu.name and gpu.name.partition(" MIG ")[0]
            card = cards.get(place.card) or Gpu(place.card, name=model, minor=place.minor, **shared)
            number = place.slice if isinstance(place.slice, int) else len(card.slices)
            part = gpu._replace(slice_index=number, power_w=None, temp_c=None)
            card = card._replace(health=gpu.health) if gpu.health.is_faulty else card
            cards[place.card] = card._replace(util_pct=None, slices=(*card.slices, part))
        first = listed[0][0]
        taken_at = max(device.scraped_at for _, device in listed)
        reading = NodeReading(tuple(cards.values()))
        return NodeReport(
            first.node,
            "prometheus",
            taken_at,
            reading,
            alias=first.alias,
            pci_order=first.pci_order,
            step_s=self._step_s,
        )

    def _gpu(self, place: Place, device: Device) -> Gpu:
        e, labels = self._exporter, device.labels
        readings: dict[str, Any] = {}
        for name, metrics in e.readings.items():
            parts = [device.values[m.name] * m.scale for m in metrics if m.name in device.values]
            # A total needs its first two parts; a site may leave the driver's reserve out.
            if len(parts) >= len(metrics[:2]) and math.isfinite(sum(parts)):
                readings[name] = round(sum(parts)) if name.endswith("bytes") else sum(parts)
        samples = [device.steps[time] for time in sorted(device.steps)]
        if not self.names_jobs:
            samples = [sample._replace(holder=None) for sample in samples]
        # No step is later than the last scrape that it rests on.
        if samples and device.scraped_at and samples[-1].time > device.scraped_at:
            late = samples.pop()
            samples = [each for each in samples if each.time < device.scraped_at]
            samples.append(late._replace(time=device.scraped_at))
        model, profile = labels.get(e.model), labels.get(e.profile)
        return Gpu(
            place.card,
            # dcgm-exporter gives each slice its card's UUID.
            uuid=clean(labels[e.uuid]) if e.uuid in labels and not profile else None,
            name=model and clean(f"{model} MIG {profile}" if profile else model),
            minor=place.minor,
            util_pct=device.util_pct,
            holders=tuple(device.holders) if self.names_jobs and device.scraped_at else None,
            trace=Trace(tuple(samples), device.quiet_since),
            health=device.health,
            **readings,
        ).without_impossible_figures()
