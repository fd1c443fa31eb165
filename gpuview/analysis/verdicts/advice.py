"""Turns the size that a finding recommends into options that work when they are followed."""

import math
import re
from collections.abc import Iterator, Sequence

from gpuview.analysis.verdicts.evidence import Allowance, JobEvidence
from gpuview.model.finding import Finding
from gpuview.model.hostlist import expand
from gpuview.model.job import Job
from gpuview.model.job_size import JobSize
from gpuview.model.text import plural
from gpuview.model.units import GIB, format_duration, format_size
from gpuview.schedulers.dialects import DIALECTS

NEXT_TIME = "Next time"
_EXCLUDE = re.compile(r"--exclude=(\S+)")


def depends_on_script(finding: Finding) -> bool:
    """Returns whether the finding's advice has options, which must fit the job's script."""
    return bool(finding.next_size or _EXCLUDE.search(finding.advice))


def advised_options(finding: Finding) -> list[str]:
    """Returns the options in the finding's advice."""
    return re.findall(r"(?<!\S)--[\w-]+=\S*[^\s.]", finding.advice)


def advised(finding: Finding, evidence: JobEvidence) -> Finding:
    """Ends the finding's advice in what to ask for next time.

    The scheduler refuses some options beside others. So where the options of the job's script are
    unknown, only the time is given as an option, and the rest in words.
    """
    job, submitted = evidence.job, evidence.submitted
    if own := dict(submitted or ()).get("exclude"):  # one on the command line would replace it
        finding = _also_excluding(finding, job, [own])
    if not finding.next_size:
        return finding
    size, refusals = _allowed(finding.next_size, job, evidence.allowance)
    dialect = DIALECTS[job.scheduler]
    options = dialect.size_options(job, size, submitted)
    if options is None:
        time_only = dialect.size_options(job, JobSize(time_s=size.time_s), ()) or []
        each = " on each node" if len(job.nodes) > 1 else ""
        what = f"ask for {_listed(list(_in_words(size, job)))}{each}"
        next_time = f"{NEXT_TIME}, {what}" + (f", with {time_only[0]}" if time_only else ".")
    else:
        next_time = f"{NEXT_TIME}: {' '.join(options)}" if options else ""
    return finding._replace(advice=" ".join(filter(None, (finding.advice, *refusals, next_time))))


def _allowed(size: JobSize, job: Job, allowance: Allowance) -> tuple[JobSize, list[str]]:
    """Returns the size within what can be had, and a sentence for each part that had to go."""
    nodes, refusals = max(1, len(job.nodes)), []
    if size.time_s and size.time_s > allowance.time_s:
        refusals.append(
            f"It needs {format_duration(size.time_s)}, and may have only"
            f" {format_duration(allowance.time_s)} at a time."
        )
        size = size._replace(time_s=None)
    if size.cpus and size.cpus > nodes * allowance.node_cpus:
        most = int(nodes * allowance.node_cpus)
        size = size._replace(cpus=most if most > (job.cpus or 0) else None)
        refusals += [] if size.cpus else ["It has all the CPUs of its nodes."]
    if size.mem_bytes and size.mem_bytes > nodes * (allowance.node_mem_bytes - GIB):
        most = int(nodes * (allowance.node_mem_bytes // GIB) * GIB)
        size = size._replace(mem_bytes=most if most > (job.mem_bytes or 0) else None)
        refusals += [] if size.mem_bytes else ["It has all the memory of its nodes."]
    return size, refusals


def _in_words(size: JobSize, job: Job) -> Iterator[str]:
    nodes = max(1, len(job.nodes))
    if size.gpus:
        yield plural(math.ceil(size.gpus / nodes), "GPU")
    if size.cpus:
        yield plural(math.ceil(size.cpus / nodes), "CPU")
    if size.mem_bytes:
        yield f"{format_size(math.ceil(size.mem_bytes / nodes / GIB) * GIB)} of memory"
    elif job.mem_bytes:  # it may follow the number of CPUs or GPUs
        yield f"the same {format_size(job.mem_bytes / nodes)} of memory"


def _listed(parts: list[str]) -> str:
    return " and ".join(filter(None, (", ".join(parts[:-1]), parts[-1])))


def with_all_exclusions(findings: Sequence[Finding], job: Job) -> Finding:
    """Returns the first finding, with an --exclude that has the nodes that any of them advises."""
    lists = [nodes for finding in findings for nodes in _EXCLUDE.findall(finding.advice)]
    return _also_excluding(findings[0], job, lists)


def _also_excluding(finding: Finding, job: Job, node_lists: Sequence[str]) -> Finding:
    if not (match := _EXCLUDE.search(finding.advice)):
        return finding
    try:
        nodes = {node for each in (*node_lists, match[1]) for node in expand(each)}
    except ValueError:  # a script's list may name a file
        return finding
    option = DIALECTS[job.scheduler].exclude_option(sorted(nodes))
    return finding._replace(advice=finding.advice.replace(match[0], option))
