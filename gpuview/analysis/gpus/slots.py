"""Matches NVML's GPUs to the scheduler's GPU indices.

Slurm counts in PCI order, as NVML does, where it detects GPUs itself, and otherwise in the order
of /dev/nvidiaN. It does not say which. Where the two orders agree on a GPU, its index is certain.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from gpuview.model.gpu import Gpu


class Slot(NamedTuple):
    """The scheduler's index for a GPU, and whether that index is only inferred."""

    number: int
    inferred: bool
    # Where it is inferred, all the numbers that it may have; None for any.
    candidates: frozenset[int] | None = None


def match_slots(
    cards: Sequence[Gpu],
    slot_count: int,
    own_slots: Sequence[int],
    evidence: Mapping[str, Collection[int]],
    doubtful: bool = False,
    may_be_renumbered: bool = False,
) -> dict[str, Slot]:
    """Returns the scheduler's slot for each GPU, by GPU key.

    `own_slots` are those of the job that gpuview runs in. `evidence` gives, for a GPU with a
    job seen on it, the slots of that job. With `doubtful`, no index is certain. With
    `may_be_renumbered`, the reader may have been confined to a job, and have seen only its GPUs.
    """
    by_index = [unit for card in cards for unit in card.slices or [card]]
    by_minor = [unit for card in sorted(cards, key=_minor) for unit in card.slices or [card]]
    if len(by_index) == len(own_slots) < slot_count:
        # A device cgroup shows only the job's GPUs, renumbered. In any order, they are its own.
        return {gpu.key: Slot(slot, False) for gpu, slot in zip(by_index, own_slots, strict=True)}
    if len(by_index) < slot_count and may_be_renumbered:
        return {}
    if len(by_index) != slot_count:
        # Some GPUs are hidden from us or from Slurm, so the positions may have shifted.
        minors = ((gpu.key, _minor(gpu)) for gpu in cards if not gpu.slices)
        return {key: Slot(minor, True) for key, minor in minors if minor < slot_count}

    def support(order: Sequence[Gpu]) -> int:
        return sum(slot in evidence.get(gpu.key, ()) for slot, gpu in enumerate(order))

    order = list(by_minor if support(by_minor) > support(by_index) else by_index)
    doubtful = doubtful or any(card.slices for card in cards)
    if doubtful:
        _follow(evidence, order)
        return {gpu.key: Slot(slot, True) for slot, gpu in enumerate(order)}
    places = [{gpu.key: slot for slot, gpu in enumerate(each)} for each in (by_index, by_minor)]
    candidates = (frozenset(place[gpu.key] for place in places) for gpu in order)
    return {
        gpu.key: Slot(slot, len(numbers) > 1, numbers)
        for slot, (gpu, numbers) in enumerate(zip(order, candidates, strict=True))
    }


def _follow(evidence: Mapping[str, Collection[int]], order: list[Gpu]) -> None:
    """Reorders `order` so that each GPU on which a job was seen is in one of that job's slots."""
    for gpu in list(order):
        wanted = evidence.get(gpu.key, ())
        here = next(slot for slot, each in enumerate(order) if each is gpu)
        spare = [s for s in wanted if s < len(order) and s not in evidence.get(order[s].key, ())]
        if spare and here not in wanted:
            order[here], order[min(spare)] = order[min(spare)], gpu


def _minor(gpu: Gpu) -> int:
    return gpu.index if gpu.minor is None else gpu.minor
