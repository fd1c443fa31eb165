"""Lists the limits that apply to me, each once, and my fair shares."""

from collections.abc import Iterator
from typing import NamedTuple

from gpuview.analysis.placement.site_rules import SiteRules
from gpuview.model.limits import Limit, for_account


class LimitRow(NamedTuple):
    cluster: str | None
    user: str
    limit: Limit | None  # None for a fair share
    account: str | None = None  # set if the row applies to only one of my accounts
    partition: str | None = None  # set if the row applies to only one partition
    fair_share: float | None = None


def _limits(site_rules: SiteRules, cluster: str | None, me: str) -> Iterator[LimitRow]:
    limits = site_rules.limits
    of_partitions = [
        each.qos for each in site_rules.partitions.values() if each.qos and each.open_to_me
    ]
    for association in limits.rows:
        account = association.account
        own = association.limits
        yield from (LimitRow(cluster, me, each, account, association.partition) for each in own)
        if account in limits.accounts:
            for limit in limits.accounts[account].limits:
                is_overridden = not limit.is_shared and any(
                    (each.setting, each.resource) == (limit.setting, limit.resource) for each in own
                )
                if not is_overridden:
                    yield LimitRow(cluster, me, limit)
        for name in filter(limits.qos.__contains__, (*association.qos, *of_partitions)):
            for limit in for_account(limits.qos[name], account):
                yield LimitRow(cluster, me, limit, account if limit.over == "account" else None)


def my_limits(site_rules: SiteRules, cluster: str | None, me: str) -> list[LimitRow]:
    """Returns my limits, the fullest first, followed by my fair shares."""

    def fullness(row: LimitRow) -> float:
        limit = row.limit
        if not limit or not limit.is_shared:
            return -1
        return limit.used / limit.limit if limit.limit else 1

    shares = (
        LimitRow(cluster, me, None, each.account, each.partition, each.fair_share)
        for each in site_rules.limits.rows
        if each.fair_share is not None
    )
    return [
        *sorted(dict.fromkeys(_limits(site_rules, cluster, me)), key=fullness, reverse=True),
        *shares,
    ]
