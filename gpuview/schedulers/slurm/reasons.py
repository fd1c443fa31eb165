"""Slurm's reasons for a job to wait, in plain words, with what its owner can do."""

import re
from functools import lru_cache

from gpuview.model.finding import Finding
from gpuview.model.job import Job
from gpuview.schedulers.dialect import ASK_FOR_LESS, RELEASE_IT, waits

_RESUBMIT = "Cancel it and submit it again."
_ASK_THE_ADMINS = "Ask the admins."
_SEE_LOG_AND_RELEASE = "See its log (l); its owner can release it with x."

NOT_TOLD = waits("queued", "waiting", "It waits. Accounting does not tell why; the queue does.")

_REASONS = {
    "": waits("queued", "not looked at yet", "The scheduler has not looked at it yet."),
    "Resources": waits(
        "queued",
        "next in line",
        "It is next in line, and waits for resources to come free.",
        ASK_FOR_LESS,
    ),
    "Priority": waits(
        "queued", "others go first", "Jobs of higher priority go first.", ASK_FOR_LESS
    ),
    "Dependency": waits("dependency", "needs another job", "It waits for another job."),
    "DependencyNeverSatisfied": waits(
        "never", "dependency failed", "A job that it depends on did not end as required.", _RESUBMIT
    ),
    "BeginTime": waits(
        "queued", "set for later", "It is set to begin later, by --begin or after a requeue."
    ),
    "JobHeldUser": waits("held", "held by owner", "Its owner put it on hold.", RELEASE_IT),
    "JobHeldAdmin": waits("held", "held by admin", "An admin put it on hold.", _ASK_THE_ADMINS),
    "JobHoldMaxRequeue": waits(
        "held",
        "requeued too often",
        "It was requeued too often, and is held.",
        _SEE_LOG_AND_RELEASE,
    ),
    "launch failed requeued held": waits(
        "held", "launch failed", "It failed to launch, and is held.", _SEE_LOG_AND_RELEASE
    ),
    "job requeued in held state": waits(
        "held", "requeued, held", "It was requeued, and is held.", _SEE_LOG_AND_RELEASE
    ),
    "JobArrayTaskLimit": waits(
        "limit",
        "array's own limit",
        "As many tasks run as the array's % limit allows.",
        "Raise ArrayTaskThrottle with scontrol update.",
    ),
    "ReqNodeNotAvail": waits(
        "queued",
        "node unavailable",
        "A node that it needs is down, drained or reserved.",
        "Allow other nodes, or wait for that one.",
    ),
    "Reserved for maintenance": waits(
        "maintenance",
        "maintenance ahead",
        "It would not end before a maintenance begins.",
        "A shorter time limit may fit before it.",
    ),
    "Nodes required for job are DOWN": waits(
        "queued",
        "node unavailable",
        "The nodes that it needs are down, drained or kept for other partitions.",
        ASK_FOR_LESS,
    ),
    "NodeDown": waits(
        "queued",
        "node down",
        "A node that it needs is down.",
        "Allow other nodes, or wait for that one.",
    ),
    "Reservation": waits(
        "queued", "reservation", "It waits for its reservation to begin, or for room in it."
    ),
    "ReservationDeleted": waits(
        "never", "reservation gone", "Its reservation was deleted.", _RESUBMIT
    ),
    "Licenses": waits("queued", "needs a licence", "It waits for a software licence to come free."),
    "PartitionDown": waits(
        "queued", "partition down", "Its partition is down.", "Use another partition, or wait."
    ),
    "PartitionInactive": waits(
        "queued",
        "partition closed",
        "Its partition starts no jobs.",
        "Use another partition, or wait.",
    ),
    "PartitionTimeLimit": waits(
        "never",
        "time over limit",
        "It asks for more time than its partition allows.",
        "Lower its time limit, or use another partition.",
    ),
    "PartitionNodeLimit": waits(
        "limit",
        "nodes over limit",
        "Its partition does not allow that number of nodes, or they are down.",
        "Change the number, or use another partition.",
    ),
    "PartitionConfig": waits(
        "never",
        "does not fit",
        "It asks for more than its partition has or allows.",
        "Ask for less, or use another partition.",
    ),
    "BadConstraints": waits("never", "no node fits", "No node meets its constraints.", _RESUBMIT),
    "InvalidAccount": waits("never", "invalid account", "Its account is not valid.", _RESUBMIT),
    "InvalidQOS": waits("never", "invalid QoS", "Its QoS is not valid.", _RESUBMIT),
    "AccountNotAllowed": waits(
        "never", "account barred", "Its account may not use this partition.", _RESUBMIT
    ),
    "QOSNotAllowed": waits("never", "QoS barred", "Its QoS may not use this partition.", _RESUBMIT),
    "QOSUsageThreshold": waits(
        "limit",
        "fair share too low",
        "Its owner's fair share is under what its QoS demands.",
        "Use another QoS, or wait.",
    ),
    "DeadLine": waits("never", "deadline missed", "It cannot end before its deadline.", _RESUBMIT),
    "Prolog": waits("queued", "starting", "Its nodes are being prepared."),
    "Cleaning": waits("queued", "cleaning up", "Its last run is being cleaned up."),
    "SystemFailure": waits(
        "queued", "system failure", "Slurm, a file system or the network failed.", _ASK_THE_ADMINS
    ),
}

