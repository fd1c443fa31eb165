"""The stacks of my invented jobs. The code that judges real ones judges them too."""

from collections import Counter
from collections.abc import Iterator, Mapping

from gpuview.model import stacks
from gpuview.model.snapshot import Listing, SourceError
from gpuview.model.stacks import BRIEF_LOOK_S, LookQuery, NodeLook, ProcessLook, RankMark
from gpuview.sources.demo.cluster import Cluster, Run
from gpuview.stacks.formats import RawFrame, RawStack, Threads
from gpuview.stacks.summary import with_stacks

STUCK_RANK = 5
WORKERS = 12  # of each rank of the starved job
FIRST_PID = 52_000

_SOURCE = {
    ("train.py", 140): "train_step(model, loader)",
    ("train.py", 91): "batch = next(loader)",
    ("train.py", 94): "loss = model(batch)",
    ("train.py", 97): "loss.backward()",
    ("train.py", 148): "torch.save(model.state_dict(), path)",
    ("data.py", 31): "image = Image.open(path).convert('RGB')",
    ("data.py", 88): "data = file.read()",
}


def _in_torch(function: str, file: str) -> RawFrame:
    return function, f"/opt/env/lib/python3.12/site-packages/torch/{file}", 100


def _step(line: int, *inner: RawFrame) -> RawStack:
    return *inner, ("train_step", "train.py", line), ("main", "train.py", 140)


_NEXT = _in_torch("_BaseDataLoaderIter.__next__", "utils/data/dataloader.py")
_BACKWARD = _step(
    97,
    _in_torch("_engine_run_backward", "autograd/graph.py"),
    _in_torch("backward", "autograd/__init__.py"),
    _in_torch("Tensor.backward", "_tensor.py"),
)
_FORWARD = _step(94, _in_torch("Linear.forward", "nn/modules/linear.py"))
_SAVING = _in_torch("save", "serialization.py"), ("main", "train.py", 148)
_FETCHING = _step(91, ("fetch_shard", "data.py", 88), _NEXT)
_WAITING_FOR_DATA = _step(91, _in_torch("_try_get_data", "utils/data/dataloader.py"), _NEXT)
_DECODING = ("decode", "data.py", 31), _in_torch("_worker_loop", "utils/data/_utils/worker.py")


def look(cluster: Cluster, query: LookQuery, now: float) -> Listing[NodeLook]:
    if query.pid is not None or not (run := cluster.runs.get(int(query.raw_id))):
        raise SourceError("the demo has stacks only of whole jobs")
    return Listing((look_at(run, now, query.seconds),))


def look_at(run: Run, now: float, seconds: int = BRIEF_LOOK_S, still_s: float = 0) -> NodeLook:
    ranks = range(len(run.gpus))
    processes = (each for rank in ranks for each in _rank(run, rank, now, still_s or seconds))
    return NodeLook(run.node, now, seconds, tuple(processes), 12 * len(ranks))


def _rank(run: Run, rank: int, now: float, still_s: float) -> Iterator[ProcessLook]:
    process = ProcessLook(
        FIRST_PID + 20 * rank,
        1,
        "python",
        RankMark(rank, len(run.gpus)),
        state="running",
        uses_gpu=True,
        cpu_pct=100,
        io_bytes_per_s=0,
    )
    if now >= run.hung_from and rank == STUCK_RANK:
        shard = "/scratch/alice/shards/0412.tar"
        process = process._replace(state="disk sleep", waiting_on=shard, cpu_pct=0)
        yield _sampled(process._replace(asleep_s=still_s, still_s=still_s), {_FETCHING: 20})
    elif now >= run.hung_from:
        yield _sampled(process._replace(still_s=still_s), {_BACKWARD: 20})
    elif run.is_starved:
        process = process._replace(state="sleeping", waiting_on=stacks.AN_EVENT, cpu_pct=40)
        yield _sampled(process, {_WAITING_FOR_DATA: 61, _BACKWARD: 23, _FORWARD: 12, _SAVING: 4})
        for at in range(1, WORKERS + 1):
            worker = ProcessLook(process.pid + at, process.pid, "pt_data_worker", process.mark)
            yield _sampled(worker._replace(state="running", cpu_pct=95), {_DECODING: 100})
    else:
        yield _sampled(process, {_BACKWARD: 63, _FORWARD: 34, _WAITING_FOR_DATA: 3})


def _sampled(process: ProcessLook, counts: Mapping[RawStack, int]) -> ProcessLook:
    return with_stacks(process, Threads(Counter(counts), []), lambda *place: _SOURCE.get(place))
