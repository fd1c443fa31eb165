"""An invented Grid Engine cell."""

from collections.abc import Iterator
from random import Random

from gpuview.model.job import UNKNOWN_TYPE, Job, Share, Usage
from gpuview.model.units import DAY, GIB, HOUR
from gpuview.schedulers.grid_engine.dialect import with_priority_offsets
from gpuview.schedulers.grid_engine.hosts import Grid, Host, QueueInstance
from gpuview.sources.demo.cluster import ACCOUNTS

NAMES = ("bwa-align", "gatk-call", "blast-nr", "relion-3d", "star-index")
SLOTS, MEMORY = 64, 512 * GIB
CLOSED = {"bio07": "unreachable", "bio10": "disabled"}


def grid(origin: float, now: float, priority_baseline: int) -> Grid:
    random = Random(5)
    hosts: list[Host] = []
    jobs: list[Job] = []
    for number in range(1, 13):
        name, gpus = f"bio{number:02}", 4 * (number <= 2)
        fault = CLOSED.get(name)
        queue = "gpu.q" if gpus else "all.q"
        held = [] if fault else list(_jobs(random, name, queue, 7100 + len(jobs), origin, now))
        used = sum(job.cpus or 0 for job in held)
        states = (fault,) if fault else ()
        instance = QueueInstance(queue, states, not fault, used, 8 if number == 4 else 0, SLOTS)
        load = None if fault == "unreachable" else used * random.uniform(0.7, 1)
        hosts.append(Host(name, fault or "ok", load, SLOTS, SLOTS, MEMORY, gpus, (instance,)))
        jobs += held
    waiting = Job(
        "7190", "7190", "relion-3d", "kemi", "PENDING", "sge", partition="gpu.q", priority=0,
        reason='cannot run at host "bio01" because it offers only hc:gpu=1', submit=origin - HOUR,
        cpus=8, mem_bytes=64 * GIB, gpus=4, gpus_by_type={UNKNOWN_TYPE: 4},
    )  # fmt: skip
    return Grid(with_priority_offsets((*jobs, waiting), priority_baseline), hosts=tuple(hosts))


def _jobs(
    random: Random, host: str, queue: str, first: int, origin: float, now: float
) -> Iterator[Job]:
    for number in range(first, first + random.randint(2, 3)):
        slots, gpus = random.choice((8, 16, 16)), int(queue == "gpu.q")
        asked = slots * random.choice((4, 6, 8)) * GIB
        used, start = int(asked * random.uniform(0.1, 1)), origin - random.uniform(0.02, 2) * DAY
        user = random.choice(list(ACCOUNTS))
        yield Job(
            str(number), str(number), random.choice(NAMES), user, "RUNNING", "sge", partition=queue,
            priority=0, requests=f"h_vmem={asked // slots // GIB}G", start=start,
            elapsed_s=now - start, nodes=(host,), cpus=slots, mem_bytes=asked, gpus=gpus,
            gpus_by_type={UNKNOWN_TYPE: gpus} if gpus else {},
            shares=(Share(host, queue, slots, gpus, asked, used),),
            usage=Usage(mem_used_bytes=used, mem_peak_bytes=used),
        )  # fmt: skip
