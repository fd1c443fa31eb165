"""Small worlds for the joins."""

from gpuview.model.gpu import Gpu, GpuProcess, NodeReading, Sample, Trace
from gpuview.model.job import Job, Queue
from gpuview.model.node import GpuSlot, Node
from gpuview.model.process import HostReading, JobRef, Process
from gpuview.model.snapshot import Listing, Snapshot
from gpuview.model.units import GIB
from gpuview.model.world import World
from gpuview.sources.slurm import nodes, queue
from gpuview.sources.slurm.indices import parse_grants
from tests.support import captures

NOW = 1_800_000_000


def ok(data):
    return Snapshot("ok", data, NOW)


def world(**snapshots):
    absent = dict.fromkeys(
        ["nvml", "slurm", "slurm_nodes", "sge", "prometheus", "gpudash", "ssh"], Snapshot("absent")
    )
    given = {name: s if isinstance(s, Snapshot) else ok(s) for name, s in snapshots.items()}
    return World("alice", "vm", NOW, **absent | given)


def job(number, user="bob", on=None, **fields):
    """With `on`, a running job that holds those GPUs of gpu01."""
    made = Job(str(number), str(number), f"job{number}", user, "PENDING", partition="gpu")
    if on is not None:
        made = made._replace(
            state="RUNNING", nodes=("gpu01",), gpus=len(on), gpus_by_type={"a100": len(on)},
            gpu_indices={"gpu01": tuple(on)}, start=NOW - 7200, elapsed_s=7200,
        )  # fmt: skip
    return made._replace(**fields)


def node(taken=(), count=4, **fields):
    slots = tuple(GpuSlot("a100", at in taken) for at in range(count))
    return Node("gpu01", "vm", "mixed", gpus=slots, partitions=("gpu",), cpus_free=8)._replace(
        **fields
    )


def trace(*utils, every=60):
    made = Trace()
    for at, util in enumerate(utils):
        made = made.then(Sample(NOW - (len(utils) - 1 - at) * every, util), 5)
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
    return world(
        nvml=NodeReading(tuple(gpus)),
        processes=HostReading({each.pid: each for each in processes}, own_job=own_job),
        slurm=Queue(tuple(jobs)),
        slurm_nodes=Listing((node(**{"taken": taken} | node_fields),)),
    )


def lab_world(version="24.11"):
    def parsed(module, parse, program):
        return parse(captures.printed(captures.records(version, program), module.FIELDS), "@sep")

    jobs = parsed(queue, queue.parse_queue, "squeue").rows
    grants = parse_grants(captures.text(version, "scontrol-show-job-d-o.txt"), jobs)
    jobs = [j._replace(gpu_indices=grants[j.raw_id].indices) if j.nodes else j for j in jobs]
    return world(slurm=Queue(tuple(jobs)), slurm_nodes=parsed(nodes, nodes.parse_nodes, "sinfo"))
