"""Collects the views of all tabs, and from them every field that the shared filter knows."""

from typing import Any

from gpuview.tables.column_types import LABEL, ColumnType
from gpuview.tables.filter import Filter, fields_of
from gpuview.tables.filter_parser import Vocabulary, parse
from gpuview.tables.table import TIME_GROUPINGS, Table
from gpuview.views.doctor import DOCTOR
from gpuview.views.jobs.why_columns import WHY
from gpuview.views.nodes.all_nodes import ALL_NODES
from gpuview.views.nodes.type_columns import FREE
from gpuview.views.runs.compare import DIFFERENCES
from gpuview.views.runs.metrics import POINTS
from gpuview.views.tabs import TABS
from gpuview.views.view import View
from gpuview.views.where.columns import WHERE

# Keyed by their names under [columns] in the settings. If views share a name, the first is kept.
VIEWS: dict[str, View[Any]] = {
    view.config_name: view for tab in TABS for view in reversed(tab.views) if view.config_name
}


def _vocabulary() -> Vocabulary:
    tables: list[Table[Any]] = [
        *(view.table for view in VIEWS.values()),
        FREE,
        ALL_NODES,
        DOCTOR,
        WHY,
        WHERE,
        POINTS,
        DIFFERENCES,
    ]
    fields = [field for table in tables for field in table.fields.items()]
    fields += (field for table in tables for field in fields_of(table.totals).items())
    found: dict[str, list[ColumnType]] = {name: [LABEL] for name in TIME_GROUPINGS}
    for name, column in fields:
        found.setdefault(name, []).append(column.type)
    return found


VOCABULARY = _vocabulary()


def parse_filter(text: str, me: str = "me") -> Filter:
    return parse(text, VOCABULARY, me)
