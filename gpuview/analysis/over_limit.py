"""Jobs that wait at a limit which they would exceed all by themselves."""

from collections.abc import Mapping, Sequence

from gpuview.analysis.routes import my_associations
from gpuview.analysis.rules import Rules, RulesByCluster
from gpuview.model.finding import Finding
from gpuview.model.job import Job, JobKey, Queue
from gpuview.model.limits import RUNNING_JOBS, Association, Limit, resource_in_words
from gpuview.model.units import HOUR, format_amount, format_size
from gpuview.schedulers.dialects import why_waiting


def jobs_at_limits(queues: Sequence[tuple[str, Queue]]) -> list[Job]:
    """Not those that only their array's own throttle holds back."""
    found: list[Job] = []
    for _, queue in queues:
        one_of_each = {job.reason: job for job in queue.rows if job.state == "PENDING"}
        reasons = {
            reason
            for reason, job in one_of_each.items()
            if why_waiting(job).kind == "limit" and job.unthrottled_tasks
        }
        if reasons:
            found += (job for job in queue.rows if job.reason in reasons and job.state == "PENDING")
    return found


def over_limits(jobs: Sequence[Job], rules: RulesByCluster, me: str) -> Mapping[JobKey, Finding]:
    found = {}
    for job in jobs:
        known = rules.get((job.scheduler, job.cluster)) or rules.get((job.scheduler, None))
        if known and (known.limits.qos or known.limits.accounts):
            findings = [
                _exceeded(job, name, known, me) for name in (job.partition or "").split(",")
            ]
            if all(findings) and findings[0]:
                found[job.key] = findings[0]
    return found


def _exceeded(job: Job, partition: str, rules: Rules, me: str) -> Finding | None:
    mine = my_associations(rules.limits, partition) if job.user == me else ()
    association = next(
        (each for each in mine if each.account == job.account), Association(job.account or "")
    )
    amounts = {f"gpu:{name.lower()}": count for name, count in job.gpus_by_type.items()}
    amounts |= {"gpu": job.gpus or 0, "cpu": job.cpus or 0, "mem": job.mem_bytes or 0}
    amounts |= {"node": job.node_count or 0, RUNNING_JOBS: 1}
    seconds = {"amount": 1, "running seconds": job.limit_s or 0}
    for limit in rules.limits.binding(rules.partition(partition).qos, job.qos, association):
        asked = amounts.get(limit.resource, 0) * seconds.get(limit.measure, 0)
        if limit.is_shared and asked > limit.limit:
            return _finding(job, limit, asked)
    return None


def _finding(job: Job, limit: Limit, asked: float) -> Finding:
    def figure(amount: float) -> str:
        if limit.measure == "running seconds":
            return format_amount(amount / HOUR)
        return format_size(amount) if limit.resource == "mem" else f"{amount:,.0f}"

    what = resource_in_words(limit.resource) + ("-hours" if limit.measure != "amount" else "")
    owner = f"{'QoS' if limit.scope == 'qos' else limit.scope} {limit.name}"
    return Finding(
        "never",
        "bad",
        f"over {what} limit",
        f"It asks for {figure(asked)}, where the {what} limit of {owner} is {figure(limit.limit)}.",
        "Ask for less, or use another account or QoS.",
        why_waiting(job).evidence,
    )
