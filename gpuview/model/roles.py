"""The roles that a source can have. The join and the views know sources only by these."""

from collections.abc import Mapping

from gpuview.model.curves import CurveQuery, RunCurves
from gpuview.model.gpu import NodeReading
from gpuview.model.history import (
    ClusterPast,
    History,
    NodePast,
    NodePastQuery,
    RunFacts,
    RunQuery,
    RunReadingsQuery,
)
from gpuview.model.history_query import HistoryQuery
from gpuview.model.job import Job, JobScript, LogPlace, Queue, ScriptQuery, WaitFacts, WaitQuery
from gpuview.model.limits import Limits
from gpuview.model.log import LogPartQuery, LogQuery, LogText
from gpuview.model.log_scan import RunLogs, ScanQuery
from gpuview.model.measured_window import MeasuredWindow
from gpuview.model.node import HasNodes, NodeDetails
from gpuview.model.partition import Partitions, Reservation
from gpuview.model.plan import PlanQuery, PlanRequest
from gpuview.model.process import HostReading, ProcessQuery
from gpuview.model.queue_query import QueueQuery
from gpuview.model.readings import ExporterFacts, NodeReport, WatchQuery
from gpuview.model.recording import LiveUsage, LiveUsageQuery, OwnedId, Recording, SeriesQuery
from gpuview.model.snapshot import Listing
from gpuview.model.source import Role
from gpuview.model.stacks import LookQuery, NodeLook

# This node. The query holds the keys of the GPUs whose costly readings are wanted too.
LOCAL_GPUS: Role[frozenset[str], NodeReading] = Role("local GPUs", merge=frozenset.union)
PROCESSES: Role[ProcessQuery, HostReading] = Role("processes", merge=ProcessQuery.merged)
LOG: Role[LogQuery, LogText] = Role("log")
LOG_PART: Role[LogPartQuery, bytes] = Role("part of a log")
LOG_SCANS: Role[frozenset[ScanQuery], Listing[RunLogs]] = Role(
    "scans of logs", merge=frozenset.union
)
CURVES: Role[frozenset[CurveQuery], Listing[RunCurves]] = Role("curves", merge=frozenset.union)
# The query has what the queue now tells, which is added to what is remembered.
LOG_PLACES: Role[frozenset[LogPlace], Listing[LogPlace]] = Role(
    "paths of logs", merge=frozenset.union
)
LOOK_HERE: Role[LookQuery, Listing[NodeLook]] = Role("stacks on this node")
VERSIONS: Role[None, Mapping[str, str]] = Role("versions")

# A scheduler.
QUEUE: Role[QueueQuery, Queue] = Role("queue", merge=QueueQuery.merged, usual=QueueQuery())
MY_QUEUE: Role[None, Queue] = Role("my jobs")
NODES: Role[None, HasNodes] = Role("nodes")
PARTITIONS: Role[None, Partitions] = Role("partitions")
NODE_DETAILS: Role[None, Mapping[str, NodeDetails]] = Role("details of nodes")
RESERVATIONS: Role[None, Listing[Reservation]] = Role("reservations")
LIMITS: Role[None, Limits] = Role("limits")
PRIVACY: Role[None, Listing[str]] = Role("privacy")  # what the site hides from me, in words
RETENTION: Role[None, float] = Role("retention")  # for how many seconds an ended job stays queued
INSTALLATION: Role[None, str] = Role("installation")  # its version; this asks no server
WAIT_FACTS: Role[WaitQuery, WaitFacts] = Role("priority and limits")
PLAN_REQUEST: Role[PlanQuery, PlanRequest] = Role("request to plan")
JOB_SCRIPT: Role[ScriptQuery, JobScript] = Role("script of a job")
LIVE_USAGE: Role[LiveUsageQuery, LiveUsage] = Role("usage of my running job")
LOOK_BY_STEP: Role[LookQuery, Listing[NodeLook]] = Role("stacks of my running job")

# A scheduler's accounting.
HISTORY: Role[HistoryQuery, History] = Role("history")
RUN_STEPS: Role[RunQuery, RunFacts] = Role("steps of a run")
RUN_ENDING: Role[RunQuery, Job] = Role("ending of a run")
NODE_PAST: Role[NodePastQuery, NodePast] = Role("events and failures on nodes")
CLUSTER_PAST: Role[HistoryQuery, ClusterPast] = Role("down times and sizes of a cluster")
PAST_JOBS: Role[int, Listing[Job]] = Role("everybody's recent jobs")  # the query is in seconds

# Readings of other nodes.
READINGS: Role[None, Listing[NodeReport]] = Role("readings")
HOUR_OF_READINGS: Role[None, Listing[NodeReport]] = Role(
    "last hour's readings", includes=(READINGS,)
)
HOST_READINGS: Role[None, Listing[NodeReport]] = Role(
    "readings with processes", includes=(READINGS,)
)
EXPORTERS: Role[None, Listing[ExporterFacts]] = Role("exporters")
PAST_READINGS: Role[int, Listing[NodeReport]] = Role("past readings")  # the query is in seconds
PROBES: Role[WatchQuery, Listing[NodeReport]] = Role("probes in a job")
RUN_READINGS: Role[RunReadingsQuery, Listing[NodeReport]] = Role("readings of a whole run")
GPU_TIME: Role[HistoryQuery, MeasuredWindow] = Role("measured GPU time")

# What `gpuview record` has kept of my jobs, or for root of anybody's.
RECORDED_LATELY: Role[frozenset[OwnedId], Listing[Recording]] = Role(
    "recent samples", merge=frozenset.union
)
RECORDED_TOTALS: Role[HistoryQuery, Listing[Recording]] = Role("totals of recordings")
RECORDED_SERIES: Role[SeriesQuery, Listing[Recording]] = Role("samples of recordings")
