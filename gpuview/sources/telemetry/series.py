"""Gathers an exporter's series, device by device."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from gpuview.model.gpu import NOBODY, Health, Holder, Sample, is_possible
from gpuview.model.hostlist import node_key
from gpuview.model.text import clean
from gpuview.model.xid import Xid
from gpuview.sources.telemetry.exporters import Exporter, all_names, first_name
from gpuview.sources.telemetry.http_api import Series
from gpuview.sources.users import user_name

SCRAPE_SKEW_S = 5
DCGM_NO_VALUE = 0x7FFFFFF0  # the lowest of DCGM's sentinels for a missing value
HEALTHY = Health()
_new = tuple.__new__  # makes a Sample in half the time of Sample(); an hour has 240,000


class DeviceId(NamedTuple):
    node: str
    alias: str | None
    card: int
    minor: int | None
    slice: int | str | None  # its id; or its UUID, from an exporter that gives no id
    pci_order: bool
    job: str = ""  # where each job's GPUs are counted from 0


class Device:
    """What is gathered about one card or slice."""

    def __init__(self) -> None:
        self.labels: Mapping[str, str] = {}
        self.scraped_at: float = 0
        self.holders: list[Holder] = []
        self.util_pct: float | None = None
        self.values: dict[str, float] = {}
        self.steps: dict[float, Sample] = {}
        self.earlier: list[Sample] = []  # before the steps, where they were asked for
        self.series: list[Series] = []  # the series that its steps come from
        self.quiet_since: float | None = None
        self.health = HEALTHY
        self.xids: list[Xid] = []


@lru_cache(maxsize=4096)
def _number(label: str | None) -> int | None:
    digits = re.fullmatch(r"(?:nvidia)?(\d{1,4})", label or "")
    return int(digits[1]) if digits else None


@lru_cache(maxsize=8192)
def _node(label: str) -> str:
    return clean(node_key(label))


def node_names(exporter: Exporter, labels: Mapping[str, str]) -> list[str]:
    names = [_node(labels[name]) for name in exporter.hosts if name in labels]
    return [name for name in names if name != "localhost"] or names


@lru_cache(maxsize=8192)
def _holder(job: str, uid: str, user: str = "") -> Holder:
    if job in ("", "0"):
        return NOBODY
    return Holder(clean(job), user_name(int(uid)) if uid.isdecimal() else clean(user) or None)


@lru_cache(maxsize=4096)
def percentage(text: str) -> float | None:
    """Parses a percentage, or returns None if it lies outside 0 to 100.

    That rules out NaN, sentinels, and means that a sentinel has spoilt.
    """
    value = float(text)
    return value if 0 <= value <= 100 else None


class Devices:
    """Gathers the answers to the queries, device by device."""

    def __init__(self, exporter: Exporter, step_s: int, directory: Iterable[Series] = ()) -> None:
        self.exporter, self.step_s = exporter, step_s
        self._labels_by_uuid: dict[str | None, dict[str, str]] = defaultdict(dict)
        for series in directory:
            labels = series["metric"]
            if labels["__name__"] == exporter.index_gauge:
                labels = labels | {exporter.card: f"{float(series['value'][1]):.0f}"}
            self._labels_by_uuid[labels.get(exporter.uuid)] |= labels
        self.by_place: dict[DeviceId, Device] = {}
        self._first_place: dict[object, DeviceId] = {}
        self._by_labels: dict[object, Device | None] = {}
        self.names_jobs = False
        self._ambiguous: set[Device] = set()

    def emptied(self) -> "Devices":
        """Returns a collection that knows the same labels, and has no devices yet."""
        empty = Devices(self.exporter, self.step_s)
        empty._labels_by_uuid = self._labels_by_uuid
        return empty

    def each(self, answer: Iterable[Series]) -> Iterator[tuple[Device, Series]]:
        identifying = self.exporter.identifying_labels
        for series in answer:
            key = tuple(map(series["metric"].get, identifying))
            if key not in self._by_labels:
                self._by_labels[key] = self._device(self._completed(series["metric"]))
            if device := self._by_labels[key]:
                yield device, series

    def _completed(self, labels: dict[str, str]) -> Mapping[str, str]:
        listed = self._labels_by_uuid.get(labels.get(self.exporter.uuid))
        return listed | labels if listed else labels

    def _device(self, labels: Mapping[str, str]) -> Device | None:
        e = self.exporter
        names = node_names(e, labels)
        index, slice_id = _number(labels.get(e.card)), _number(labels.get(e.slice))
        minor = _number(next(filter(None, map(labels.get, all_names(e.minor))), None))
        uuid = labels.get(e.uuid, "")
        part = uuid if slice_id is None and uuid.startswith("MIG-") else slice_id
        card = minor if index is None else index
        job = labels.get(e.job, "") if e.numbers_by_job else ""
        if job and card is None:  # it names a MIG slice by its UUID
            card, part = 0, labels.get(e.card)
        if not names or card is None:
            return None
        place = DeviceId(names[0], names[-1], card, minor, part, index is not None, job)
        # One GPU may be scraped under two addresses.
        place = self._first_place.setdefault((place.node, card, part, job), place)
        return self.by_place.setdefault(place, Device())

    def _named(self, labels: Mapping[str, str]) -> Holder:
        e = self.exporter
        holder = _holder(labels.get(e.job, ""), labels.get(e.uid, ""), labels.get(e.user, ""))
        self.names_jobs |= holder is not NOBODY
        return holder

    def add_identities(self, answer: Iterable[Series]) -> None:
        """Sets each device's labels, scrape time and holders.

        A series of a job that has ended may linger, so only the latest scrape counts.
        """
        for device, series in sorted(
            self.each(answer), key=lambda pair: -float(pair[1]["value"][1])
        ):
            scraped_at = float(series["value"][1])
            if not device.scraped_at:
                device.labels, device.scraped_at = self._completed(series["metric"]), scraped_at
            holder = self._named(series["metric"])
            is_latest = scraped_at > device.scraped_at - SCRAPE_SKEW_S
            if is_latest and holder is not NOBODY and holder not in device.holders:
                device.holders.append(holder)

    def add_readings(self, answer: Iterable[Series]) -> None:
        for device, series in self.each(answer):
            device.values[first_name(series["metric"]["__name__"])] = float(series["value"][1])

    def add_symptoms(self, answer: Iterable[Series]) -> None:
        by_name = {symptom.name: symptom for symptom in self.exporter.symptoms}
        for device, series in self.each(answer):
            symptom = by_name[first_name(series["metric"]["__name__"])]
            value = float(series["value"][1])
            is_meant = symptom.labels.items() <= series["metric"].items()
            if (
                is_meant
                and 0 < value < DCGM_NO_VALUE
                and (not symptom.codes or value in symptom.codes)
            ):
                found: dict[str, Any] = {symptom.field: int(value)}
                device.health = device.health._replace(**found)

    def add_growth(self, answer: Iterable[Series]) -> None:
        fields = {symptom.name: symptom.field for symptom in self.exporter.symptoms}
        for device, series in self.each(answer):
            name = fields[first_name(series["metric"]["counter"])]
            grown = float(series["value"][1])
            if grown < DCGM_NO_VALUE:
                total: dict[str, Any] = {name: (getattr(device.health, name) or 0) + int(grown)}
                device.health = device.health._replace(**total)

    def add_xid_times(self, answer: Iterable[Series]) -> None:
        for device, series in self.each(answer):
            code, time = _number(series["metric"].get("xid", "")), float(series["value"][1])
            if code and 0 < time < device.scraped_at + self.step_s:
                device.xids.append(Xid(min(time, device.scraped_at), code))

    def add_xid_changes(self, answer: Iterable[Series]) -> None:
        """Adds an Xid for each change of code, once even if the last two steps overlap."""
        for device, series in self.each(answer):
            for time, text in series["values"].items():
                code = float(text)
                if code < DCGM_NO_VALUE and not (device.xids and device.xids[-1].code == code):
                    device.xids.append(Xid(min(time, device.scraped_at), int(code)))

    def add_util_now(self, answer: Iterable[Series]) -> None:
        for device, series in self.each(answer):
            device.util_pct = percentage(series["value"][1])

    def add_means(self, answer: Iterable[Series]) -> None:
        """Adds each step's mean utilisation. If two jobs share a step, the later job gets it."""
        for device, series in sorted(self.each(answer), key=lambda pair: min(pair[1]["values"])):
            holder = self._named(series["metric"])
            if any(self._are_two_gpus(series, other) for other in device.series):
                self._ambiguous.add(device)
            device.series.append(series)
            device.labels = device.labels or self._completed(series["metric"])
            device.steps |= {
                time: _new(Sample, (time, percentage(text), None, None, None, holder, None, None))
                for time, text in series["values"].items()
            }

    def add_peaks(self, field: str, answer: Iterable[Series]) -> None:
        """Sets one field of the samples that are there already."""
        for device, series in self.each(answer):
            for time, text in series["values"].items():
                if time in device.steps and is_possible(field, value := float(text)):
                    figure: dict[str, Any] = {field: int(value) if "bytes" in field else value}
                    device.steps[time] = device.steps[time]._replace(**figure)

    def _are_two_gpus(self, later: Series, earlier: Series) -> bool:
        """Returns whether the series come from different GPUs that existed at the same time.

        A card that was swapped shares one step at most with its successor.
        """
        uuids = {each["metric"].get(self.exporter.uuid) for each in (later, earlier)} - {None}
        return len(uuids) > 1 and len(later["values"].keys() & earlier["values"]) > 1

    @property
    def ambiguous_names(self) -> set[str]:
        """Names that several nodes have, as where one Prometheus serves two clusters."""
        return {place.node for place, device in self.by_place.items() if device in self._ambiguous}

    def in_all_series(self, answer: Iterable[Series]) -> Iterator[tuple[Device, set[float]]]:
        """Yields each device with the times at which the answer has every series it then had."""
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
            jobs = gauges.get((device, self.exporter.job_gauge or ""), {})
            uids = gauges.get((device, self.exporter.uid_gauge or ""), {})
            job_before = next(iter(jobs.values()), None)
            for time, job in jobs.items():
                holder, step = _holder(job, uids.get(time, "")), device.steps.get(time)
                # The mean of a step in which the GPU changed hands is nobody's own.
                util_pct = step.util_pct if step and job == job_before else None
                device.steps[time] = (step or Sample(time, None))._replace(
                    util_pct=util_pct, holder=holder
                )
                job_before = job
                if time == now and holder is not NOBODY:
                    device.holders = [holder]
