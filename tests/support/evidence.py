"""Builds a job's evidence for the tests of the rules."""

from gpuview.analysis.verdicts.evidence import GpuEvidence, JobEvidence
from gpuview.analysis.verdicts.judge import judge
from gpuview.analysis.verdicts.whole_run import with_usage_of
from gpuview.model.gpu import Sample, Trace
from tests.support.states import NOW, gpu

# Utilisation and power of an H100.
WORKS, SPINS, RESTS = (98, 580), (100, 122), (0, 123)


def reading(index, *phases, every_s=10, **fields):
    """Each phase is its minutes and its figures, or None for no readings. The last ends now.

    Figures that come as a list take turns.
    """
    time, samples = NOW - 60 * sum(minutes for minutes, _ in phases), []
    for minutes, figures in phases:
        turns = figures if isinstance(figures, list) else [figures]
        for at in range(round(60 * minutes / every_s)):
            time += every_s
            if figures:
                util, power_w = turns[at % len(turns)]
                samples.append(Sample(time, util, power_w=power_w))
    trace = Trace(tuple(samples[-20:]), None, tuple(samples[:-20]))
    known = {"name": "a card", "power_limit_w": 700} | fields
    last = samples[-1]
    return gpu(index, 1, util_pct=last.util_pct, power_w=last.power_w, trace=trace, **known)


def evidence(job, logs=None, readings=(), idle_s=(), **parts):
    """`idle_s` says for how long each of the first GPUs has counted as idle."""
    gpus = tuple(
        GpuEvidence("gpu01", each, "recording", NOW, idle_s=dict(enumerate(idle_s)).get(at))
        for at, each in enumerate(readings)
    )
    job = with_usage_of(gpus, job) if job.has_ended else job
    return JobEvidence(job, gpus or None, logs and tuple(logs), read_at=NOW, **parts)


def findings(*arguments, **parts):
    return judge(evidence(*arguments, **parts)).findings


def kinds(found):
    return [f"{each.severity} {each.kind}" for each in found]
