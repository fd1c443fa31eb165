"""Reads the limits that apply to one user, and their use as the controller counts it."""

import re
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from threading import Lock
from typing import Literal, NamedTuple

from gpuview.model.job import NOTHING
from gpuview.model.limits import (
    RUNNING_JOBS,
    SUBMITTED_JOBS,
    Account,
    Association,
    Limit,
    Limits,
    Measure,
    Over,
    Qos,
)
from gpuview.model.snapshot import SourceError
from gpuview.model.source import Reader
from gpuview.model.units import HOUR, MIB, MINUTE, parse_size
from gpuview.sources.context import SourceContext
from gpuview.sources.slurm import values
from gpuview.sources.slurm.relative_qos import with_absolute_limits
from gpuview.sources.slurm.site import Site, sacctmgr_rows, site_of
from gpuview.sources.users import uid_of

Fields = Mapping[str, str]

# For each of Slurm's limits: what it is counted over, what it measures, and its resource. The
# resource is None where the limit's value is a TRES list.
_KINDS: Mapping[str, tuple[Over, Measure, str | None]] = {
    "GrpTRES": ("group", "amount", None),
    "GrpJobs": ("group", "amount", RUNNING_JOBS),
    "GrpSubmitJobs": ("group", "amount", SUBMITTED_JOBS),
    "GrpTRESMins": ("group", "budget seconds", None),
    "GrpWall": ("group", "budget seconds", RUNNING_JOBS),
    "GrpTRESRunMins": ("group", "running seconds", None),
    "MaxTRESPU": ("user", "amount", None),
    "MaxJobs": ("user", "amount", RUNNING_JOBS),
    "MaxJobsPU": ("user", "amount", RUNNING_JOBS),
    "MaxSubmitJobs": ("user", "amount", SUBMITTED_JOBS),
    "MaxSubmitJobsPU": ("user", "amount", SUBMITTED_JOBS),
    "MaxTRESRunMinsPU": ("user", "running seconds", None),
    "MaxTRESPA": ("account", "amount", None),
    "MaxJobsPA": ("account", "amount", RUNNING_JOBS),
    "MaxSubmitJobsPA": ("account", "amount", SUBMITTED_JOBS),
    "MaxTRESRunMinsPA": ("account", "running seconds", None),
    "MaxTRESPJ": ("job", "amount", None),
    "MinTRESPJ": ("job", "minimum", None),
    "MaxTRESMinsPJ": ("job", "running seconds", None),
    "MaxWallPJ": ("job", "running seconds", RUNNING_JOBS),
    "MaxTRESPN": ("node", "amount", None),
}
# The controller shows these only for users and accounts that have had jobs in the QoS.
_FROM_THE_DATABASE = (
    "MaxTRESPU", "MaxJobsPU", "MaxSubmitJobsPU", "MaxTRESPA", "MaxJobsPA", "MaxSubmitJobsPA",
)  # fmt: skip
_FIGURE = re.compile(r"(N|\d{1,18}(?:\.\d+)?[KMGTP]?)(?:\((\d{1,18}(?:\.\d+)?)\))?")
_ENTRY = re.compile(r"(\S+?)=\{(.*?)\}")
_FAIR_SHARE = re.compile(r"Level/Factor=\S*/([01]\.\d+)")
DATABASE_EVERY_S = HOUR
# These only write logs, or choose a partition for a job that names none.
_HARMLESS_PLUGINS = {"", "(null)", "none", "logging", "syslog", "all_partitions", "partition"}
_NO_TOPOLOGY = {"", "(null)", "none", "default", "flat"}


class Definitions(NamedTuple):
    """The QoS definitions and the user's allowed QoS, which only the accounting database knows."""

    qos: Mapping[str, Fields] = {}
    my_qos: Mapping[tuple[str, str], Sequence[str]] = {}  # by account and partition


def open_reader(context: SourceContext) -> Reader[None, Limits]:
    return context.shared(LimitReader, site_of(context), context.other_user).read


class LimitReader:
    def __init__(self, site: Site, other_user: str | None) -> None:
        self._site = site
        self._other_user = other_user
        self._latest: Limits | None = None
        self._definitions = Definitions()
        self._defined_until = 0.0
        self._lock = Lock()

    def read(self, _query: None = None) -> Limits:
        self._latest = with_plugins(self._read_limits(), self._site.controller.settings)
        return self._latest

    def _read_limits(self) -> Limits:
        site = self._site
        enforced = site.controller.words("AccountingStorageEnforce")
        if site.controller.get("AccountingStorageType") in ("accounting_storage/none", "(null)"):
            return Limits()
        user, uid = self._other_user or site.me, uid_of(self._other_user)
        selection = f"users={user}", "flags=assoc,qos"
        text = site.commands.output("scontrol", "-o", "show", "assoc_mgr", *selection)
        are_enforced = enforced is None or "limits" in enforced
        definitions = self._read_definitions(user)
        limits = parse_limits(
            text,
            (user, str(uid)),
            definitions,
            are_enforced=are_enforced,
            needs_association="associations" in (enforced or ()),
            hidden=site.hidden("usage") if are_enforced else None,
            config=site.controller.settings,
        )
        if self._other_user and _are_hidden(limits, definitions, site):
            raise SourceError(f"PrivateData hides {user}'s limits from you", "Ask as an operator.")
        return limits

    def latest(self) -> Limits:
        return self._latest or self.read()

    def _read_definitions(self, user: str) -> Definitions:
        with self._lock:
            if time.monotonic() >= self._defined_until:
                self._defined_until = time.monotonic() + DATABASE_EVERY_S
                self._definitions = _ask_the_database(self._site, user) or self._definitions
            return self._definitions


