"""The readings of the invented cluster's GPUs, and the node that the demo seems to run on."""

import math
from collections.abc import Collection, Iterator

from gpuview.model.gpu import Gpu, GpuProcess, Health, NodeReading, ProcessSample, Sample, Trace
from gpuview.model.process import HostReading, JobRef, Process, ProcessQuery
from gpuview.model.readings import NodeReport, WatchQuery
from gpuview.model.snapshot import Listing
from gpuview.model.units import GIB, MINUTE
from gpuview.sources.demo.cluster import GPU_TYPES, HERE, Cluster, Run, gpu_count

HOT, LOST = (HERE, 4), (HERE, 7)
MEMORY = 80 * GIB
MODELS = {"h100": "NVIDIA H100 80GB HBM3", "a100": "NVIDIA A100-SXM4-80GB", "v100": "Tesla V100S"}
FACTS = (
    ("SM clock", "1980 of 1980 MHz"), ("Memory clock", "2619 of 2619 MHz"), ("P-state", "P0"),
    ("Compute mode", "shared"), ("ECC", "on"), ("PCIe link", "gen 5 ×16"),
    ("PCIe traffic", "612M/s in, 48M/s out"), ("Encoder", "0%"), ("Decoder", "0%"),
)  # fmt: skip


def sample(number: int, run: Run | None, index: int, time: float) -> Sample:
    """Returns an invented sample of one GPU.

    Most jobs keep it busy; some wait for data in waves.
    """
    if run is None:
        return Sample(time, 0, 0, 71, 31, mem_active_pct=0, sm_active_pct=0)
    memory = int(MEMORY * (0.35 + number * 13 % 55 / 100))
    if time >= run.hung_from:
        return Sample(
            time, 100, memory, 118 + math.sin(time), 38, mem_active_pct=0, sm_active_pct=2
        )
    phase = time - run.start + 7 * index
    starved = run.is_starved or run.user in ("hiro", "grace")
    level, swing = (42, 34) if starved else (80 + number * 7 % 15, 6)
    wave = math.sin(phase / 1.9) * 0.6 + math.sin(phase / 0.83 + number) * 0.4
    util = 0 if time >= run.idle_from else min(100, round(level + swing * wave))
    power_w, temp_c = 110 + 5.3 * util, round(34 + 0.38 * level if util else 35)
    mem_pct, sm_pct = round(0.45 * util), round(util * (0.3 if starved else 0.85))
    return Sample(time, util, memory, power_w, temp_c, mem_active_pct=mem_pct, sm_active_pct=sm_pct)


class DemoNode:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster

    def _holders(self, node: str, now: float) -> dict[int, tuple[int, Run]]:
        here = ((n, run) for n, run in self._cluster.running(now).items() if run.node == node)
        return {index: (number, run) for number, run in here for index in run.gpus}

    def gpus(self, details_of: Collection[str], now: float, node: str = HERE) -> NodeReading:
        holders = self._holders(node, now)
        gpus = (_gpu(node, index, holders.get(index), now) for index in range(gpu_count(node)))
        detailed = (gpu._replace(facts=FACTS) if gpu.key in details_of else gpu for gpu in gpus)
        return NodeReading(tuple(detailed), "580.105.08", "13.0")

    def host(self, query: ProcessQuery, now: float, node: str = HERE) -> HostReading:
        by_pid = {
            process.pid: process
            for index, (number, run) in self._holders(node, now).items()
            for process in self._processes(number, run, index, now)
            if query.everything or process.pid in query.gpu_pids | query.details_of
        }
        cpu_pct = 31 + 3 * math.sin(now - self._cluster.origin)
        return HostReading(by_pid, cpu_pct, 412 * GIB, 1007 * GIB, 29.4)

    def watch(self, query: WatchQuery, now: float) -> Listing[NodeReport]:
        def report(node: str) -> NodeReport:
            host = self.host(ProcessQuery(everything=True), now, node)
            return NodeReport(node, "probe", now, self.gpus((), now, node), host, from_driver=True)

        return Listing(tuple(report(node) for node, _ in query.gpus_on))

    def _processes(self, number: int, run: Run, index: int, now: float) -> Iterator[Process]:
        job = self._cluster.job(number, now)
        idle = now >= run.idle_from
        command = f"python train.py --config {job.name}.yaml --rank {index - run.gpus[0]}"
        trainer = Process(
            _pid(index), run.start + 20, now - run.start - 20, 1, run.user,
            "jupyter-lab --no-browser" if run.idle_from < math.inf else command,
            JobRef("slurm", str(number)), cpu_pct=0 if idle else 97 + index % 4,
            rss_bytes=(9 + number % 7) * GIB, folder=job.workdir,
            parents=((_pid(index) - 9, "slurm_script"), (_pid(index) - 14, "slurmstepd")),
        )  # fmt: skip
        steps = (
            ProcessSample(now - ago, trainer.rss_bytes, trainer.cpu_pct)
            for ago in range(120, -1, -1)
        )
        yield trainer._replace(samples=tuple(steps))
        for worker in range(0 if idle else 3):
            yield trainer._replace(
                pid=trainer.pid + 11 + worker,
                command="pt_data_worker",
                cpu_pct=61 + 9 * worker,
                rss_bytes=3 * GIB,
            )


def _pid(index: int) -> int:
    return 210_400 + 37 * index


def _gpu(node: str, index: int, holder: tuple[int, Run] | None, now: float) -> Gpu:
    number, run = holder or (0, None)
    card = Gpu(
        index, None, f"GPU-de30{index:04x}-7c1e-4b52-9a3d-5f08c6e1d2b4", MODELS[GPU_TYPES[node]],
        index, f"00000000:{0x18 + 0x12 * index:02X}:00.0",
    )  # fmt: skip
    if (node, index) == LOST:
        return card._replace(fault="lost")
    samples = [sample(number, run, index, now - ago) for ago in range(2 * MINUTE, -1, -1)]
    if (node, index) == HOT:
        samples = [each._replace(temp_c=89) for each in samples]
    last = samples[-1]
    uses = tuple(ProcessSample(s.time, s.mem_used_bytes, s.util_pct) for s in samples)
    process = GpuProcess(_pid(index), "C", last.mem_used_bytes, last.util_pct, uses)
    return card._replace(
        util_pct=last.util_pct, mem_used_bytes=last.mem_used_bytes, mem_total_bytes=MEMORY,
        temp_c=last.temp_c, power_w=last.power_w, power_limit_w=700,
        mem_active_pct=last.mem_active_pct, sm_active_pct=last.sm_active_pct,
        tensor_active_pct=round(0.55 * (last.sm_active_pct or 0)),
        dram_active_pct=last.mem_active_pct,
        health=Health(thermal_slowdown=(node, index) == HOT, ecc_uncorrected=0, remapped_rows=0),
        processes=(process,) if run else (),
        trace=Trace(tuple(samples), run.idle_from if run and run.idle_from <= now else None),
    )  # fmt: skip
