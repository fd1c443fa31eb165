"""Reads who may use a cell's GPU hosts, and its resource quota sets.

It takes up to four commands, when the rules are first needed and again only on request.
"""

import grp
import math
import os
import pwd
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial

from gpuview.model.partition import AccessList, Partitions
from gpuview.model.snapshot import SourceError
from gpuview.model.source import Reader
from gpuview.model.text import clean
from gpuview.schedulers.grid_engine.rules import Access, CellRules, Names, Quota
from gpuview.sources.context import SourceContext
from gpuview.sources.schedulers import SGE_COMMANDS
from gpuview.sources.sge import values
from gpuview.sources.sge.grid import GridEngine
from gpuview.sources.sge.hosts import parse_hosts
from gpuview.sources.sge.site import Consumables
from gpuview.sources.users import groups_of, uid_of, user_name

Record = Mapping[str, str]
Members = Mapping[str, Sequence[str]]  # of each user list or host group, by '@name'

NOT_FROM_HERE = "qconf does not show the access lists and quotas on this host"

_CONTINUED = re.compile(r"\\\n\s*")
_FILTER = re.compile(r"\b(name|users|projects|pes|queues|hosts) +(\S+)")


def open_reader(context: SourceContext) -> Reader[None, Partitions]:
    cell = context.shared(GridEngine, context.settings)
    return partial(read_rules, cell, context.other_user)


def read_rules(cell: GridEngine, other_user: str | None, _query: None = None) -> CellRules:
    if not cell.may_use_qconf:
        return CellRules(why_unread=NOT_FROM_HERE)
    consumables = cell.consumables
    if not consumables.gpu:
        return CellRules()
    with_gpus = SGE_COMMANDS.output("qhost", "-xml", "-q", "-l", f"{consumables.gpu.name}=0")
    if not (hosts := [host.name for host in parse_hosts(with_gpus).hosts if host.queues]):
        return CellRules()
    of_hosts = (word for host in ("global", *hosts) for word in ("-se", host))
    of_queues = (word for host in hosts for word in ("-sq", f"*@{host}"))
    records = parse_records(
        SGE_COMMANDS.output("qconf", "-sconf", *of_hosts, *of_queues, timeout_s=60)
    )
    quota_sets = parse_quota_sets(_shown("-srqs", unless="No resource quota set found"))
    rules = [rule for each in quota_sets for rule in each]
    users, host_groups = _read_members(records, rules)
    primary = _primary_group(other_user)
    groups = primary, *sorted(groups_of(other_user) - {primary})
    default_mem = values.whole(consumables.memory.default) if consumables.memory else None
    return CellRules(
        has_submit_plugin=_given(records[0], "jsv_url") is not None,
        user=other_user or user_name(os.getuid()),
        groups=tuple(f"@{name}" for name in groups),
        access=_access_by_instance(records, users),
        quota_sets=(
            *(
                tuple(_quota(rule, users, host_groups, consumables) for rule in each)
                for each in quota_sets
            ),
            *_capacities_as_quotas(records, consumables),
        ),
        default_mem_bytes=default_mem,
    )


def _primary_group(other_user: str | None) -> str:
    gid = pwd.getpwuid(uid_of(other_user)).pw_gid if other_user else os.getgid()
    try:
        return grp.getgrgid(gid).gr_name
    except KeyError:
        return str(gid)


def _shown(*options: str, unless: str) -> str:
    """Runs qconf. An error with the words `unless` only means that there is nothing to show."""
    result = SGE_COMMANDS.run("qconf", *options)
    return result.stdout if unless in result.error_line else result.checked("qconf")


def _lines(text: str) -> Iterator[tuple[str, str]]:
    """Yields the first word and the rest of each of qconf's lines."""
    for line in _CONTINUED.sub("", text).splitlines():
        key, _, value = clean(line).strip().partition(" ")
        yield key, value.strip()


def parse_records(text: str) -> list[Record]:
    """Parses the cell's configuration, followed by those of hosts and of queue instances."""
    records: list[dict[str, str]] = [{}]
    for key, value in _lines(text):
        if key == "qname" or (key == "hostname" and list(records[-1]) != ["qname"]):
            records.append({})
        records[-1][key] = value
    if not any("qname" in each and "hostname" in each for each in records):
        raise SourceError("qconf: its list of queues could not be understood")
    return list(records)


def parse_quota_sets(text: str) -> list[list[Record]]:
    """Parses `qconf -srqs` into the rules of each enabled set: their filters, 'name' and 'to'.

    Rules for parallel jobs alone are left out.
    """
    found = []
    for block in re.findall(r"^\{$(.*?)^\}$", text, re.MULTILINE | re.DOTALL):
        lines = list(_lines(block))
        about = dict(lines)
        rules: list[Record] = []
        for at, rule in enumerate((value for key, value in lines if key == "limit"), 1):
            filters, _, amounts = f" {rule}".rpartition(" to ")
            given = dict(_FILTER.findall(filters))
            name = f"{about.get('name')}/{given.get('name', at)}"
            if given.get("pes", "!").lstrip("{").startswith("!"):
                rules.append({**given, "name": name, "to": amounts})
        if about.get("enabled", "").lower() in ("true", "1"):
            found.append(rules)
    return found