def with_plugins(limits: Limits, config: Fields) -> Limits:
    """Returns the limits, marked with the plugins that have a say in whether a job starts."""

    def plugins(*keys: str) -> set[str]:
        return {name.rpartition("/")[2] for key in keys for name in config.get(key, "").split(",")}

    return replace(
        limits,
        has_submit_plugin=bool(plugins("JobSubmitPlugins", "CliFilterPlugins") - _HARMLESS_PLUGINS),
        has_topology=bool(plugins("TopologyPlugin") - _NO_TOPOLOGY),
    )


def _are_hidden(limits: Limits, definitions: Definitions, site: Site) -> bool:
    """Returns whether the controller or the database has left out another user's associations.

    Neither says so, and an answer without them would pass for that of a user with no limits.
    """
    if not limits.rows:
        return site.hidden("usage") is not None
    return bool(definitions.qos) and not definitions.my_qos and not site.is_operator


def _ask_the_database(site: Site, user: str) -> Definitions | None:
    keys = "Flags", "Preempt", "LimitFactor", *_FROM_THE_DATABASE
    if (qos := sacctmgr_rows("qos", f"format=Name,{','.join(keys)}")) is None:
        return None
    mine = f"user={user}", *site.in_database
    listed = sacctmgr_rows("assoc", *mine, "format=Account,Partition,QOS,DefaultQOS") or ()
    defined = {name: dict(zip(keys, fields, strict=True)) for name, *fields in qos}
    return Definitions(
        with_absolute_limits(defined, site),
        {
            (account, partition): _default_first(names.split(","), default or "normal")
            for account, partition, names, default in listed
            if names
        },
    )


def _default_first(names: Sequence[str], default: str) -> list[str]:
    return sorted(names, key=lambda name: name != default)


def parse_limits(
    text: str,
    me: tuple[str, str],
    definitions: Definitions,
    are_enforced: bool = True,
    needs_association: bool = False,
    hidden: str | None = None,
    config: Fields = NOTHING,
) -> Limits:
    """Parses the output of `scontrol -o show assoc_mgr`. `me` is the user's name and uid."""
    lines = text.splitlines()
    records = [_record(line) for line in lines if line.startswith("ClusterName=")]
    of_accounts = {each.get("Account", ""): each for each in records if not each.get("UserName")}
    mine = [each for each in records if _name(each.get("UserName", "")) in me]
    accounts = {name: _account(name, of_accounts) for name in of_accounts}
    qos = _all_qos(lines, definitions, me, config)
    associations = [
        _association(
            each, definitions, of_accounts, usual_qos=["normal"] if "normal" in qos else []
        )
        for each in sorted(mine, key=lambda each: each.get("DefAssoc") != "Yes")
    ]
    weighs_priorities = config.get("PriorityType") == "priority/multifactor"
    associations = [
        each._replace(priority=values.weighted(config, "FairShare", each.fair_share or 0))
        if weighs_priorities
        else each._replace(fair_share=None)
        for each in associations
    ]
    if not are_enforced:
        accounts = {name: each._replace(limits=()) for name, each in accounts.items()}
        qos = {name: each._replace(limits=()) for name, each in qos.items()}
        associations = [each._replace(limits=()) for each in associations]
    return Limits(
        tuple(associations),
        hidden=hidden,
        accounts=accounts,
        qos=qos,
        needs_association=needs_association,
        weighs_priorities=weighs_priorities,
    )


def _record(line: str) -> Fields:
    share = _FAIR_SHARE.search(line)
    return values.settings(line) | ({"FairShare": share[1]} if share else {})


def _name(with_number: str) -> str:
    """Returns 'alice' for 'alice(1000)'."""
    return with_number.partition("(")[0]


def _lineage(account: str, records: Mapping[str, Fields]) -> list[str]:
    names: list[str] = []
    while account in records and account not in names:
        names.append(account)
        account = _name(records[account].get("ParentAccount", ""))
    return names


