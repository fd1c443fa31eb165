"""Small states for the tests of the join and the views."""

from dataclasses import replace

from gpuview.analysis.join import join
from gpuview.analysis.state import ClusterState
from gpuview.model.gpu import Gpu, GpuProcess, NodeReading, Sample, Trace
from gpuview.model.history_query import HistoryQuery
from gpuview.model.job import Job, Queue, Usage
from gpuview.model.node import GpuSlot, Node, NodeListing
from gpuview.model.process import HostReading, JobRef, Process
from gpuview.model.settings import Settings
from gpuview.model.snapshot import Snapshot
from gpuview.model.snapshots import Snapshots
from gpuview.model.units import GIB
from gpuview.sources.registry import declare_sources
from gpuview.sources.slurm import nodes, queue
from gpuview.sources.slurm.indices import parse_grants
from tests.support import captures

NOW = 1_800_000_000
_DEFAULT_QUERIES = dict.fromkeys(["slurm_history", "sge_history"], HistoryQuery())


def ok(data):
    return Snapshot("ok", data, NOW)


def state_of(settings=None, **answers):
    """Answers go by their sources' names. Those that the rows depend on are absent by default."""
    settings = settings or Settings()
    empty = Snapshots(declare_sources(settings))
    first = ClusterState(me="alice", hostname="vm", settings=settings, now=NOW, snapshots=empty)
    names = "nvml", "slurm", "slurm_nodes", "sge", "prometheus", "gpudash", "ssh"
    return updated(first, **dict.fromkeys(names, Snapshot("absent")) | answers)


def updated(state, now=None, **answers):
    """An answer is data, a snapshot, or for a source that takes one, a query and either of them."""
    by_key = dict(state.snapshots.by_key)
    for name, answer in answers.items():
        query, answer = answer if type(answer) is tuple else (_DEFAULT_QUERIES.get(name), answer)
        by_key[_source(state, name), query] = answer if isinstance(answer, Snapshot) else ok(answer)
    joined = join(state, Snapshots(state.snapshots.sources, by_key), now or state.now)
    assert not joined.bugs
    return joined


def _source(state, name):
    return next(source for source in state.snapshots.sources if source.name == name)


def snapshot_of(state, name):
    return state.snapshots.by_key[_source(state, name), _DEFAULT_QUERIES.get(name)]


def gone_stale(state, name):
    return updated(state, **{name: replace(snapshot_of(state, name), status="stale")})


def jobs_of(state, scheduler="slurm"):
    return [row.job for row in state.jobs.rows[scheduler]]


def nodes_of(*nodes):
    return NodeListing(nodes)


def job(number, user="bob", on=None, **fields):
    """With `on`, a running job that holds those GPUs of gpu01."""
    made = Job(str(number), str(number), f"job{number}", user, "PENDING", "slurm", partition="gpu")
    if on is not None:
        made = made._replace(
            state="RUNNING", nodes=("gpu01",), gpus=len(on), gpus_by_type={"a100": len(on)},
            gpu_indices={"gpu01": tuple(on)}, start=NOW - 7200, elapsed_s=7200,
        )  # fmt: skip
    usage = {name: fields.pop(name) for name in Usage._fields if name in fields}
    return made._replace(**fields).with_usage(**usage)


def node(taken=(), count=4, **fields):
    slots = tuple(GpuSlot("a100", at in taken) for at in range(count))
    return Node(
        "gpu01", "vm", "mixed", "slurm", gpus=slots, partitions=("gpu",), cpus_free=8
    )._replace(**fields)


def trace(*utils, every=60):
    made = Trace()
    for at, util in enumerate(utils):
        made = made.appended(Sample(NOW - (len(utils) - 1 - at) * every, util), 5)
    return made


def gpu(index, *pids, **fields):
    uses = tuple(GpuProcess(pid, "C", GIB, 50) for pid in pids)
    made = Gpu(
        index, None, f"GPU-{index}", "NVIDIA A100-SXM4-80GB", index, util_pct=50 * bool(pids),
        mem_used_bytes=20 * GIB * bool(pids), mem_total_bytes=80 * GIB, processes=uses,
    )  # fmt: skip
    return made._replace(**fields)


def process(pid, raw_job=None, user="bob", **fields):
    ref = JobRef("slurm", str(raw_job)) if raw_job else None
    return Process(pid, NOW - 3600, 3600, 1, user, "python", ref)._replace(**fields)


def on_node(gpus, processes=(), jobs=(), own_job=None, **node_fields):
    taken = {index for each in jobs for index in each.gpu_indices.get("gpu01", ())}
    return state_of(
        nvml=NodeReading(tuple(gpus)),
        processes=HostReading({each.pid: each for each in processes}, own_job=own_job),
        slurm=Queue(tuple(jobs)),
        slurm_nodes=nodes_of(node(**{"taken": taken} | node_fields)),
    )


def lab_state(version="24.11", settings=None):
    def parsed(module, parse, program):
        return parse(captures.printed(captures.records(version, program), module.FIELDS), "@sep")

    jobs = parsed(queue, queue.parse_queue, "squeue").rows
    grants = parse_grants(captures.text(version, "scontrol-show-job-d-o.txt"), jobs)
    jobs = [j._replace(gpu_indices=grants[j.raw_id].indices) if j.nodes else j for j in jobs]
    return state_of(
        settings, slurm=Queue(tuple(jobs)), slurm_nodes=parsed(nodes, nodes.parse_nodes, "sinfo")
    )
