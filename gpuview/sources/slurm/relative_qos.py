"""Converts the limits of a QoS with the flag Relative, which the database holds as percentages."""

from collections.abc import Mapping

from gpuview.model.units import MIB
from gpuview.sources.slurm import values
from gpuview.sources.slurm.site import Site, sacctmgr_rows

Fields = Mapping[str, str]


def with_absolute_limits(qos: Mapping[str, Fields], site: Site) -> Mapping[str, Fields]:
    """Returns the QoS definitions with the percentages of each Relative QoS turned into amounts.

    They are percentages of the partition that has the QoS, or else of the cluster.
    """
    relative = [name for name, fields in qos.items() if "Relative" in fields["Flags"].split(",")]
    if not relative:
        return qos
    listed = site.commands.output("scontrol", "-a", "-o", "show", "partition").splitlines()
    of_partition = {own.get("QoS"): own.get("TRES", "") for own in map(values.settings, listed)}
    clusters = sacctmgr_rows("cluster", *site.in_database, "format=TRES") or [[""]]
    return {
        **qos,
        **{
            name: _absolute_limits(of_partition.get(name, clusters[0][0]), qos[name])
            for name in relative
        },
    }


def _absolute_limits(whole: str, fields: Fields) -> Fields:
    totals = _amounts(whole)

    def absolute(percentages: str) -> str:
        shares = _amounts(percentages).items()
        return ",".join(f"{n}={totals[n] * pct // 100}" for n, pct in shares if n in totals)

    return {key: absolute(text) if "TRES" in key else text for key, text in fields.items()}


def _amounts(tres: str) -> dict[str, int]:
    """Parses a TRES list into a number for each resource.

    Memory is in MiB, which is also how a percentage of it is printed.
    """
    return {
        name: (values.memory(text) or 0) // MIB if name == "mem" else values.count(text) or 0
        for name, text in values.pairs(tres).items()
    }
