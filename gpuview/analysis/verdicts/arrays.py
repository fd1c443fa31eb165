"""Sums up an array's tasks by what is wrong with them."""

from collections import defaultdict
from collections.abc import Sequence
from operator import attrgetter

from gpuview.analysis.verdicts.advice import with_all_exclusions
from gpuview.analysis.verdicts.judge import findings_of
from gpuview.analysis.verdicts.rules.ending import failure_of
from gpuview.logs.causes import EXCEPTION, HARDWARE
from gpuview.model.finding import Finding, most_serious_first
from gpuview.model.hostlist import compress_numbers
from gpuview.model.job import UNKNOWN_TYPE, Job, JobRow


def _what(task: JobRow, finding: Finding) -> str:
    """Returns the words that follow a number of tasks, such as 'ran out of GPU memory'."""
    if not task.job.has_ended:
        return f"running: {finding.kind}" if task.job.nodes else f"waiting: {finding.brief}"
    if finding.kind == HARDWARE.kind:
        return HARDWARE.what
    failure = failure_of(task.job, task.logs)
    if not failure or failure.cause.kind != finding.kind:
        return f"ended: {finding.brief}"
    is_named = failure.cause is EXCEPTION and finding.brief != EXCEPTION.brief
    return f"raised {finding.brief}" if is_named else failure.cause.what


def array_findings(tasks: Sequence[JobRow]) -> tuple[Finding, ...]:
    """Returns a finding for each cause and place, the most serious and most frequent first."""
    groups: dict[tuple[str, str | None], list[tuple[Job, Finding]]] = defaultdict(list)
    for task in tasks:
        for finding in findings_of(task)[:1]:
            if finding.kind != "oversized":
                groups[_what(task, finding), finding.place].append((task.job, finding))
    ran = [task.job for task in tasks if task.job.nodes]
    found = []
    for (what, place), group in sorted(groups.items(), key=lambda item: -len(item[1])):
        jobs = [job for job, _ in group]
        first = with_all_exclusions([finding for _, finding in group], jobs[0])
        count = sum(job.tasks for job in jobs)
        which = ", ".join(
            [
                f"task{'s' if count > 1 else ''} {_task_numbers(jobs)}",
                *_shared(jobs, ran),
                *([f"at {place}"] if place else []),
            ]
        )
        about_its_node = [text for text in first.evidence if text.startswith(f"{first.node}: ")]
        if first.log_line:
            example = [*about_its_node, first.log_line]
        else:
            example = [*about_its_node, *([] if jobs[0].has_ended else first.evidence[:1])]
        found.append(first._replace(message=f"{count:,} {what}.", evidence=(which, *example)))
    return most_serious_first(found)


def _task_numbers(jobs: Sequence[Job]) -> str:
    parts = [job.id[len(job.number) + 1 :].strip("[]").partition("%")[0] for job in jobs]
    single = compress_numbers(sorted(int(part) for part in parts if part.isdecimal()))
    return ",".join(filter(None, (single, *(part for part in parts if not part.isdecimal()))))


def _shared(jobs: Sequence[Job], ran: Sequence[Job]) -> list[str]:
    """Names a node, or else a GPU type, that all of the jobs had and some other task did not."""
    for names_of in (attrgetter("nodes"), attrgetter("gpus_by_type")) if len(jobs) > 1 else ():
        for name in names_of(jobs[0]) if jobs[0].nodes else ():
            is_shared = name != UNKNOWN_TYPE and all(name in names_of(job) for job in jobs)
            if is_shared and any(name not in names_of(job) for job in ran):
                return [f"all on {name}"]
    return []
