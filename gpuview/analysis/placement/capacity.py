"""Counts the available, used and wanted GPUs of each type, and says how to ask for one."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from gpuview.analysis.gpus.cluster import NodeUse
from gpuview.analysis.gpus.offers import Offer, offer
from gpuview.analysis.placement.waiting import Waiting, Wanted
from gpuview.model.limits import Limit
from gpuview.model.node import Node
from gpuview.model.partition import Submission
from gpuview.schedulers.dialects import DIALECTS


class SharedLimit(NamedTuple):
    """The limits that the available GPUs of several types have in common."""

    types: tuple[str, ...]
    at_once: int  # of all these types together
    causes: tuple[str, ...]


class TypeTotals(NamedTuple):
    """The counts for one GPU type.

    They satisfy total = used + free + reserved + down, and free = available + blocked.
    """

    type: str
    cluster: str | None
    total: int
    used: int
    idle: int  # included in `used`
    free: int
    reserved: int
    down: int
    pending: int | None
    pending_share: float | None
    free_on: Mapping[str, int]
    available_on: Mapping[str, int] | None  # None if the site's rules could not all be read
    available_for_s: float | None  # all of them
    longest_s: float  # some of them
    available_with: Mapping[str, int]  # by the account, QoS or reservation options that they need
    blocked_by: Mapping[str, int]
    may_preempt: bool
    # Set where limits keep me from having the available GPUs of all the cluster's types at once.
    shared: SharedLimit | None = None
    doubts: tuple[str, ...] = ()  # why I may get fewer, or why the available ones are unknown

    @property
    def available(self) -> int | None:
        return None if self.available_on is None else sum(self.available_on.values())

    @property
    def blocked(self) -> int:
        return sum(self.blocked_by.values())


def type_totals(
    uses: Iterable[NodeUse], waiting: Waiting, by_cluster: bool = False, time_s: float = 0
) -> list[TypeTotals]:
    """Returns the totals for each GPU type.

    With `time_s`, a GPU counts as available only if a job of that length could have it.
    """
    groups: dict[tuple[str, str], list[NodeUse]] = {}
    for use in uses:
        for gpu_type in use.types:
            groups.setdefault(
                ((use.node.cluster or "") if by_cluster else "", gpu_type), []
            ).append(use)
    totals = {key: _totals(key[1], groups[key], waiting, time_s) for key in sorted(groups)}
    for cluster in {cluster for cluster, _ in groups}:
        keys = [key for key in totals if key[0] == cluster and totals[key].available]
        if shared := _shared_limit({key[1]: groups[key] for key in keys}, time_s):
            for key in ((cluster, gpu_type) for gpu_type in shared.types):
                totals[key] = totals[key]._replace(shared=shared)
    return list(totals.values())


def _shared_limit(by_type: Mapping[str, Sequence[NodeUse]], time_s: float) -> SharedLimit | None:
    """Returns the limits that the types' available GPUs would exceed together, if there are any."""
    offers = {name: _offers_of(name, uses) for name, uses in by_type.items()}
    if len(offers) < 2:
        return None
    alone = {name: [each for _, each in _taken_at_once(offers[name], time_s)] for name in offers}
    charged = {name: _charges(taken) for name, taken in alone.items()}
    in_all = _charges(each for taken in alone.values() for each in taken)
    exceeded = [limit for limit, amount in in_all.items() if limit.used + amount > limit.limit]
    types = tuple(name for name in offers if any(map(charged[name].get, exceeded)))
    together = _taken_at_once([pair for name in types for pair in offers[name]], time_s)
    counts = [sum(each.available for each in alone[name]) for name in types]
    at_once = max([sum(each.available for _, each in together), *counts])
    causes = tuple(dict.fromkeys(limit.in_words for limit in exceeded))
    return SharedLimit(types, at_once, causes) if at_once < sum(counts) else None


