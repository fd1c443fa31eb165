"""Marks the rows of GPUs with what was found of the jobs that hold them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from gpuview.analysis.gpus.held_gpu import HeldGpu
from gpuview.analysis.jobs import JobTables
from gpuview.model.finding import Finding, most_serious_first
from gpuview.model.job import JobKey
from gpuview.model.node import NodeId

Marks = Mapping[JobKey, Sequence[Finding]]

_FROM_THE_GPU = ("idle", "unused-gpus", "hardware")  # its row has these already


def marks_by_node(jobs: JobTables) -> Mapping[NodeId, Marks]:
    marks: dict[NodeId, dict[JobKey, list[Finding]]] = defaultdict(dict)
    for row in jobs.troubled():
        found = [f for f in row.findings if f.severity != "info" and f.kind not in _FROM_THE_GPU]
        for node in row.job.nodes if found else ():
            marks[row.job.cluster, node][row.job.key] = found
    return marks


def marked(gpus: Sequence[HeldGpu], marks: Marks) -> tuple[HeldGpu, ...]:
    return tuple(_marked(gpu, marks) for gpu in gpus)


def _marked(gpu: HeldGpu, marks: Marks) -> HeldGpu:
    told = {finding.brief for finding in gpu.findings}
    added = [
        finding._replace(message=f"job {job.id}: {finding.message}")
        for job in gpu.jobs
        for finding in marks.get(job.key, ())
        if finding.brief not in told and not gpu.inferred
        if finding.gpu is None or (finding.node, finding.gpu) == (gpu.node, gpu.reading.label)
    ]
    if not added or gpu.reading.fault:
        return gpu
    findings = most_serious_first([*gpu.findings, *added])
    processes = tuple(row._replace(findings=findings) for row in gpu.processes)
    return gpu._replace(findings=findings, processes=processes)
