"""Formats an event about a job for the user's notify command."""

import json

from gpuview.analysis.news import Event
from gpuview.model.units import iso_time
from gpuview.tables.column_types import FINDINGS
from gpuview.tables.export import SCHEMA


def as_json(event: Event, now: float) -> str:
    job = event.job
    (finding,) = FINDINGS.export([event.finding])
    named = {
        key: getattr(job, key) for key in ("id", "name", "user", "state", "scheduler", "cluster")
    }
    told = {"schema": SCHEMA, "event": event.kind, "time": iso_time(now), "text": event.text}
    return json.dumps({**told, **named, "finding": finding})
