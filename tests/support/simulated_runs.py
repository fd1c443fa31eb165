"""A seeded set of running jobs, healthy and sick, with noisy readings.

The figures of an H100 follow those in tests/evidence/. The other cards' are estimates.

`python -m tests.support.simulated_runs` prints how they are judged.
"""

from collections import Counter
from collections.abc import Callable
from random import Random
from statistics import fmean
from typing import NamedTuple

from gpuview.model.gpu import TRACE_LENGTH, NodeReading, Sample, Trace
from gpuview.model.job import Queue
from gpuview.model.log_scan import RunLogs, ScanQuery
from gpuview.model.recording import HostSample, Recording, RecordingName
from gpuview.model.snapshot import Listing
from gpuview.model.units import GIB, HOUR, MINUTE
from tests.support.logs import scan
from tests.support.states import NOW, gpu, job, node, nodes_of, state_of

RUNS_OF_A_KIND = 24
CPUS, MEMORY = 16, 64 * GIB
# The model, its limit, and the shares of that which it draws at rest and while it spins.
CARDS = (
    ("NVIDIA H100 80GB HBM3", 700, 0.176, (0.174, 0.206)),
    ("NVIDIA A100-SXM4-80GB", 400, 0.16, (0.18, 0.27)),
    ("Tesla V100-SXM2-32GB", 300, 0.17, (0.19, 0.28)),
    ("NVIDIA GeForce RTX 3090", 350, 0.28, (0.30, 0.42)),
)


class Kind(NamedTuple):
    """From some minutes ago on, a job that trained until then does this."""

    finding: str | None  # None for a healthy job
    minutes: tuple[float, float]
    first_gpu: str
    other_gpus: str
    last_line: str | None = None  # after which its log is silent
    busy_cpus: float | None = None  # None: one for each GPU
    is_from_its_start: bool = False
    loss: str = "0.41"
    memory: Callable[[float], float] = lambda _ago: 0.4  # as a share of its limit
    whole_hours: float = 10  # of a limit of 24


KINDS = {
    "compute-bound": Kind(None, (20, 50), "train", "train"),
    "starting up": Kind(None, (1, 12), "rest", "rest", "Loading the data set", 15, True),
    "compiling": Kind(None, (1, 12), "rest", "spin", "Compiling the model", 16, True),
    "saving a checkpoint": Kind(None, (1, 12), "rest", "spin", "Saving checkpoint to ckpt/9"),
    "saving, without a word": Kind(None, (1, 8), "rest", "spin", ""),
    "evaluating on one rank": Kind(None, (2, 25), "evaluate", "spin", "Running evaluation", 15),
    "evaluating on all": Kind(None, (2, 25), "evaluate", "evaluate", "Running evaluation"),
    "small kernels": Kind(None, (20, 50), "small", "small", is_from_its_start=True),
    "generating text": Kind(None, (20, 50), "generate", "generate", is_from_its_start=True),
    "a small model": Kind(None, (20, 50), "small model", "small model", is_from_its_start=True),
    "hung": Kind("hung", (17, 45), "spin", "spin", ""),
    "hung, some at 0%": Kind("hung", (17, 45), "spin", "rest", ""),
    "starved": Kind("starved", (15, 50), "wait", "wait", busy_cpus=15.3),
    "starved, with no workers": Kind("starved", (15, 50), "wait", "wait"),
    "unused GPUs": Kind("unused-gpus", (15, 50), "train", "rest", is_from_its_start=True),
    "straggler": Kind("straggler", (15, 50), "lag", "train"),
    "NaN loss": Kind("nan-loss", (3, 30), "train", "train", loss="nan"),
    "leak": Kind("memory-pressure", (20, 50), "train", "train", memory=lambda ago: 0.8 - ago / (8 * HOUR)),
    "too slow": Kind("will-time-out", (20, 50), "train", "train", whole_hours=40),
}  # fmt: skip
_ONLY_ITS_OWNER_SEES = ("starved", "nan-loss", "memory-pressure", "will-time-out")


def _reading(doing, card, spin_share, random):
    """Utilisation, power and memory activity."""
    _, limit_w, rest_share, _ = card
    is_fed = random.random() < 0.4
    util, share, traffic = {
        "train": (random.choice((100, 100, 99, 96, 88)), random.gauss(0.8, 0.03), 60),
        "evaluate": (random.uniform(35, 100), random.gauss(0.55, 0.1), 20),
        "small": (random.choice((100, 100, 96)), spin_share + 0.016, 0),
        "generate": (random.uniform(25, 27), rest_share + 0.035, 7),
        "small model": (random.uniform(8, 11), rest_share, 0),
        "wait": (random.uniform(17, 32) * is_fed, rest_share + 0.04 * is_fed, 12 * is_fed),
        "lag": (95 if is_fed else 3, 0.8 if is_fed else rest_share, 30 * is_fed),
        "spin": (100, spin_share, 0),
        "rest": (0, rest_share, 0),
    }[doing]  # fmt: skip
    return util, limit_w * share + random.gauss(0, 2), traffic


