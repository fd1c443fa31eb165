"""What a Prometheus and a recording would say of the invented cluster."""

from collections import defaultdict

from gpuview.model.gpu import NOBODY, Gpu, Holder, NodeReading, Sample, Trace
from gpuview.model.history import RunReadingsQuery
from gpuview.model.readings import STEPS, NodeReport
from gpuview.model.recording import HostSample, Recording, RecordingName
from gpuview.model.snapshot import Listing
from gpuview.model.stacks import KeptLooks
from gpuview.model.units import GIB, MINUTE
from gpuview.schedulers.slurm.dialect import SLURM
from gpuview.sources.demo.cluster import CLUSTER, GPU_TYPES, OUT_OF_SERVICE, Cluster, Run, gpu_count
from gpuview.sources.demo.node import LOST, MEMORY, MODELS, sample
from gpuview.sources.demo.stacks import look_at

SCRAPED_AGO_S = 12
HOST_MEMORY = 61 * GIB
RUN_STEP_S = 4 * MINUTE


def telemetry(cluster: Cluster, now: float, window_s: int) -> Listing[NodeReport]:
    now, step_s = now - SCRAPED_AGO_S, STEPS[window_s]
    runs: dict[tuple[str, int], list[tuple[int, Run]]] = defaultdict(list)
    for number, run in cluster.runs.items():
        for index in run.gpus if run.start <= now and run.end > now - window_s else ():
            runs[run.node, index].append((number, run))

    def at(node: str, index: int, time: float) -> tuple[Sample, Run | None]:
        number, run = next(
            ((n, r) for n, r in runs[node, index] if r.start <= time < r.end), (0, None)
        )
        return _step(number, run, index, time), run

    def gpu(node: str, index: int) -> Gpu:
        if (node, index) == LOST:
            return Gpu(index, minor=index)
        samples = tuple(at(node, index, now - ago)[0] for ago in range(0, window_s, step_s)[::-1])
        last, run = at(node, index, now)
        return Gpu(
            index, name=MODELS[GPU_TYPES[node]], minor=index, util_pct=last.util_pct,
            mem_used_bytes=last.mem_used_bytes, mem_total_bytes=MEMORY, temp_c=last.temp_c,
            power_w=last.power_w, mem_active_pct=last.mem_active_pct,
            holders=(last.holder,) if run and last.holder else (),
            trace=Trace(samples, run.idle_from if run and run.idle_from <= now else None),
        )  # fmt: skip

    def report(node: str) -> NodeReport:
        reading = NodeReading(tuple(gpu(node, index) for index in range(gpu_count(node))))
        return NodeReport(node, "prometheus", now, reading)

    return Listing(tuple(report(node) for node in GPU_TYPES if node not in OUT_OF_SERVICE))


def run_telemetry(cluster: Cluster, query: RunReadingsQuery, now: float) -> Listing[NodeReport]:
    """Returns a running job's GPUs since its start. For ended runs the demo has only totals."""
    number = int(query.raw_id)
    if query.end or not (run := cluster.runs.get(number)):
        return Listing()
    times = range(int(run.start) + RUN_STEP_S, int(now), RUN_STEP_S)

    def gpu(index: int) -> Gpu:
        samples = (_step(number, run, index, time) for time in times)
        return Gpu(index, trace=Trace(tuple(samples)))

    return Listing(
        (NodeReport(run.node, "prometheus", now, NodeReading(tuple(map(gpu, run.gpus)))),)
    )


def _step(number: int, run: Run | None, index: int, time: float) -> Sample:
    holder = Holder(str(number), run.user) if run else NOBODY
    found = sample(number, run, index, time)._replace(holder=holder)
    if run and run.is_starved:  # a mean over a step has no waves
        return found._replace(util_pct=38 + (found.util_pct or 0) // 10)
    return found


def recordings(cluster: Cluster, now: float) -> Listing[Recording]:
    """Returns the recordings of my hung job, and of my starved one, whose CPUs are full."""
    found = []
    for number, run in cluster.running(now).items():
        if run.is_starved or run.hung_from <= now:
            name = RecordingName(SLURM.name, CLUSTER, str(number), run.node, int(run.start))
            busy = 0.98 * (cluster.job(number, now).cpus or 0) if run.is_starved else 7
            times = (now - ago for ago in range(10 * MINUTE, -1, -MINUTE))
            host = tuple(HostSample(time, busy * (time - run.start), HOST_MEMORY) for time in times)
            looks = () if run.is_starved else (look_at(run, now, still_s=now - run.hung_from),)
            found.append(Recording(name, (), host, HOST_MEMORY, stacks=KeptLooks(looks)))
    return Listing(tuple(found))
