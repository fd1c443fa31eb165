"""An invented Slurm cluster whose jobs come and go with the clock."""

import math
from collections.abc import Iterator, Mapping
from functools import cached_property
from random import Random
from typing import NamedTuple

from gpuview.model.history import ClusterPast, History, NodeEvent, RunFacts, Step
from gpuview.model.history_query import HistoryQuery
from gpuview.model.job import Job, JobScript, Queue, Usage, WaitFacts
from gpuview.model.limits import Account, Association, Limit, Limits, Qos
from gpuview.model.node import GpuSlot, Node, NodeListing
from gpuview.model.snapshot import SourceError
from gpuview.model.units import DAY, GIB, HOUR, MINUTE
from gpuview.schedulers.slurm.dialect import SLURM
from gpuview.schedulers.slurm.options import options_of_job

ME, HERE, CLUSTER = "alice", "gpu01", "demo"
ACCOUNTS = {
    "alice": "vision", "bob": "vision", "carol": "nlp", "dmitri": "nlp", "esra": "nlp",
    "farid": "climate", "grace": "climate", "hiro": "robotics", "ines": "robotics",
    "jonas": "proteins", "kemi": "proteins", "lena": "vision",
}  # fmt: skip
NAMES = {
    "vision": ("vit-large", "segment-ct", "diffusion-256", "clip-finetune"),
    "nlp": ("llama-sft", "bert-ablation", "rlhf-reward", "translate-de"),
    "climate": ("era5-downscale", "ocean-emulator"),
    "robotics": ("ppo-humanoid", "grasp-sim"),
    "proteins": ("fold-batch", "md-kinase", "dock-screen"),
}
GPU_TYPES = {
    f"gpu{n:02}": "h100" if n <= 12 else "a100" if n <= 38 else "v100" for n in range(1, 61)
}
BROKEN_NODE = "gpu17"
OUT_OF_SERVICE = {BROKEN_NODE: ("drained", "Xid 79 on GPU 2"), "gpu44": ("down", "PSU swap")}
RESERVED = ("gpu59", "gpu60")
ENDINGS = ("COMPLETED",) * 14 + ("FAILED", "FAILED", "TIMEOUT", "CANCELLED", "OUT_OF_MEMORY")
WAITS = ("Priority",) * 5 + ("QOSMaxGRESPerUser", "Dependency", "BeginTime", "JobHeldUser")
FIRST_ID, ARRAY_ID, MY_ARRAY_ID = 40_000, 39_990, 39_900
SWEEP_ID = 48_300
LEARNING_RATES = 1e-5, 1e-4, 1e-3, 1e-1


class Run(NamedTuple):
    start: float
    end: float
    node: str
    gpus: tuple[int, ...]
    user: str
    task: int | None = None
    idle_from: float = math.inf
    hung_from: float = math.inf
    is_starved: bool = False
    ending: str | None = None  # otherwise it is drawn by lot
    lr: float | None = None  # of a run of my sweep


def gpu_count(node: str) -> int:
    return 8 if GPU_TYPES[node] == "h100" else 4


