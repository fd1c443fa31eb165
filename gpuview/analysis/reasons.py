"""Why a job waits, and what its owner can do about it."""
# ruff: noqa: E501  (a reason to a line)

import re
from functools import lru_cache
from typing import NamedTuple

from gpuview.model.job import Job, is_held


class Why(NamedTuple):
    brief: str
    text: str
    advice: str = ""
    never: bool = False  # it will not start as it is


_WAIT = "A smaller or shorter job may start sooner."
_RESUBMIT = "Cancel it and submit it again."
_ADMINS = "Ask the admins."
_RELEASE = "Its owner can release it with x."
_HELD_FOR_FAULT = "See its log (l); its owner can release it with x."

_SLURM = {
    "": Why("just submitted", "The scheduler has not looked at it yet."),
    "Resources": Why("next in line", "It is next in line, and waits for resources to come free.", _WAIT),
    "Priority": Why("others go first", "Jobs of higher priority go first.", _WAIT),
    "Dependency": Why("needs another job", "It waits for another job."),
    "DependencyNeverSatisfied": Why("dependency failed", "A job that it depends on did not end as required.", _RESUBMIT, True),
    "BeginTime": Why("set for later", "It is set to begin later, by --begin or after a requeue."),
    "JobHeldUser": Why("held by owner", "Its owner put it on hold.", _RELEASE),
    "JobHeldAdmin": Why("held by admin", "An admin put it on hold.", _ADMINS),
    "JobHoldMaxRequeue": Why("requeued too often", "It was requeued too often, and is held.", _HELD_FOR_FAULT),
    "launch failed requeued held": Why("launch failed", "It failed to launch, and is held.", _HELD_FOR_FAULT),
    "job requeued in held state": Why("requeued, held", "It was requeued, and is held.", _HELD_FOR_FAULT),
    "JobArrayTaskLimit": Why("array's own limit", "As many tasks run as the array's % limit allows.", "Raise ArrayTaskThrottle with scontrol update."),
    "ReqNodeNotAvail": Why("node unavailable", "A node that it needs is down, drained or reserved.", "Allow other nodes, or wait for that one."),
    "Reserved for maintenance": Why("maintenance ahead", "It would not end before a maintenance begins.", "A shorter time limit may fit before it."),
    "Nodes required for job are DOWN": Why("node unavailable", "The nodes that it needs are down, drained or kept for other partitions.", _WAIT),
    "NodeDown": Why("node down", "A node that it needs is down.", "Allow other nodes, or wait for that one."),
    "Reservation": Why("reservation", "It waits for its reservation to begin, or for room in it."),
    "ReservationDeleted": Why("reservation gone", "Its reservation was deleted.", _RESUBMIT, True),
    "Licenses": Why("needs a licence", "It waits for a software licence to come free."),
    "PartitionDown": Why("partition down", "Its partition is down.", "Use another partition, or wait."),
    "PartitionInactive": Why("partition closed", "Its partition starts no jobs.", "Use another partition, or wait."),
    "PartitionTimeLimit": Why("time over limit", "It asks for more time than its partition allows.", "Lower its time limit, or use another partition.", True),
    "PartitionNodeLimit": Why("nodes over limit", "Its partition does not allow that number of nodes, or they are down.", "Change the number, or use another partition."),
    "PartitionConfig": Why("does not fit", "It asks for more than its partition has or allows.", "Ask for less, or use another partition.", True),
    "BadConstraints": Why("no node fits", "No node meets its constraints.", _RESUBMIT, True),
    "InvalidAccount": Why("invalid account", "Its account is not valid.", _RESUBMIT, True),
    "InvalidQOS": Why("invalid QoS", "Its QoS is not valid.", _RESUBMIT, True),
    "AccountNotAllowed": Why("account barred", "Its account may not use this partition.", _RESUBMIT, True),
    "QOSNotAllowed": Why("QoS barred", "Its QoS may not use this partition.", _RESUBMIT, True),
    "QOSUsageThreshold": Why("fair share too low", "Its owner's fair share is under what its QoS demands.", "Use another QoS, or wait."),
    "DeadLine": Why("deadline missed", "It cannot end before its deadline.", _RESUBMIT, True),
    "Prolog": Why("starting", "Its nodes are being prepared."),
    "Cleaning": Why("cleaning up", "Its last run is being cleaned up."),
    "SystemFailure": Why("system failure", "Slurm, a file system or the network failed.", _ADMINS),
}  # fmt: skip

_LIMITED = {
    "GRES": "GPU", "Cpu": "CPU", "CPU": "CPU", "Mem": "memory", "Node": "node", "Wall": "time",
    "Time": "time", "Billing": "billing", "Energy": "energy", "License": "licence", "Job": "job",
}  # fmt: skip


def why(job: Job) -> Why:
    found = _why_in_grid_engine(job) if job.scheduler == "sge" else _why_in_slurm(job.reason or "")
    if found is _SLURM["Dependency"] and job.dependency:
        return found._replace(text=f"It waits for another job: {job.dependency}.")
    return found


@lru_cache(maxsize=1024)
def _why_in_slurm(reason: str) -> Why:
    if "Reserved for maintenance" in reason:
        return _SLURM["Reserved for maintenance"]
    known = _SLURM.get(reason.partition(",")[0]) or _SLURM.get(reason.replace("_", " "))
    return known or _limit(reason) or Why(reason, f"Slurm's reason is '{reason}'.")


def _limit(code: str) -> Why | None:
    """Slurm has some 150 limit codes, all built from the same few words."""
    if not re.match("QOS|Assoc|Max", code):
        return None
    what = next((word for part, word in _LIMITED.items() if part in code), "resource")
    owner = "its account" if code.startswith("Assoc") else "its QoS"
    if re.search("Min(?!utes|s)", code):
        text = f"It asks for less than the {what} minimum of {owner}."
        return Why(f"under {what} minimum", text, "Ask for more, or use another QoS.", True)
    if re.search("PerJob|PerNode", code):
        text = f"It asks for more than the {what} limit that {owner} sets for one job."
        return Why(f"over {what} limit", text, "Ask for less, or use another QoS.", True)
    if re.search("Grp.*(?<!Run)(Minutes|Mins|Wall)", code):
        return Why("budget used up", f"The {what} budget of {owner} is used up.", _ADMINS)
    whose = "its owner's" if "PerUser" in code else "the group's"
    text = f"It would take {whose} running jobs over the {what} limit of {owner}."
    return Why(f"at {what} limit", text, "It starts when some of those end.")


def _why_in_grid_engine(job: Job) -> Why:
    if "error" in job.flags:
        text = f"It failed to start: {job.reason}." if job.reason else "It failed to start."
        return Why("in error", text, "Fix the cause, then clear it with qmod -cj.", True)
    if job.dependency:
        return _SLURM["Dependency"]
    if is_held(job):
        return Why("held", "It is on hold.", _RELEASE)
    if short_of := re.search(r"offers only \w+:(\w+)", job.reason or ""):
        return Why(f"waits for {short_of[1]}", f"No host has enough '{short_of[1]}' free.", _WAIT)
    if "task concurrency" in (job.reason or ""):
        return Why("array's own limit", "As many tasks run as the array's -tc limit allows.")
    return Why("waits its turn", "It waits for its turn, or for resources.", _WAIT)
