"""What is known of some jobs besides what their scheduler lists."""

from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

from gpuview.analysis.gpus.held_gpu import HeldGpu, ProcessRow
from gpuview.analysis.gpus.recorded import by_raw_id, of_run
from gpuview.analysis.log_paths import LogPlaces
from gpuview.model import roles
from gpuview.model.history import NodePast, NodePastQuery
from gpuview.model.job import Job, LogPlace
from gpuview.model.log_scan import LogScan, RunLogs
from gpuview.model.recording import LiveUsage, Recording
from gpuview.model.snapshot import Listing
from gpuview.model.snapshots import Snapshots

Logs = Mapping[Hashable, tuple["LogScan", ...]]  # by the key of a run, or the path of a file

NO_LOGS: Logs = {}

# Without a reading of its GPUs, nobody can tell whether a job has one of these.
KINDS_FROM_READINGS = (
    "hung",
    "idle",
    "unused-gpus",
    "underused",
    "starved",
    "straggler",
    "hardware",
)


class Observed(NamedTuple):
    """Of one job. Any of these may be missing."""

    gpus: Sequence[HeldGpu] = ()
    logs: Sequence["LogScan"] = ()
    recordings: Sequence["Recording"] = ()
    live: "LiveUsage | None" = None
    processes: Sequence[ProcessRow] = ()


class Evidence(NamedTuple):
    running_logs: Logs = NO_LOGS
    ended_logs: Logs = NO_LOGS
    recordings: Mapping[str, Sequence["Recording"]] = {}  # of running jobs, by raw id
    live_usage: Mapping[str, "LiveUsage"] = {}  # by raw id
    node_pasts: "Sequence[tuple[str | None, NodePastQuery, NodePast]]" = ()  # with their cluster

    def logs_of(self, job: Job) -> tuple["LogScan", ...]:
        return (self.ended_logs if job.has_ended else self.running_logs).get(job.run_key, ())

    def recordings_of(self, job: Job) -> list["Recording"]:
        return of_run(job, self.recordings.get(job.raw_id, ()))

    def node_past_of(self, run: Job) -> "NodePast | None":
        for cluster, query, past in self.node_pasts:
            is_in_time = query.start <= (run.end or 0) <= query.end
            if cluster in (None, run.cluster) and is_in_time and query.nodes >= set(run.nodes):
                return past
        return None


def evidence_answers(snapshots: Snapshots) -> tuple[object, ...]:
    """The arguments of `join_evidence`."""
    return (
        snapshots.first(roles.LOG_SCANS).data,
        snapshots.first(roles.RECORDED_LATELY).data,
        {query.raw_id: usage for _, query, usage in snapshots.with_data(roles.LIVE_USAGE)},
        [(source.cluster, *answer) for source, *answer in snapshots.with_data(roles.NODE_PAST)],
    )


def join_evidence(
    scans: Listing["RunLogs"] | None,
    recordings: Listing["Recording"] | None,
    live_usage: Mapping[str, "LiveUsage"],
    node_pasts: "Sequence[tuple[str | None, NodePastQuery, NodePast]]",
) -> Evidence:
    # Two records of a run may disagree on where its log is. The one that found it counts.
    scanned = sorted(
        scans.rows if scans else (), key=lambda each: sum(log.size_bytes for log in each.scans)
    )
    return Evidence(
        running_logs={query.subject: logs for query, logs in scanned if query.is_running},
        ended_logs={query.subject: logs for query, logs in scanned if not query.is_running},
        recordings=by_raw_id(recordings.rows if recordings else ()),
        live_usage=live_usage,
        node_pasts=node_pasts,
    )


def join_places(remembered: Listing[LogPlace] | None) -> LogPlaces:
    return {place.key: place for place in remembered.rows} if remembered else {}