_LIMITED = {
    "GRES": "GPU", "Cpu": "CPU", "CPU": "CPU", "Mem": "memory", "Node": "node", "Wall": "time",
    "Time": "time", "Billing": "billing", "Energy": "energy", "License": "licence", "Job": "job",
}  # fmt: skip


@lru_cache(maxsize=1024)
def explain_reason(reason: str) -> Finding:
    """Returns a finding that explains Slurm's reason, with the reason itself as evidence."""
    if "Reserved for maintenance" in reason:
        known: Finding | None = _REASONS["Reserved for maintenance"]
    else:
        known = _REASONS.get(reason.partition(",")[0]) or _REASONS.get(reason.replace("_", " "))
    finding = known or _limit(reason) or waits("queued", reason, f"Slurm's reason is '{reason}'.")
    if finding.kind == "held" and reason != "JobHeldUser":  # its owner may not know
        finding = finding._replace(severity="warn")
    return finding._replace(evidence=(reason,) if reason else ())


def explain_hold(job: Job) -> Finding:
    """Explains a hold that Slurm shows as a state of its own, such as SPECIAL_EXIT."""
    finding = explain_reason("job requeued in held state")
    if "resv_del_hold" in job.flags:
        message = "Its reservation was deleted, and so it is held."
        finding = finding._replace(brief="reservation gone", message=message, advice=_RESUBMIT)
    elif job.exit_code:
        message = f"It failed with exit code {job.exit_code}, was requeued, and is held."
        finding = finding._replace(brief="failed, held", message=message)
    return finding._replace(evidence=(job.reason,) if job.reason else ())


def _limit(code: str) -> Finding | None:
    """Returns a finding for one of Slurm's limit codes, or None for any other reason.

    Slurm has some 150 such codes, all built from the same few words.
    """
    if not re.match("QOS|Assoc|Max", code):
        return None
    what = next((word for part, word in _LIMITED.items() if part in code), "resource")
    owner = "its account" if code.startswith("Assoc") else "its QoS"
    if re.search("Min(?!utes|s)", code):
        message = f"It asks for less than the {what} minimum of {owner}."
        return waits("never", f"under {what} minimum", message, "Ask for more, or use another QoS.")
    if re.search("PerJob|PerNode", code):
        message = f"It asks for more than the {what} limit that {owner} sets for one job."
        return waits("never", f"over {what} limit", message, "Ask for less, or use another QoS.")
    if re.search("Grp.*(?<!Run)(Minutes|Mins|Wall)", code):
        return waits(
            "limit", "budget used up", f"The {what} budget of {owner} is used up.", _ASK_THE_ADMINS
        )
    whose = "its owner's" if "PerUser" in code else "the group's"
    message = f"It would take {whose} running jobs over the {what} limit of {owner}."
    advice = "It can start when some of those end, if it fits the limit by itself."
    return waits("limit", f"at {what} limit", message, advice)
