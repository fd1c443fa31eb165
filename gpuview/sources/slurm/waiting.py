"""Reads a waiting job's priority factors, and the limits that may hold it back."""

from collections.abc import Sequence
from functools import partial

from gpuview.model.job import WaitFacts, WaitQuery
from gpuview.model.source import Reader
from gpuview.model.text import clean
from gpuview.sources.context import SourceContext
from gpuview.sources.schedulers import SLURM_COMMANDS
from gpuview.sources.slurm.site import Site, site_of

_FACTORS = {"age": "%A", "fair share": "%F", "size": "%J", "partition": "%P", "QoS": "%Q"}
_QOS_LIMITS = (
    "MaxTRESPU", "MaxTRESPA", "MaxTRES", "MaxTRESPerNode", "MinTRES", "GrpTRES", "GrpTRESMins",
    "GrpTRESRunMins", "MaxJobsPU", "MaxJobsPA", "GrpJobs", "MaxWall", "GrpWall",
)  # fmt: skip
_ASSOCIATION_LIMITS = (
    "GrpTRES", "GrpTRESMins", "GrpTRESRunMins", "GrpJobs", "GrpWall", "MaxTRES", "MaxJobs",
    "MaxWall",
)  # fmt: skip


def open_reader(context: SourceContext) -> Reader[WaitQuery, WaitFacts]:
    return partial(read_wait_facts, site_of(context))


def read_wait_facts(site: Site, job: WaitQuery) -> WaitFacts:
    return WaitFacts(_priority_factors(site, job), _limits(site, job))


def _priority_factors(site: Site, job: WaitQuery) -> tuple[tuple[str, str], ...]:
    """Returns the name and value of each of the job's priority factors, or nothing.

    sprio knows nothing of held and dependent jobs, and fails under priority/basic.
    """
    result = site.commands.run("sprio", "-h", "-j", job.raw_id, "-o", "|".join(_FACTORS.values()))
    return _first_row(result.stdout, list(_FACTORS))


def _limits(site: Site, job: WaitQuery) -> tuple[tuple[str, str], ...]:
    if "QOS" in job.reason and job.qos:
        return _ask(f"QoS {job.qos}", _QOS_LIMITS, "qos", f"name={job.qos}")
    if job.reason.startswith("Assoc") and job.account:
        where = "assoc", *site.in_database, f"account={job.account}"
        own = _ask(job.user, _ASSOCIATION_LIMITS, *where, f"user={job.user}")
        return own + _ask(f"account {job.account}", _ASSOCIATION_LIMITS, *where, "user=")
    return ()


def _ask(owner: str, limits: Sequence[str], *what: str) -> tuple[tuple[str, str], ...]:
    text = SLURM_COMMANDS.output("sacctmgr", "-nP", "show", *what, "format=" + ",".join(limits))
    return tuple((owner, f"{name} {value}") for name, value in _first_row(text, limits) if value)


def _first_row(text: str, names: Sequence[str]) -> tuple[tuple[str, str], ...]:
    for line in text.splitlines():
        if len(values := clean(line).split("|")) == len(names):
            return tuple(zip(names, map(str.strip, values), strict=True))
    return ()
