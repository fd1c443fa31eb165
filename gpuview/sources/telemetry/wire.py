"""Encodes and decodes a probe's JSON lines, which are checked like any other outside text."""

import json
from collections.abc import Mapping
from typing import Any, get_type_hints

from gpuview.model.gpu import Gpu, GpuProcess, Health, NodeReading
from gpuview.model.process import HostReading, JobRef, Process
from gpuview.model.secrets import masked
from gpuview.model.snapshot import SourceError
from gpuview.model.text import clean
from gpuview.model.xid import Xid

MARK = "gpuview_probe"
VERSION = 1


def _plain_fields(record: type) -> dict[str, type]:
    """Returns the fields of a record that hold one number, text or flag, each with its type."""
    return {
        name: plain
        for name, kind in get_type_hints(record).items()
        for plain in (bool, int, float, str)
        if kind in (plain, plain | None)
    }


_GPU = _plain_fields(Gpu) | {"fault": str}
_HEALTH = _plain_fields(Health)
_USE = {"pid": int, "kind": str, "mem_bytes": int, "sm_pct": float}
_PROCESS = {
    "pid": int, "elapsed_s": float, "user": str, "command": str, "cpu_pct": float,
    "rss_bytes": int, "container": str, "unseen": str,
}  # fmt: skip
_XID = {"age_s": float, "code": int}  # an age, because two hosts' clocks may differ
_NODE = {"driver": str, "cuda": str}


def _encoded(record: object, fields: Mapping[str, type]) -> dict[str, Any]:
    return {name: getattr(record, name) for name in fields}


def _decoded(record: Mapping[str, Any], fields: Mapping[str, type]) -> dict[str, Any]:
    return {name: _value(record.get(name), kind) for name, kind in fields.items()}


def _value(given: Any, kind: type) -> object:
    """Converts a value from a probe's JSON to the type `kind`.

    An impossible figure gives None, as does a key that an older probe does not send (False for a
    flag).
    """
    if kind is bool:
        return given is True
    if kind is str:
        return None if given is None else clean(str(given))
    return kind(given) if isinstance(given, int | float) and 0 <= given < 2**63 else None


def encode(node: NodeReading, host: HostReading, now: float) -> str:
    def gpu(each: Gpu) -> dict[str, Any]:
        uses = each.processes and [_encoded(use, _USE) for use in each.processes]
        xids = [{"age_s": now - xid.time, "code": xid.code} for xid in each.xids]
        more = {"processes": uses, "slices": list(map(gpu, each.slices)), "xids": xids}
        return _encoded(each, _GPU) | _encoded(each.health, _HEALTH) | more

    processes = [_encoded(each, _PROCESS) | {"job": each.job} for each in host.processes.values()]
    body = {"gpus": list(map(gpu, node.gpus)), "processes": processes, "own_job": host.own_job}
    return json.dumps({MARK: VERSION, **_encoded(node, _NODE), **body})


def encode_error(message: str) -> str:
    return json.dumps({MARK: VERSION, "error": message})


def decode(line: str, now: float) -> tuple[NodeReading, HostReading] | None:
    """Parses a probe's line into readings, or returns None for other text, such as a login banner.

    It raises SourceError if the probe reports an error, or its line cannot be read.
    """
    if (start := line.find(f'{{"{MARK}"')) < 0:
        return None
    try:
        record = json.loads(line[start:])
        if record[MARK] != VERSION:
            raise SourceError("its gpuview is of a version that this one cannot follow")
        if "error" in record:
            raise SourceError(clean(str(record["error"])[:300]))
        processes = (_process(each, now) for each in record["processes"])
        host = HostReading({each.pid: each for each in processes}, own_job=_job(record["own_job"]))
        gpus = tuple(_gpu(each, now) for each in record["gpus"])
        return NodeReading(gpus, **_decoded(record, _NODE)), host
    except (ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError):
        raise SourceError("its probe sent a line that could not be read") from None


def _gpu(record: Mapping[str, Any], now: float) -> Gpu:
    fields = _decoded(record, _GPU)
    uses = record["processes"]
    if fields["index"] is None or fields["fault"] not in (None, "lost", "hung", "forbidden"):
        raise ValueError("not a GPU")
    return Gpu(
        **fields,
        health=Health(**_decoded(record, _HEALTH)),
        processes=None
        if uses is None
        else tuple(GpuProcess(**_decoded(use, _USE)) for use in uses),
        slices=tuple(_gpu(each, now) for each in record["slices"]),
        xids=tuple(_xid(each, now) for each in record.get("xids", ())),
    ).without_impossible_figures()


def _xid(record: Mapping[str, Any], now: float) -> Xid:
    fields = _decoded(record, _XID)
    return Xid(now - fields["age_s"], int(fields["code"]))


def _process(record: Mapping[str, Any], now: float) -> Process:
    """Builds a Process from a probe's record.

    It gets no start ticks, so it can never be mistaken for a local process and signalled.
    """
    fields = _decoded(record, _PROCESS)
    fields["command"] = fields["command"] and masked(fields["command"])  # old probes do not mask
    started = None if fields["elapsed_s"] is None else now - fields["elapsed_s"]  # by our clock
    return Process(**fields, started=started, job=_job(record["job"]))


def _job(pair: list[str] | None) -> JobRef | None:
    if pair is None:
        return None
    scheduler, raw_id = pair
    return JobRef("sge" if scheduler == "sge" else "slurm", clean(raw_id))
