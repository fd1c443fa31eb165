"""Builds looks at invented processes."""

from collections import Counter

from gpuview.model.stacks import NodeLook, ProcessLook, RankMark
from gpuview.stacks.formats import Threads
from gpuview.stacks.summary import with_stacks
from tests.support.states import NOW

TORCH = "/env/lib/python3.12/site-packages/torch"
STDLIB = "/usr/lib/python3.12"
SOURCE = {
    10: "batch = next(loader)", 20: "loss.backward()", 21: "print(loss.item())", 22: "if loss > 9:",
    30: "dist.barrier()", 40: "time.sleep(60)", 50: "data = file.read()",
}  # fmt: skip


def own(line, function="main"):
    return function, "/home/ada/train.py", line


BACKWARD = ("backward", f"{TORCH}/autograd/__init__.py", 1), own(20)
BARRIER = ("barrier", f"{TORCH}/distributed/distributed_c10d.py", 1), own(30)
NEXT_BATCH = (
    ("_MultiProcessingDataLoaderIter._try_get_data", f"{TORCH}/utils/data/dataloader.py", 1),
    own(10),
)
WORKER_LOOP = (
    ("_worker_loop", f"{TORCH}/utils/data/_utils/worker.py", 1),
    ("BaseProcess.run", f"{STDLIB}/multiprocessing/process.py", 1),
    own(9),
)
IDLE_WORKER = ("Queue.get", f"{STDLIB}/multiprocessing/queues.py", 1), *WORKER_LOOP
READING = own(50, "fetch_shard"), own(10)


def process(pid, stacks=None, rank=None, size=4, ppid=1, name="python", still_s=1, **fields):
    """`stacks` is one stack, or the counts of several. Without `cpu_pct` it is asleep."""
    is_asleep = not fields.get("cpu_pct")
    known = {"cpu_pct": 0, "state": "sleeping" if is_asleep else "running", "asleep_s": still_s * is_asleep}  # fmt: skip
    mark = None if rank is None else RankMark(rank, size)
    made = ProcessLook(pid, ppid, name, mark, still_s=still_s, io_bytes_per_s=0)
    counts = Counter(stacks if isinstance(stacks, dict) else {stacks or (): 20})
    made = with_stacks(made, Threads(counts, []), lambda _, line: SOURCE.get(line))
    return made._replace(**known | fields)


def ranks(*stacks, **fields):
    """Returns one process for each stack, numbered from rank 0."""
    return [process(100 + at, each, at, len(stacks), **fields) for at, each in enumerate(stacks)]


def looks(*by_node, seconds=1, cpus=8):
    return tuple(
        NodeLook(f"gpu{at:02}", NOW, seconds, tuple(processes), cpus)
        for at, processes in enumerate(by_node, 1)
    )