class Cluster:
    def __init__(self, origin: float) -> None:
        self.origin = origin

    @cached_property
    def runs(self) -> dict[int, Run]:
        """All runs by raw job id, from a month ago to a month ahead."""
        runs = dict(enumerate(sorted([*self._scripted(), *self._random()]), FIRST_ID))
        return runs | self.my_runs_in_trouble(runs)

    def my_runs_in_trouble(self, runs: Mapping[int, Run]) -> dict[int, Run]:
        """Returns my failing array's tasks, and long runs made mine: hung, starved, and a sweep."""
        origin = self.origin
        lasting = [
            (number, run._replace(user=ME))
            for number, run in runs.items()
            if run.start < origin - 3 * HOUR < origin + 5 * HOUR < run.end
            if run.node != HERE and run.idle_from == math.inf
        ]
        hangs, hung = next(each for each in lasting if len(each[1].gpus) == 8)
        starves, starved = next(each for each in lasting if len(each[1].gpus) == 2)
        single = (each for each in lasting if len(each[1].gpus) == 1)
        sweep = {
            number: run._replace(
                start=origin - 3 * HOUR + 40 * task, end=origin + 2 * HOUR, task=task, lr=lr
            )
            for task, (lr, (number, run)) in enumerate(zip(LEARNING_RATES, single, strict=False))
        }
        return sweep | {
            hangs: hung._replace(hung_from=origin - 41 * MINUTE),
            starves: starved._replace(is_starved=True),
            **dict(enumerate(self._my_array(), MY_ARRAY_ID)),
        }

    def _my_array(self) -> Iterator[Run]:
        """Yields my array's tasks.

        Some need more memory than a V100 has; some meet a faulty GPU.
        """
        for task in range(24):
            node, start, minutes = "gpu13", self.origin - 9 * HOUR + task // 4 * HOUR, 52
            if task in range(12, 18):
                node, minutes = RESERVED[task % 2], 2
            elif task in (19, 22):
                node, start, minutes = BROKEN_NODE, self.origin - 5 * HOUR - 22 * MINUTE, 20
            ending = "COMPLETED" if node == "gpu13" else "FAILED"
            yield Run(start, start + minutes * MINUTE, node, (task % 4,), ME, task, ending=ending)

    @cached_property
    def _my_last(self) -> int:
        return max(n for n, run in self.runs.items() if run.user == ME and run.end < self.origin)

    def _scripted(self) -> Iterator[Run]:
        origin, later = self.origin, self.origin + 30 * HOUR
        yield Run(origin - 5.2 * HOUR, later, HERE, (0, 1), ME)
        yield Run(origin - 9.5 * HOUR, later, HERE, (2,), "bob", idle_from=origin - 42 * MINUTE)
        yield Run(origin - 2.1 * HOUR, later, HERE, (3, 4), "carol")
        yield Run(origin - 0.6 * HOUR, later, HERE, (5,), "hiro")
        for task in range(4):
            yield Run(origin - HOUR + task * MINUTE, later, "gpu13", (task,), "esra", task)

    def _random(self) -> Iterator[Run]:
        random = Random(7)
        users = list(ACCOUNTS)
        for node in sorted(GPU_TYPES.keys() - {HERE, "gpu13", *OUT_OF_SERVICE, *RESERVED}):
            size = random.choice((1, 2, 2, 4, 4, 4)) * gpu_count(node) // 4
            for first in range(0, gpu_count(node), size):
                start = self.origin - 31 * DAY
                while start < self.origin + 30 * DAY:
                    length = random.uniform(1, 40) * HOUR
                    idle_from = (
                        start + length * random.random() if random.random() < 0.08 else math.inf
                    )
                    user = random.choices(users, (1, 4, 9, 6, 4, 3, 2, 5, 2, 4, 3, 2))[0]
                    gpus = tuple(range(first, first + size))
                    yield Run(start, start + length, node, gpus, user, None, idle_from)
                    start += length + random.expovariate(1 / (3 * HOUR))

    def running(self, now: float) -> dict[int, Run]:
        return {number: run for number, run in self.runs.items() if run.start <= now < run.end}

    def job(self, number: int, now: float) -> Job:
        run, random = self.runs[number], Random(number)
        name, ending = random.choice(NAMES[ACCOUNTS[run.user]]), random.choice(ENDINGS)
        array, array_name = (
            (MY_ARRAY_ID, "seed-sweep") if run.user == ME else (ARRAY_ID, "lr-sweep")
        )
        array, array_name = (SWEEP_ID, "lr-search") if run.lr else (array, array_name)
        name, ending = name if run.task is None else array_name, run.ending or ending
        ending = "FAILED" if number == self._my_last else ending  # so there is one to look into
        over, length = run.end <= now, run.end - run.start
        limit_s = length if ending == "TIMEOUT" else math.ceil(length / (12 * HOUR)) * 12 * HOUR
        submit = run.start - random.expovariate(1 / HOUR)
        return _job(number, name, run.user, GPU_TYPES[run.node], len(run.gpus))._replace(
            id=str(number) if run.task is None else f"{array}_{run.task}",
            state=ending if over else "RUNNING",
            submit=submit,
            eligible=submit,
            start=run.start,
            end=run.end if over else None,
            elapsed_s=min(now, run.end) - run.start,
            limit_s=limit_s,
            nodes=(run.node,),
            batch_host=run.node,
            gpu_indices={run.node: run.gpus},
            exit_code=int(ending == "FAILED") if over else None,
            usage=Usage(energy_j=length * len(run.gpus) * 290 if over else None),
        )

    def queue(self, now: float) -> Queue:
        running = (self.job(number, now) for number in self.running(now))
        ended = (
            self.job(n, now) for n, run in self.runs.items() if 0 <= now - run.end < 5 * MINUTE
        )
        return Queue(SLURM.in_queue_order((*running, *self.waiting.values())), ended=tuple(ended))

    @cached_property
    def waiting(self) -> dict[int, Job]:
        return {int(job.raw_id): job for job in self._waiting()}

    def wait_facts(self, number: int) -> WaitFacts:
        tenth = int(self.waiting[number].priority or 0) // 10
        factors = ("age", tenth), ("fair share", 6 * tenth), ("QoS", 3 * tenth)
        return WaitFacts(tuple((name, str(amount)) for name, amount in factors))

    def _waiting(self) -> Iterator[Job]:
        random, origin = Random(3), self.origin
        latest = max(self.running(origin))
        first = next(n for n, run in self.runs.items() if run.start > origin + 2 * DAY)
        for at in range(18):
            user = ME if at in (2, 9) else random.choice(list(ACCOUNTS))
            reason = random.choice(WAITS) if at > 2 else ("Resources", "Priority", "Priority")[at]
            name = random.choice(NAMES[ACCOUNTS[user]])
            kind, count = ("h100", 8) if at < 3 else (random.choice(("h100", "a100")), 4)
            yield _job(first + at, name, user, kind, count)._replace(
                reason=reason,
                planned_nodes=(HERE,) if at == 0 else (),
                priority=0 if reason == "JobHeldUser" else 9000 - 370 * at,
                dependency=f"afterok:{latest}" if reason == "Dependency" else None,
                submit=origin - random.uniform(0.1, 9) * HOUR,
                start=origin + (at + 1) * 1.4 * HOUR
                if reason in ("Resources", "Priority")
                else None,
            )
        sweep = _job(ARRAY_ID, "lr-sweep", "esra", "a100", 1)
        yield sweep._replace(
            id=f"{ARRAY_ID}_[4-31%4]",
            tasks=28,
            throttled_tasks=28,
            reason="JobArrayTaskLimit",
            priority=900,
        )

    def nodes(self, now: float) -> NodeListing:
        taken = {(run.node, index) for run in self.running(now).values() for index in run.gpus}
        nodes = []
        for name, kind in GPU_TYPES.items():
            gpus = tuple(GpuSlot(kind, (name, index) in taken) for index in range(gpu_count(name)))
            unused = sum(not gpu.taken for gpu in gpus)
            usual = "idle" if unused == len(gpus) else "mixed" if unused else "allocated"
            state, reason = OUT_OF_SERVICE.get(name, (usual, None))
            node = Node(
                name, name, state, SLURM.name, CLUSTER, in_service=not reason, reason=reason,
                reason_at=self.origin - 5 * HOUR if reason else None,
                reserved=name in RESERVED, partitions=("gpu",), features=(kind, "nvlink"),
                gpus=gpus, cpus_total=12 * len(gpus), cpus_free=12 * unused,
                cpus_used=12 * (len(gpus) - unused), reason_by="root" if reason else None,
                mem_total_bytes=120 * GIB * len(gpus), mem_free_bytes=120 * GIB * unused,
            )  # fmt: skip
            nodes.append(node)
        return NodeListing(tuple(nodes))

    def past(self) -> ClusterPast:
        since = self.origin - 5 * HOUR
        events = (NodeEvent(name, since, *told) for name, told in OUT_OF_SERVICE.items())
        return ClusterPast(tuple(events))

    def limits(self, now: float, user: str) -> Limits:
        """Returns the user's limits, which are wide enough to keep no job waiting."""
        if user not in ACCOUNTS:
            raise SourceError(f"there is no user {user}")
        account, running = ACCOUNTS[user], self.running(now).values()
        mine = sum(len(run.gpus) for run in running if run.user == user)
        ours = sum(len(run.gpus) for run in running if ACCOUNTS[run.user] == account)
        of_account = (
            Limit("account", account, "group", "amount", "gpu", 256, ours, "GrpTRES"),
            Limit(
                "account",
                account,
                "group",
                "budget seconds",
                "gpu",
                200_000 * HOUR,
                71_300 * HOUR,
                "GrpTRESMins",
            ),
        )
        of_qos = (
            Limit("qos", "normal", "user", "amount", "gpu", 128, mine, "MaxTRESPU"),
            Limit("qos", "normal", "job", "amount", "node", 8, 0, "MaxTRESPJ"),
        )
        return Limits(
            (Association(account, qos=("normal",), fair_share=0.54),),
            accounts={account: Account((account,), of_account)},
            qos={"normal": Qos(of_qos)},
        )

    def script(self, number: int, now: float) -> JobScript:
        if not (job := self.waiting.get(number)):
            if number not in self.runs:
                return JobScript()
            job = self.job(number, now)
        lines = (
            "#!/bin/bash",
            *(f"#SBATCH --{name}={value}" for name, value in options_of_job(job)),
            "",
            f"srun python train.py --config {job.name}.yaml",
        )
        array = (("array", "0-23"),) if job.array else ()
        line = f"sbatch {'--array=0-23 ' if array else ''}{job.command}"
        options = (*array, *options_of_job(job))
        return JobScript(lines, line, None, array, (job.command or "",), options, lines)

    def history(self, query: HistoryQuery, now: float) -> History:
        window = query.window(now)
        runs = (
            self.run_facts(number, now).run
            for number, run in self.runs.items()
            if run.start <= window.end and run.end >= window.start
            if not query.users or run.user in query.users
            if not query.jobs
            or not {str(number), self.job(number, now).number}.isdisjoint(query.jobs)
        )
        return History(tuple(runs), window=window)

    def run_facts(self, number: int, now: float) -> RunFacts:
        job, random = self.job(number, now), Random(number + 0.5)
        if job.end is None:
            return RunFacts(job)
        fullness = 1 if job.state == "OUT_OF_MEMORY" else random.uniform(0.08, 0.9)
        job = job.with_usage(
            cpu_s=(job.cpus or 0) * (job.elapsed_s or 0) * random.uniform(0.15, 0.95),
            mem_peak_bytes=int((job.mem_bytes or 0) * fullness),
            mem_ceiling_bytes=int((job.mem_bytes or 0) * fullness / max(1, len(job.nodes))),
            gpu_util_pct=random.triangular(0, 99, 90),
        )
        job = job._replace(ended_by=job.user if job.state == "CANCELLED" else None, oom_steps=())
        ending = job.state, job.exit_code, None, job.elapsed_s, job.usage.mem_peak_bytes
        return RunFacts(job, (Step(f"{job.id}.batch", "batch", *ending),))


def _job(number: int, name: str, user: str, kind: str, count: int) -> Job:
    return Job(
        str(number), str(number), name, user, "PENDING", SLURM.name, CLUSTER, group=ACCOUNTS[user],
        account=ACCOUNTS[user], partition="gpu", qos="normal", priority=5000, limit_s=DAY,
        node_count=1, cpus=12 * count, mem_bytes=120 * GIB * count, gpus=count,
        gpus_by_type={kind: count}, workdir=f"/scratch/{user}/{name}",
        command=f"/home/{user}/jobs/{name}.sh", stdout="%x-%j.out",
    )  # fmt: skip
