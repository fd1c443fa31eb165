"""The roles that a source can have. The join and the views know sources only by these."""

from collections.abc import Mapping

from gpuview.model.gpu import NodeReading
from gpuview.model.gpu_time import Period
from gpuview.model.history import (
    ClusterPast,
    History,
    HistoryQuery,
    NodePast,
    NodePastQuery,
    RunFacts,
    RunQuery,
    UtilisationQuery,
)
from gpuview.model.job import Job, JobScript, LogPlace, Queue, ScriptQuery, WaitFacts, WaitQuery
from gpuview.model.limits import Limits
from gpuview.model.log import LogPartQuery, LogQuery, LogText
from gpuview.model.log_scan import RunLogs, ScanQuery
from gpuview.model.node import HasNodes, NodeDetails
from gpuview.model.partition import Partitions, Reservation
from gpuview.model.plan import PlanQuery, PlanRequest
from gpuview.model.process import HostReading, ProcessQuery
from gpuview.model.queue_query import QueueQuery
from gpuview.model.readings import ExporterFacts, NodeReport, WatchQuery
from gpuview.model.recording import LiveUsage, LiveUsageQuery, Recording, SeriesQuery
from gpuview.model.snapshot import Listing
from gpuview.model.source import Role

# This node. The query holds the keys of the GPUs whose costly readings are wanted too.
LOCAL_GPUS = Role[frozenset[str], NodeReading]("local GPUs", merge=frozenset.union)
PROCESSES = Role[ProcessQuery, HostReading]("processes", merge=ProcessQuery.merged)
LOG = Role[LogQuery, LogText]("log")
LOG_PART = Role[LogPartQuery, bytes]("part of a log")
LOG_SCANS = Role[frozenset[ScanQuery], Listing[RunLogs]]("scans of logs", merge=frozenset.union)
# The query has what the queue now tells, which is added to what is remembered.
LOG_PLACES = Role[frozenset[LogPlace], Listing[LogPlace]]("paths of logs", merge=frozenset.union)
VERSIONS = Role[None, Mapping[str, str]]("versions")

# A scheduler.
QUEUE = Role[QueueQuery, Queue]("queue", merge=QueueQuery.merged, usual=QueueQuery())
MY_QUEUE = Role[None, Queue]("my jobs")
NODES = Role[None, HasNodes]("nodes")
PARTITIONS = Role[None, Partitions]("partitions")
NODE_DETAILS = Role[None, Mapping[str, NodeDetails]]("details of nodes")
RESERVATIONS = Role[None, Listing[Reservation]]("reservations")
LIMITS = Role[None, Limits]("limits")
PRIVACY = Role[None, Listing[str]]("privacy")  # what the site hides from me, in words
INSTALLATION = Role[None, str]("installation")  # its version; this asks no server
WAIT_FACTS = Role[WaitQuery, WaitFacts]("priority and limits")
PLAN_REQUEST = Role[PlanQuery, PlanRequest]("request to plan")
JOB_SCRIPT = Role[ScriptQuery, JobScript]("script of a job")
LIVE_USAGE = Role[LiveUsageQuery, LiveUsage]("usage of my running job")

# A scheduler's accounting.
HISTORY = Role[HistoryQuery, History]("history")
RUN_STEPS = Role[RunQuery, RunFacts]("steps of a run")
RUN_ENDING = Role[RunQuery, Job]("ending of a run")
NODE_PAST = Role[NodePastQuery, NodePast]("events and failures on nodes")
CLUSTER_PAST = Role[HistoryQuery, ClusterPast]("down times and sizes of a cluster")
PAST_JOBS = Role[int, Listing[Job]]("everybody's recent jobs")  # the query is in seconds

# Readings of other nodes.
READINGS = Role[None, Listing[NodeReport]]("readings")
HOUR_OF_READINGS = Role[None, Listing[NodeReport]]("last hour's readings", includes=(READINGS,))
HOST_READINGS = Role[None, Listing[NodeReport]]("readings with processes", includes=(READINGS,))
EXPORTERS = Role[None, Listing[ExporterFacts]]("exporters")
PAST_READINGS = Role[int, Listing[NodeReport]]("past readings")  # the query is in seconds
PROBES = Role[WatchQuery, Listing[NodeReport]]("probes in a job")
RUN_UTILISATION = Role[UtilisationQuery, float | None]("mean utilisation of a run")
GPU_TIME = Role[HistoryQuery, Listing[Period]]("measured GPU time")

# What `gpuview record` has kept of my jobs. The first query holds raw ids.
RECORDED_LATELY = Role[frozenset[str], Listing[Recording]]("recent samples", merge=frozenset.union)
RECORDED_TOTALS = Role[HistoryQuery, Listing[Recording]]("totals of recordings")
RECORDED_SERIES = Role[SeriesQuery, Listing[Recording]]("samples of recordings")
