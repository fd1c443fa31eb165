"""Reads the usage of one of the user's running jobs from sstat.

sstat contacts the job's nodes too, so only a page requests this source.
"""

from time import monotonic

from gpuview.model.recording import LiveUsage, LiveUsageQuery
from gpuview.model.snapshot import SourceError
from gpuview.model.source import Reader
from gpuview.model.units import known_total
from gpuview.sources.context import SourceContext
from gpuview.sources.schedulers import SLURM_COMMANDS
from gpuview.sources.slurm import values
from gpuview.sources.slurm.memory import memory_accounting
from gpuview.sources.slurm.runs import FIRST_TO_MEASURE_ALL_GPUS, usage_entry, used
from gpuview.sources.slurm.site import Site, site_of

SHORTEST_WINDOW_S = 30  # sstat counts CPU time in whole seconds


def open_reader(context: SourceContext) -> Reader[LiveUsageQuery, LiveUsage]:
    return _Sstat(site_of(context)).read


class _Sstat:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._last: tuple[float, dict[str, float | None]] = 0, {}

    def read(self, job: LiveUsageQuery) -> LiveUsage:
        if not self._site.is_my_cluster:
            return LiveUsage()  # sstat has no --clusters
        result = SLURM_COMMANDS.run(
            "sstat", "-a", "-nP", "--noconvert", "-j", job.raw_id, "-o", "JobID,TRESUsageInTot"
        )
        steps = dict(
            line.split("|")[:2] for line in result.checked("sstat").splitlines() if "|" in line
        )
        if not steps and "error" in result.stderr and "no steps running" not in result.stderr:
            raise SourceError(result.error_line)  # its exit code is 0 even then
        cpu_by_step = {
            step: values.elapsed(usage_entry(text, "cpu")) for step, text in steps.items()
        }
        usage = LiveUsage(
            cpu_s=known_total(cpu_by_step.values()),
            busy_cpus=self._busy_cpus(cpu_by_step),
            mem_bytes=sum(used(text, "mem") or 0 for text in steps.values()) or None,
            mem_has_page_cache=memory_accounting(self._site.controller.settings).has_page_cache,
        )
        util, memory = (
            sum(used(text, name) or 0 for text in steps.values())
            for name in ("gres/gpuutil", "gres/gpumem")
        )
        sees_one_gpu = (
            () < values.version(self._site.controller.settings) < FIRST_TO_MEASURE_ALL_GPUS
        )
        # If GPU memory is 0 too, a utilisation of 0 means that nothing is measured.
        if not memory or util > 100 * job.gpus or (sees_one_gpu and job.gpus > 1):
            return usage
        return usage._replace(gpu_util_pct=util / max(job.gpus, 1), gpu_mem_bytes=memory)

    def _busy_cpus(self, cpu_by_step: dict[str, float | None]) -> float | None:
        """Returns the mean number of busy CPUs since the previous call.

        It returns None if a step has started or ended since then, or if too little time has passed.
        """
        (then, before) = self._last
        now = monotonic()
        self._last = now, cpu_by_step
        spent, spent_before = known_total(cpu_by_step.values()), known_total(before.values())
        if (
            before.keys() != cpu_by_step.keys()
            or spent is None
            or spent_before is None
            or now - then < SHORTEST_WINDOW_S
        ):
            return None
        return max(0, spent - spent_before) / (now - then)
