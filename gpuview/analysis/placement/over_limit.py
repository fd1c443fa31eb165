"""Finds the limit that holds a pending job back, and whether the job alone exceeds it."""

from collections.abc import Mapping, Sequence

from gpuview.analysis.placement.fit import amounts_of_job
from gpuview.analysis.placement.site_rules import RulesByCluster, SiteRules
from gpuview.analysis.placement.submit_options import my_associations
from gpuview.model.finding import Finding
from gpuview.model.job import Job, JobKey
from gpuview.model.limits import SUBMITTED_JOBS, Association, Limit
from gpuview.schedulers.dialects import why_waiting


def over_limits(
    jobs: Sequence[Job], by_cluster: RulesByCluster, me: str
) -> Mapping[JobKey, Finding]:
    found = {}
    for job in jobs:
        site_rules = by_cluster.get((job.scheduler, job.cluster)) or by_cluster.get(
            (job.scheduler, None)
        )
        if site_rules and (site_rules.limits.qos or site_rules.limits.accounts):
            findings = [
                _exceeded(job, name, site_rules, me) for name in (job.partition or "").split(",")
            ]
            if all(findings):  # otherwise it may yet start in one of its partitions
                found[job.key] = min(filter(None, findings), key=lambda each: each.kind == "never")
    return found


def _exceeded(job: Job, partition: str, site_rules: SiteRules, me: str) -> Finding | None:
    mine = my_associations(site_rules.limits, partition) if job.user == me else ()
    association = next(
        (each for each in mine if each.account == job.account), Association(job.account or "")
    )
    amounts = amounts_of_job(job, site_rules.partition(partition))
    seconds = {"amount": 1, "running seconds": job.limit_s or 0, "budget seconds": job.limit_s or 0}
    found = []
    for limit in site_rules.limits.binding(
        site_rules.partition(partition).qos, job.qos, association
    ):
        asked = amounts.get(limit.resource, 0) * seconds.get(limit.measure, 0)
        if limit.over == "node" or limit.resource == SUBMITTED_JOBS or not asked:
            continue
        if asked > limit.limit and limit.measure != "budget seconds":
            return _never(job, limit, asked)
        # For a per-user limit, only my own usage is known.
        if limit.used + asked > limit.limit and (job.user == me or limit.over != "user"):
            found.append(_at_limit(job, limit, asked))
    return next(iter(found), None)


def _never(job: Job, limit: Limit, asked: float) -> Finding:
    allowed = f"the {limit.what} limit of {limit.owner} is {limit.figure(limit.limit)}"
    return Finding(
        "never",
        "bad",
        f"over {limit.what} limit",
        f"It asks for {limit.figure(asked)}, where {allowed}.",
        "Ask for less, or use another account or QoS.",
        why_waiting(job).evidence,
    )


def _at_limit(job: Job, limit: Limit, asked: float) -> Finding:
    what = "budget" if limit.measure == "budget seconds" else "limit"
    figures = f"{limit.figure(limit.used)} of {limit.figure(limit.limit)} are taken"
    needs = f"it needs {limit.figure(asked)}"
    message = f"It waits at the {limit.what} {what} of {limit.owner}: {figures}, and {needs}."
    return why_waiting(job)._replace(message=message)
