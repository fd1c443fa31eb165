"""Reads Slurm's reservations, present and future."""

import math
import re
from collections.abc import Callable, Collection

from gpuview.model.hostlist import ranges
from gpuview.model.limits import Limits
from gpuview.model.partition import AccessList, Admission, Reservation
from gpuview.model.snapshot import Listing
from gpuview.model.source import Reader
from gpuview.sources.context import SourceContext
from gpuview.sources.slurm import values
from gpuview.sources.slurm.client import build_each, checked_listing
from gpuview.sources.slurm.limits import LimitReader
from gpuview.sources.slurm.site import Site, site_of
from gpuview.sources.users import groups_of

MyLimits = Callable[[], Limits]  # called only if needed, since reading them runs commands
_CORES = re.compile(r"NodeName=(\S+) CoreIDs=([\d,-]+)")


def open_reader(context: SourceContext) -> Reader[None, Listing[Reservation]]:
    site = site_of(context)
    limits = context.shared(LimitReader, site, context.other_user)
    return lambda _: read_reservations(site, context.other_user, limits.latest)


def read_reservations(
    site: Site, other_user: str | None, my_limits: MyLimits
) -> Listing[Reservation]:
    text = site.commands.output("scontrol", "-o", "show", "reservation")
    listed = parse_reservations(text, other_user or site.me, groups_of(other_user), my_limits)
    found = checked_listing("scontrol", listed)
    return Listing(found.rows, found.warning, hidden=site.hidden("reservations"))


def parse_reservations(
    text: str, me: str, groups: Collection[str], my_limits: MyLimits
) -> Listing[Reservation]:
    lines = (line for line in text.splitlines() if line.startswith("ReservationName="))
    return build_each(lines, lambda line: _reservation(line, me, groups, my_limits))


def _reservation(line: str, me: str, groups: Collection[str], my_limits: MyLimits) -> Reservation:
    fields = values.settings(line)
    listed = [fields.get(key, "") for key in ("Users", "Groups", "Accounts")]
    users, its_groups, accounts = map(_access, listed)
    qos_names, partitions = (_access(fields.get(key, "")) for key in ("QOS", "AllowedPartitions"))
    admission = Admission(accounts, qos_names, partitions)
    names_anybody = any(each != AccessList() for each in (users, its_groups, *admission))
    is_mine = names_anybody and users.admits(me) and its_groups.admits(*groups)
    if is_mine and (accounts, qos_names) != (AccessList(), AccessList()):
        is_mine = _admits_one_of_mine(admission, my_limits())
    cores = {
        node: sum(map(len, ranges(ids)))
        for names, ids in _CORES.findall(line)
        for node in values.nodes(names)
    }
    # Slurm does not say on which of the nodes its GPUs are.
    tres = values.tres(fields.get("TRES", ""))
    return Reservation(
        name=fields["ReservationName"],
        start=values.epoch(fields.get("StartTime", "")) or 0,
        end=values.epoch(fields.get("EndTime", "")) or math.inf,
        nodes=values.nodes(fields.get("Nodes", "")),
        cores=cores,
        cpus=tres.cpus,
        gpus={kind: math.ceil(n / len(cores)) for kind, n in tres.gpus_by_type.items() if cores},
        is_maintenance="MAINT" in fields.get("Flags", "").split(","),
        is_mine=is_mine,
        admission=admission,
        owners=tuple(
            name for names in filter(None, map(values.text, listed)) for name in names.split(",")
        ),
    )


def _admits_one_of_mine(admission: Admission, limits: Limits) -> bool:
    return any(
        admission.accounts.admits(*limits.lineage(association.account))
        and any(map(admission.qos_names.admits, association.qos or [""]))
        for association in limits.rows
    )


def _access(text: str) -> AccessList:
    """Parses an access list such as 'alice,bob', or '-bob' for everybody but bob."""
    names = text.split(",") if values.text(text) else []
    allowed = frozenset(name for name in names if not name.startswith("-"))
    return AccessList(allowed or None, frozenset(name[1:] for name in names if name not in allowed))
