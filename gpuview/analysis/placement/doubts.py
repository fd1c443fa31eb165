"""Names what a site has that may overrule an answer on where a job can start."""

from collections.abc import Iterable, Iterator, Sequence

from gpuview.analysis.gpus.cluster import NodeUse
from gpuview.analysis.placement.capacity import TypeTotals
from gpuview.analysis.placement.site_rules import RulesByCluster, SiteRules
from gpuview.analysis.schedule import Schedule
from gpuview.model.node import Node

PLUGIN = "the site's job submit plugin may refuse or change the job"
HIDDEN_LIMITS = "PrivateData hides limits that may hold the job back"
SPECIALISED_CORES = "specialised cores may count towards the partition's CPU limit"
TOPOLOGY = "the network's topology may keep the job from these nodes"
PREEMPTION = "the job may start sooner by preempting others"


def doubts(site_rules: SiteRules, nodes: Iterable[Node]) -> Iterator[str]:
    """Yields the reasons why a job that seems to fit on these nodes may not start there."""
    if site_rules.has_submit_plugin:
        yield PLUGIN
    if site_rules.limits.hidden:
        yield HIDDEN_LIMITS
    if any(_has_specialised_cores_and_a_cpu_limit(node, site_rules) for node in nodes):
        yield SPECIALISED_CORES


def with_doubts(
    totals: Sequence[TypeTotals],
    uses: Sequence[NodeUse],
    schedule: Schedule,
    rules_by_cluster: RulesByCluster,
    by_cluster: bool,
) -> list[TypeTotals]:
    """Returns the totals with the reasons why fewer may be available, or why that is unknown."""
    found = list(totals)
    for answers in schedule.schedulers:
        site_rules = rules_by_cluster[answers.name, answers.cluster]
        on_hosts = site_rules.on_hosts(answers.queue)
        offering = [use.node for use in uses if use.offers and schedule.of(use.node) is answers]
        for at, each in enumerate(found):
            here = [node for node in offering if not by_cluster or node.cluster == each.cluster]
            free = [node for node in here if node.name in each.free_on]
            rules = (on_hosts.get((name, node.name)) for node in free for name in node.partitions)
            reasons = [*each.doubts, *(x.doubt for x in rules if x and x.doubt)]
            if available := [node for node in free if node.name in (each.available_on or ())]:
                reasons += doubts(site_rules, available)
            found[at] = each._replace(doubts=tuple(dict.fromkeys(reasons)))
    return found


def _has_specialised_cores_and_a_cpu_limit(node: Node, site_rules: SiteRules) -> bool:
    details = site_rules.node_details.get(node.name)
    if not details or not details.system_cpus:
        return False
    return any(site_rules.partition(name).max_cpus_per_node for name in node.partitions)
