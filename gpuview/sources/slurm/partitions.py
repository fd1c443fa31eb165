"""Which partitions are open to me. Read when first needed, and again only on request."""

import contextlib
import grp
import os
import re
from collections.abc import Collection, Mapping

from gpuview.model.node import Partition, Partitions
from gpuview.model.snapshot import SourceError
from gpuview.model.source import Reader
from gpuview.model.text import clean
from gpuview.sources.context import SourceContext
from gpuview.sources.schedulers import SLURM_COMMANDS
from gpuview.sources.slurm import values
from gpuview.sources.users import user_name

Association = tuple[str, str, Collection[str]]  # account, its one partition if any, QoS names


def open_reader(_context: SourceContext) -> Reader[None, Partitions]:
    return read_partitions


def read_partitions(_query: None = None) -> Partitions:
    text = SLURM_COMMANDS.output("scontrol", "-a", "-o", "show", "partition")
    return parse_partitions(text, _my_groups(), _my_associations())


def _my_groups() -> set[str]:
    names = set()
    for gid in {os.getgid(), *os.getgroups()}:
        with contextlib.suppress(KeyError):
            names.add(grp.getgrgid(gid).gr_name)
    return names


def _my_associations() -> list[Association]:
    me, fields = user_name(os.getuid()), "format=account,partition,qos"
    try:
        text = SLURM_COMMANDS.output(
            "sacctmgr", "-nP", "show", "assoc", f"user={me}", fields, timeout_s=5
        )
    except SourceError:
        return []  # with no accounting, only the groups can be judged
    rows = (line.split("|") for line in text.splitlines() if line.count("|") == 2)
    return [(account, partition, qos.split(",")) for account, partition, qos in rows]


def parse_partitions(text: str, groups: set[str], associations: list[Association]) -> Partitions:
    found = {}
    for line in text.splitlines():
        rules = dict(re.findall(r"(\w+)=(\S*)", clean(line)))
        if name := rules.get("PartitionName"):
            limit_s = None
            with contextlib.suppress(ValueError):
                limit_s = values.duration(rules.get("MaxTime", ""))
            found[name] = Partition(name, _is_open(rules, groups, associations), limit_s)
    return found


def _is_open(rules: Mapping[str, str], groups: set[str], associations: list[Association]) -> bool:
    def admits(kind: str, mine: Collection[str]) -> bool:
        allowed = rules.get(f"Allow{kind}", "ALL").split(",")
        denied = rules.get(f"Deny{kind}", "").split(",")
        return any(name not in denied and (allowed == ["ALL"] or name in allowed) for name in mine)

    if rules.get("State", "UP") != "UP" or "YES" in (rules.get("RootOnly"), rules.get("ReqResv")):
        return False
    if not admits("Groups", groups or {"?"}):
        return False
    return not associations or any(
        partition in ("", rules["PartitionName"])
        and admits("Accounts", [account])
        and (not any(qos) or admits("Qos", qos))
        for account, partition, qos in associations
    )
