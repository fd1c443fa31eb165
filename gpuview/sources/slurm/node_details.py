"""Reads what only scontrol knows of a node: its owner, and CPUs and memory kept for the system."""

from collections.abc import Mapping

from gpuview.model.node import NodeDetails
from gpuview.model.source import Reader
from gpuview.sources.context import SourceContext
from gpuview.sources.slurm import values
from gpuview.sources.slurm.site import Site, site_of


def open_reader(context: SourceContext) -> Reader[None, Mapping[str, NodeDetails]]:
    return NodeDetailsReader(site_of(context)).read


class NodeDetailsReader:
    """Reads the nodes' details, and reads them again only if their owners are needed.

    Where the queue shows everybody's jobs, the owners follow from it, and one reading is enough.
    """

    def __init__(self, site: Site) -> None:
        self._site = site
        self._details: Mapping[str, NodeDetails] | None = None

    def read(self, _query: None = None) -> Mapping[str, NodeDetails]:
        needs_owners = bool(self._site.hidden("jobs"))
        if self._details is None or needs_owners:
            text = self._site.commands.output("scontrol", "-a", "-o", "show", "node")
            self._details = parse_node_details(text, needs_owners)
        return self._details


def parse_node_details(text: str, with_owners: bool) -> dict[str, NodeDetails]:
    nodes = map(values.settings, text.splitlines())
    return {node["NodeName"]: _details(node, with_owners) for node in nodes if "NodeName" in node}


def _details(node: Mapping[str, str], with_owner: bool) -> NodeDetails:
    cpus, usable = (values.count(node.get(key, "")) for key in ("CPUTot", "CPUEfctv"))
    owner = values.text(node.get("Owner", "").partition("(")[0])
    return NodeDetails(
        system_cpus=max(0, cpus - usable) if cpus and usable else 0,
        system_mem_bytes=values.memory(node.get("MemSpecLimit", "")) or 0,
        owner=owner if with_owner else None,
    )