def _given(record: Record, key: str) -> str | None:
    value = record.get(key, "")
    return None if value.upper() in ("", "NONE") else value


def _words(record: Record, key: str) -> list[str]:
    return re.findall(r"[^\s,{}]+", _given(record, key) or "")


def _read_members(records: Sequence[Record], rules: Sequence[Record]) -> tuple[Members, Members]:
    """Reads the members of the user lists and of the host groups that are named."""

    def named_in_rules(key: str) -> set[str]:
        words = (word.removeprefix("!") for rule in rules for word in _words(rule, key))
        return {word for word in words if word.startswith("@")}

    lists = {name[1:] for name in named_in_rules("users")}
    lists.update(
        name
        for each in records
        for key in ("user_lists", "xuser_lists")
        for name in _words(each, key)
    )
    options = [word for name in sorted(named_in_rules("hosts")) for word in ("-shgrp_tree", name)]
    options += ["-su", ",".join(sorted(lists))] if lists else []
    return parse_members(_shown(*options, unless="does not exist") if options else "")


def parse_members(text: str) -> tuple[Members, Members]:
    """Parses trees of host groups, followed by user lists. Returns the user lists first."""
    trees, *lists = re.split(r"^(?=name )", text, flags=re.MULTILINE)
    records = (dict(_lines(each)) for each in lists)
    groups = (clean(each.replace("\n", " ")).split() for each in re.split(r"\n(?=@)", trees))
    return (
        {f"@{each['name']}": _words(each, "entries") for each in records},
        {words[0]: words[1:] for words in groups if words},
    )


def _members(names: Iterable[str], members: Members) -> tuple[str, ...]:
    return tuple(
        member
        for name in names
        for member in (members.get(name, ()) if name[:1] == "@" else [name])
    )


def _access_by_instance(
    records: Sequence[Record], users: Members
) -> dict[tuple[str, str], tuple[Access, ...]]:
    def access(record: Record) -> Access:
        allowed, denied = (
            frozenset(_members((f"@{name}" for name in _words(record, key)), users))
            for key in ("user_lists", "xuser_lists")
        )
        return Access(
            AccessList(allowed if _given(record, "user_lists") else None, denied),
            bool(_given(record, "projects") or _given(record, "xprojects")),
            min(values.amount(record.get(key)) or math.inf for key in ("h_rt", "s_rt")),
        )

    of_hosts = {each.get("hostname"): access(each) for each in records if "qname" not in each}
    return {
        (each["qname"], host): (
            *(of_hosts.get(name, Access()) for name in (None, "global", host)),
            access(each),
        )
        for each in records
        if "qname" in each and (host := each.get("hostname"))
    }


def _quota(rule: Record, users: Members, host_groups: Members, consumables: Consumables) -> Quota:
    def names(key: str, members: Members) -> Names:
        words = _words(rule, key)
        wanted = [word for word in words if word[0] != "!"] or ["*"]
        refused = [word[1:] for word in words if word[0] == "!"]
        is_each = rule.get(key, "").startswith("{")
        return Names(_members(wanted, members), _members(refused, members), is_each)

    return Quota(
        rule["name"],
        _amounts(rule["to"], consumables),
        names("users", users),
        names("queues", {}),
        names("hosts", host_groups),
        is_by_project="projects" in rule,
    )


def _amounts(text: str, consumables: Consumables) -> dict[str, float | str]:
    """Returns the amounts in a list of resources that may concern a job which asks for GPUs."""
    known = {"slots": "cpu", "s": "cpu"}
    for name, resource in (("gpu", consumables.gpu), ("mem", consumables.memory)):
        known |= dict.fromkeys((resource.name, resource.shortcut), name) if resource else {}
    return {
        known.get(name, name): given if (amount := values.amount(given)) is None else amount
        for name, given in values.resources(text).items()
        if name in known or "gpu" in name.lower()
    }


def _capacities_as_quotas(
    records: Sequence[Record], consumables: Consumables
) -> Iterator[tuple[Quota, ...]]:
    """Yields the GPU capacities of the whole cell and of queue instances, as two more sets."""
    of_cell, of_queues = list[Quota](), list[Quota]()
    for each in records:
        gpus = _amounts(each.get("complex_values", ""), consumables).get("gpu")
        host = each.get("hostname", "")
        if gpus is not None and (queue := each.get("qname")):
            where = Names((queue,)), Names((host,), is_each=True)
            of_queues.append(Quota(queue, {"gpu": gpus}, Names(), *where))
        elif gpus is not None and host == "global":
            of_cell.append(Quota("the cell", {"gpu": gpus}))
    yield from (tuple(each) for each in (of_cell, of_queues) if each)
