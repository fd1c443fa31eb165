"""Turns what was gathered from an exporter into the records that NVML fills."""

import math
import re
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from gpuview.model.gpu import Gpu, Holder, NodeReading, Sample, Trace
from gpuview.model.power import (
    FALLEN_POWER_SHARE,
    LOW_POWER_SHARE,
    PINNED_PCT,
    may_be_spinning,
    most_power_w,
)
from gpuview.model.readings import NodeReport
from gpuview.model.text import clean
from gpuview.sources.telemetry.exporters import Exporter
from gpuview.sources.telemetry.series import Device, DeviceId, Devices

_PLAIN_HOST = re.compile(r"[\w.:-]{1,255}", re.ASCII)


def node_reports(devices: Devices) -> Iterator[NodeReport]:
    nodes: dict[str, list[DeviceId]] = defaultdict(list)
    for place in devices.by_place:
        nodes[place.node].append(place)
    left_out, by_job = devices.ambiguous_names, devices.exporter.numbers_by_job
    for name, places in nodes.items():
        if name in left_out:
            continue
        in_order = [(place, _gpu(devices, place)) for place in sorted(places, key=_card_and_slice)]
        yield NodeReport(
            name,
            "prometheus",
            max(devices.by_place[place].scraped_at for place in places),
            NodeReading(tuple(_jobs_gpus(in_order) if by_job else _cards(in_order))),
            alias=places[0].alias,
            pci_order=places[0].pci_order,
            step_s=devices.step_s,
            of_jobs=by_job,
            numbers_by_job=by_job,
        )


def hosts_that_may_spin(devices: Devices) -> dict[str, set[str]]:
    spinning = (
        device
        for place, device in devices.by_place.items()
        if (device.util_pct or 0) >= PINNED_PCT and may_be_spinning(_gpu(devices, place))
    )
    return hosts_of(devices.exporter, spinning)


def hosts_that_spun_all_hour(devices: Devices) -> dict[str, set[str]]:
    """Returns the hosts on which only the past before this hour can tell a hang from light work."""

    def has_always_spun(place: DeviceId, device: Device) -> bool:
        powers = [step.power_w for step in device.steps.values() if step.power_w]
        is_flat = bool(powers) and max(powers) * FALLEN_POWER_SHARE < min(powers)
        is_pinned = all((step.util_pct or 0) >= PINNED_PCT for step in device.steps.values())
        if not (is_flat and is_pinned):
            return False
        limit_w = most_power_w(_gpu(devices, place))
        return limit_w is None or max(powers) <= LOW_POWER_SHARE * limit_w

    found = (device for place, device in devices.by_place.items() if has_always_spun(place, device))
    return hosts_of(devices.exporter, found)


def hosts_of(exporter: Exporter, devices: Iterable[Device]) -> dict[str, set[str]]:
    """Returns the devices' host names, by the label that holds each name.

    The names go into a query, so names with special characters are left out.
    """
    found = defaultdict[str, set[str]](set)
    for device in devices:
        label = next((each for each in exporter.hosts if each in device.labels), "")
        if _PLAIN_HOST.fullmatch(name := device.labels.get(label, "")):
            found[label].add(name)
    return found


def _card_and_slice(place: DeviceId) -> tuple[int, str]:
    return place.card, "" if place.slice is None else str(place.slice).zfill(4)


def _cards(listed: Sequence[tuple[DeviceId, Gpu]]) -> Iterator[Gpu]:
    """Returns the cards, each with its MIG slices."""
    cards: dict[int, Gpu] = {}
    for place, gpu in listed:
        if place.slice is None:
            cards[place.card] = gpu
            continue
        model = gpu.name and gpu.name.partition(" MIG ")[0]
        # The card's power and temperature repeat on each of its slices.
        card = cards.get(place.card) or Gpu(
            place.card, name=model, minor=place.minor, power_w=gpu.power_w, temp_c=gpu.temp_c
        )
        number = place.slice if isinstance(place.slice, int) else len(card.slices)
        part = gpu._replace(slice_index=number, power_w=None, temp_c=None, mem_active_pct=None)
        if gpu.health.is_faulty or gpu.health.old_fatal_xid:
            card = card._replace(health=gpu.health)
        cards[place.card] = card._replace(util_pct=None, slices=(*card.slices, part))
    return iter(cards.values())


def _jobs_gpus(listed: Sequence[tuple[DeviceId, Gpu]]) -> Iterator[Gpu]:
    """Yields the GPUs of an exporter that numbers them from 0 within each job.

    A GPU whose job has ended still names that job as its holder, for the timeline.
    """
    counts: Counter[str] = Counter()
    for place, gpu in listed:
        holders = gpu.holders or (Holder(clean(place.job)),)
        power_w = gpu.power_w if place.slice is None else None
        yield gpu._replace(index=counts[place.job], holders=holders, power_w=power_w)
        counts[place.job] += 1


def _figures(exporter: Exporter, device: Device) -> dict[str, Any]:
    figures: dict[str, Any] = {}
    values = device.values
    for name, metrics in exporter.readings.items():
        # A total needs its first two parts; a site may leave the driver's reserve out.
        if metrics[0].name not in values or (len(metrics) > 1 and metrics[1].name not in values):
            continue
        total = sum([values.get(metric.name, 0) * metric.scale for metric in metrics])
        if math.isfinite(total):
            is_whole = name.endswith("bytes") or name.startswith("pcie")
            figures[name] = round(total) if is_whole else total
    return figures


def _samples(device: Device, names_jobs: bool) -> tuple[Sample, ...]:
    times, scraped_at = sorted(device.steps), device.scraped_at
    samples = list(map(device.steps.__getitem__, times))
    if not names_jobs:
        samples = [sample._replace(holder=None) for sample in samples]
    # No step is later than the last scrape that it rests on.
    if times and scraped_at and times[-1] > scraped_at:
        samples[bisect_left(times, scraped_at) :] = [samples[-1]._replace(time=scraped_at)]
    return tuple(samples)


def _gpu(devices: Devices, place: DeviceId) -> Gpu:
    exporter, device = devices.exporter, devices.by_place[place]
    uuid, model, profile = map(device.labels.get, (exporter.uuid, exporter.model, exporter.profile))
    return Gpu(
        place.card,
        # dcgm-exporter gives each slice its card's UUID.
        uuid=clean(exporter.uuid_prefix + uuid) if uuid and not profile else None,
        name=model and clean(f"{model} MIG {profile}" if profile else model),
        minor=place.minor,
        util_pct=device.util_pct,
        holders=tuple(device.holders) if devices.names_jobs and device.scraped_at else None,
        trace=Trace(
            _samples(device, devices.names_jobs), device.quiet_since, tuple(device.earlier)
        ),
        health=device.health,
        xids=tuple(sorted(device.xids)),
        **_figures(exporter, device),
    ).without_impossible_figures()
