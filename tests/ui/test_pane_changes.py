import pytest

from gpuview.model import roles
from gpuview.model.settings import Settings
from gpuview.model.snapshot import Snapshot
from gpuview.model.source import serving
from gpuview.sources.registry import declare_sources
from gpuview.ui.pane_changes import Arrangement, Inputs, PaneChange
from gpuview.views.needs import ViewSources
from gpuview.views.nodes.cluster import CLUSTER_VIEW
from gpuview.views.view import RenderContext, Scope
from tests.support.states import state_of


@pytest.mark.parametrize(
    ("answer", "is_urgent"),
    [
        (Snapshot("ok", ("gpu",), taken_at=2), False),
        (Snapshot("ok", ("gpu", "debug"), taken_at=2), True),
        (Snapshot("stale", ("gpu",), taken_at=1, error="timed out"), True),
    ],
)
def test_a_large_table_waits_if_an_optional_source_repeats_itself(answer, is_urgent):
    (source,) = serving(declare_sources(Settings()), roles.PARTITIONS, "slurm", None)
    context = RenderContext(state_of(), Scope(), 80, 24, True, None)

    def inputs(snapshot):
        sources = ViewSources({}, {}, {source: snapshot}, lacks_dependency=False)
        return Inputs(Arrangement(CLUSTER_VIEW), context, sources, 0)

    change = PaneChange(inputs(Snapshot("ok", ("gpu",), taken_at=1)), inputs(answer))
    assert (change.is_urgent, change.has_newer_data) == (is_urgent, True)