def _charges(offers: Iterable[Offer]) -> dict[Limit, float]:
    charged: dict[Limit, float] = defaultdict(float)
    for limit, amount in (pair for each in offers if each.best for pair in each.best.charges):
        charged[limit] += amount
    return charged


def _totals(gpu_type: str, uses: Sequence[NodeUse], waiting: Waiting, time_s: float) -> TypeTotals:
    states = Counter(gpu.state for use in uses for gpu in use.gpus if gpu.type == gpu_type)
    clusters = {use.node.cluster for use in uses}
    free_on = Counter[str]()
    available_on = Counter[str]()
    blocked_by = Counter[str]()
    lasting = []
    available_with = Counter[str]()
    for node, each in _taken_at_once(_offers_of(gpu_type, uses), time_s):
        free_on[node.name] += each.free
        available_on[node.name] += each.available
        if each.best and node.scheduler and not each.best.submission.is_plain:
            options = DIALECTS[node.scheduler].submission_options(each.best.submission)
            available_with[options] += each.available
        blocked_by[each.obstacle or ""] += each.free - each.available
        lasting += [each.best.lasts_s] if each.best else []
    is_known = all(use.knows_offers for use in uses if use.node.name in free_on)

    def wanted(counts: Wanted | None) -> float | None:
        return None if counts is None else sum(counts.get((each, gpu_type), 0) for each in clusters)

    whole = wanted(waiting.gpus_wanted)
    return TypeTotals(
        type=gpu_type,
        cluster=next(filter(None, clusters), None),
        total=states.total(),
        used=states["used"] + states["idle"],
        idle=states["idle"],
        free=states["free"],
        reserved=states["reserved"],
        down=states["down"] + states["faulty"] + states["lost"],
        pending=None if whole is None else round(whole),
        pending_share=wanted(waiting.shares_wanted),
        free_on=_most_first(free_on),
        available_on=_most_first(available_on) if is_known else None,
        available_for_s=min(lasting, default=0) if is_known else None,
        longest_s=max(lasting, default=0),
        available_with=_most_first(available_with),
        blocked_by=_most_first(blocked_by),
        may_preempt=any(use.may_preempt for use in uses),
    )


def _offers_of(gpu_type: str, uses: Sequence[NodeUse]) -> list[tuple[Node, Offer]]:
    return [(use.node, each) for use in uses for each in use.offers if each.type == gpu_type]


def _taken_at_once(
    offers: Sequence[tuple[Node, Offer]], time_s: float
) -> Iterator[tuple[Node, Offer]]:
    """Yields each node's offer, as if I took all the offers at once.

    My limits apply to all nodes together, so the best offers use them up first.
    """
    charged: dict[Limit, float] = {}
    for node, each in sorted(offers, key=lambda pair: _rank(pair[1])):
        if time_s or charged:
            each = offer(each.type, each.free, each.fits, time_s, charged)
        if each.best:
            for limit, amount in each.best.charges:
                charged[limit] = charged.get(limit, 0) + amount
        yield node, each


def _rank(each: Offer) -> tuple[int, float]:
    return -each.available, -each.best.lasts_s if each.best else 0


def _most_first(counts: Counter[str]) -> dict[str, int]:
    return dict((+counts).most_common())


def request_options(use: NodeUse) -> str:
    """Returns the scheduler options that ask for one of the node's GPUs, or an ssh command."""
    node = use.node
    if node.scheduler is None:
        return f"ssh {node.name}"
    if not use.gpus:
        return DIALECTS[node.scheduler].submission_options(
            Submission(next(iter(node.partitions), None))
        )
    best = min(use.offers, key=_rank, default=None)
    gpu = next(gpu for gpu in use.gpus if not best or gpu.type == best.type)
    submission = Submission(next(iter(node.partitions), None))
    time_s = None
    if best and (fit := offer(best.type, 1, best.fits).best or best.best):
        submission = fit.submission
        time_s = fit.lasts_s if fit.ends_with else None
    return DIALECTS[node.scheduler].request_options(
        node, node.gpus[gpu.slot or 0], submission, time_s
    )