def _account(name: str, records: Mapping[str, Fields]) -> Account:
    """Returns an account with its own limits and those that it inherits from its parents.

    A group limit applies at every level. For any other limit, only the nearest level applies.
    """
    lineage = _lineage(name, records)
    found: dict[object, Limit] = {}
    for owner in lineage:
        for limit in _limits("account", owner, records[owner]):
            level = owner if limit.over == "group" else None
            if limit.over != "user":  # each user's association has it, with its own use
                found.setdefault((level, limit.over, limit.measure, limit.resource), limit)
    return Account(tuple(lineage), tuple(found.values()))


def _association(
    record: Fields,
    definitions: Definitions,
    accounts: Mapping[str, Fields],
    usual_qos: Sequence[str],
) -> Association:
    account = record.get("Account", "")
    partition = record.get("Partition", "")
    # Some versions do not show these limits where they are inherited from an account.
    for key, counter in (("MaxJobs", "GrpJobs"), ("MaxSubmitJobs", "GrpSubmitJobs")):
        holders = (record, *(accounts[name] for name in _lineage(account, accounts)))
        if limit := next(filter(None, (each.get(key) for each in holders)), None):
            with_my_use = _name(limit) + re.sub(r"^[^(]*", "", record.get(counter, ""))
            record = {**record, key: record.get(key) or with_my_use}
    return Association(
        account,
        partition or None,
        tuple(definitions.my_qos.get((account, partition), usual_qos)),
        tuple(_limits("user", _name(record["UserName"]), record)),
        float(record["FairShare"]) if "FairShare" in record else None,
    )


def _all_qos(
    lines: Sequence[str], definitions: Definitions, me: tuple[str, str], config: Fields
) -> dict[str, Qos]:
    of_qos = {
        _name(values.settings(line)["QOS"]): line for line in lines if line.startswith("QOS=")
    }
    ranks = {
        name: values.integer(values.settings(line).get("Priority", "")) or 0
        for name, line in of_qos.items()
    }
    return {
        name: _qos(name, of_qos.get(name, ""), definitions.qos.get(name, {}), me)._replace(
            priority=values.weighted(
                config, "QOS", ranks.get(name, 0), max(ranks.values(), default=0)
            )
        )
        for name in {*of_qos, *definitions.qos}
    }


def _qos(name: str, line: str, defined: Fields, me: tuple[str, str]) -> Qos:
    own, _, entries = line.partition("Account Limits=")
    by_account, by_user = (
        {_name(owner): values.settings(text) for owner, text in _ENTRY.findall(part)}
        for part in entries.partition("User Limits=")[::2]
    )
    # Every entry has the limits, but only the user's own entry has the user's use.
    others = (next(iter(each.values()), {}) for each in (by_account, by_user))
    unused = {key: re.sub(r"\(.*?\)", "", text) for each in others for key, text in each.items()}
    mine = next((by_user[key] for key in me if key in by_user), {})
    flags = defined.get("Flags", "").split(",")
    factor = re.fullmatch(r"\d{1,9}(\.\d+)?", defined.get("LimitFactor", ""))
    return Qos(
        limits=tuple(_limits("qos", name, {**defined, **values.settings(own), **unused, **mine})),
        used_by_account={
            (account, limit.measure, limit.resource): limit.used
            for account, fields in by_account.items()
            for limit in _limits("qos", name, fields)
        },
        overrides_partition_qos="OverPartQOS" in flags,
        overrides_partition_time="PartitionTimeLimit" in flags,
        overrides_partition_min_nodes="PartitionMinNodes" in flags,
        overrides_partition_max_nodes="PartitionMaxNodes" in flags,
        limit_factor=float(factor[0]) if factor else None,
        needs_reservation="RequiresReservation" in flags,
        preempts=frozenset(filter(None, defined.get("Preempt", "").split(","))),
    )


def _limits(scope: Literal["qos", "account", "user"], name: str, fields: Fields) -> Iterator[Limit]:
    # What running jobs may still use is as good as spent.
    promised = {key: used for key, _, used in _figures(fields.get("GrpTRESRunMins", ""), None)}
    for key, (over, measure, only) in _KINDS.items():
        unit = MINUTE if measure.endswith("seconds") else 1
        for resource, limit, used in _figures(fields.get(key, ""), only):
            more = promised.get(resource, 0) * unit if measure == "budget seconds" else 0
            if limit is not None:
                found = Limit(scope, name, over, measure, resource, limit * unit, setting=key)
                yield found._replace(used=used * unit + more, promised=more)


def _figures(text: str, only: str | None) -> Iterator[tuple[str, float | None, float]]:
    """Yields each resource, its limit and its use, from text such as 'cpu=N(4),gres/gpu=6(2)'.

    N means no limit, and gives None. With `only`, the text is a single figure for that resource.
    """
    for name, figure in ({only: text} if only else values.pairs(text)).items():
        if match := _FIGURE.fullmatch(figure):
            resource = values.resource(name)
            unit = MIB if resource == "mem" else 1
            limit = None if match[1] == "N" else parse_size(match[1], bare_unit=unit)
            yield resource, limit, float(match[2] or 0) * unit
