"""Runs probes inside one of the user's own running jobs.

Each probe is a step in the job's accounting, so none is ever restarted.
"""

from collections.abc import Iterator

from gpuview.model.readings import NodeReport, WatchQuery
from gpuview.model.settings import Settings
from gpuview.model.snapshot import Listing, SourceError
from gpuview.model.source import Reader
from gpuview.schedulers.slurm.dialect import step_in
from gpuview.sources.children import close_streams
from gpuview.sources.context import SourceContext
from gpuview.sources.schedulers import SRUN, for_cluster, gpuview_on_nodes
from gpuview.sources.telemetry.links import Link, listing

MAX_NODES = 8


def open_reader(context: SourceContext) -> Reader[WatchQuery, Listing[NodeReport]]:
    return Watch(context.settings, context.cluster)


class Watch:
    """The probes of one job. They start at the first call, and run until `close`."""

    def __init__(self, settings: Settings, cluster: str | None = None) -> None:
        self._settings = settings
        self._srun = for_cluster(SRUN, cluster)
        self._attempts: dict[Link, Iterator[list[str]]] = {}

    def __call__(self, query: WatchQuery) -> Listing[NodeReport]:
        if not self._attempts:
            for node, gpus in query.gpus_on[:MAX_NODES]:
                link = Link(node, "probe", self._settings.idle_below_pct, query.cluster)
                self._attempts[link] = self._commands(query, node, gpus)
                self._try_next(link)
        for link in self._attempts:
            # A command that srun refuses makes no step, so the next one may be tried.
            if link.has_just_ended() and "Invalid generic resource" in (link.error or ""):
                self._try_next(link)
        too_many = len(query.gpus_on) > MAX_NODES
        return listing(
            self._attempts, f"only its first {MAX_NODES} nodes are watched" if too_many else None
        )

    def close(self) -> None:
        close_streams([link.stream for link in self._attempts if link.stream])

    def _try_next(self, link: Link) -> None:
        if command := next(self._attempts[link], None):
            link.error = None
            try:
                link.open(self._srun, command)
            except SourceError as error:
                link.error = str(error)

    def _commands(self, query: WatchQuery, node: str, gpus: int) -> Iterator[list[str]]:
        """Yields the srun commands to try in turn, to start a probe on the node.

        A step inherits the form of its job's request, and no single command works for every form.
        """
        probe = gpuview_on_nodes(self._settings)
        start = ["srun", *step_in(query.job_id, query.raw_id), "-u", "-w", node]
        for form in ([f"--gpus={gpus}"], [f"--gres=gpu:{gpus}"], []):
            yield [*start, "-N1", "-n1", *form, *probe, "probe"]
        # With --gpus spread over two types, only a step on all the job's nodes gets them all.
        everywhere = [f"-N{query.node_count}", f"-n{query.node_count}", "--ntasks-per-node=1"]
        yield [*start, *everywhere, *probe, "probe", "--only-on", node]
