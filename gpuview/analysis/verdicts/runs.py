"""Gives the rows of a history their verdicts."""

from collections.abc import Hashable, Mapping, Sequence

from gpuview.analysis.verdicts.gather import Collected, gather
from gpuview.analysis.verdicts.judge import Verdict, judged
from gpuview.analysis.verdicts.rules.node_blame import may_be_a_nodes_fault
from gpuview.model import roles
from gpuview.model.job import JobRow


def with_verdicts(
    rows: Sequence[JobRow], collected: Collected, running: Mapping[Hashable, Verdict]
) -> Sequence[JobRow]:
    """Judges the runs of which more than their record has been read. `verdict_of` does the rest."""
    has_node_records = bool(collected.site.with_data(roles.NODE_PAST))
    if not (has_node_records or running or collected.ended_logs or collected.by_raw_id):
        return rows

    def with_verdict(row: JobRow) -> JobRow:
        run = row.job
        if not run.has_ended:
            verdict = running.get(run.run_key)
            return row._replace(**verdict._asdict()) if verdict else row
        is_told_of = run.raw_id in collected.by_raw_id or run.run_key in collected.ended_logs
        if not (is_told_of or (has_node_records and may_be_a_nodes_fault(run))):
            return row
        row = judged(row, gather(run, collected))
        # Each part of a resized job is judged as the whole, and keeps its own time.
        is_same_span = (row.job.submit, row.job.start, row.job.end) == (
            run.submit,
            run.start,
            run.end,
        )
        return row if is_same_span else row._replace(job=run)

    return list(map(with_verdict, rows))