def _trace(read, start, is_prometheus):
    """Every 10 s as a recording has it, or as Prometheus sums up two minutes of the last hour."""
    samples = []
    for time in range(NOW, max(int(start), NOW - HOUR), -120 if is_prometheus else -10):
        if is_prometheus:
            utils, powers, _ = zip(*(read(time - ago) for ago in range(0, 120, 15)), strict=True)
            samples.append(Sample(time, fmean(utils), power_w=max(powers)))
        else:
            util, power_w, traffic = read(time)
            samples.append(Sample(time, util, power_w=power_w, mem_active_pct=traffic))
    trace = Trace()
    for sample in reversed(samples[:TRACE_LENGTH]):
        trace = trace.appended(sample, 5)
    return trace


def _log(kind, start, changed_at, random):
    every_s, silent_from = random.choice((5, 20, 60)), NOW if kind.last_line is None else changed_at
    whole = int(kind.whole_hours * HOUR / every_s)
    lines = [
        f"step {n}/{whole} loss {kind.loss if start + n * every_s > changed_at else 0.52}"
        for n in range(1, int((silent_from - start) / every_s))
    ]
    return scan("\n".join([*lines, kind.last_line or ""]), NOW - silent_from, is_running=True)


def judged(kind, seed):
    """Every other run is another user's, whose log, CPUs and memory are unknown."""
    random = Random(seed)
    is_mine = seed % 2 == 0 or kind.finding in _ONLY_ITS_OWNER_SEES
    is_prometheus = seed % 4 in (1, 2)
    changed_at = NOW - random.uniform(*kind.minutes) * MINUTE
    start = changed_at - (0 if kind.is_from_its_start else random.uniform(1, 6) * HOUR)
    card, count = random.choice(CARDS), random.choice((4, 8))
    spin_share = random.uniform(*card[3])

    def reading(index):
        def read(time):
            doing = kind.other_gpus if index else kind.first_gpu
            return _reading(doing if time > changed_at else "train", card, spin_share, random)

        util, power_w, traffic = read(NOW)
        return gpu(
            index, processes=None, name=card[0], util_pct=util, power_w=power_w, mem_active_pct=traffic,
            power_limit_w=None if is_prometheus else card[1], trace=_trace(read, start, is_prometheus),
        )  # fmt: skip

    held = job(
        1, "alice" if is_mine else "bob", on=range(count), start=start, elapsed_s=NOW - start,
        limit_s=24 * HOUR, cpus=CPUS, mem_bytes=MEMORY, stdout="/w/job-1.stdout",
    )  # fmt: skip
    answers = {}
    if is_mine:
        host = tuple(
            HostSample(time, (kind.busy_cpus or count) * (time - start), int(MEMORY * random.gauss(kind.memory(NOW - time), 0.002)))
            for time in range(max(int(start), NOW - HOUR), NOW, 30)
        )  # fmt: skip
        name = RecordingName("slurm", "", "1", "gpu01", int(start))
        logs = RunLogs(ScanQuery(held.run_key, (), True), (_log(kind, start, changed_at, random),))
        answers = {
            "recordings": Listing((Recording(name, (), host, MEMORY),)),
            "logs": Listing((logs,)),
        }
    state = state_of(
        nvml=NodeReading(tuple(map(reading, range(count)))),
        slurm=Queue((held,)),
        slurm_nodes=nodes_of(node(range(count), count)),
        **answers,
    )
    return state.jobs.find(held.key).findings


def outcomes(name):
    """Counts the runs that are judged right, and the others by their first finding.

    A note on a healthy job is no mistake, and one on a sick job is not enough.
    """
    kind, first = KINDS[name], 1000 * list(KINDS).index(name)
    counts = Counter()
    for seed in range(first, first + RUNS_OF_A_KIND):
        found = judged(kind, seed)
        warned = {each.kind for each in found if each.severity != "info"}
        is_wrongly_bad = any(each.severity == "bad" and each.kind != kind.finding for each in found)
        is_right = kind.finding in warned if kind.finding else not warned
        if is_right and not is_wrongly_bad:
            counts["right"] += 1
        else:
            counts[f"{found[0].severity} {found[0].kind}" if found else "nothing"] += 1
    return counts


if __name__ == "__main__":
    for name in KINDS:
        print(f"{name:24}", dict(outcomes(name)))
