"""Acts on a job's verdict from inside the job: it sends word of trouble, and may stop a hung job.

The recorder on the job's first node runs this. It judges as `gpuview why` does.
"""

import time

from gpuview.analysis.news import Event
from gpuview.analysis.state import ClusterState
from gpuview.analysis.verdicts.evidence import JobEvidence
from gpuview.analysis.where.standing import stack_key
from gpuview.analysis.where.stuck import standings_in
from gpuview.model import roles
from gpuview.model.actions import Verb
from gpuview.model.backend import Backend
from gpuview.model.finding import Finding
from gpuview.model.hostlist import node_key
from gpuview.model.log import LogPartQuery, LogQuery
from gpuview.model.recording import EVIDENCE, LOG_TAIL, STOPPING, Outlets, StopRule
from gpuview.model.stacks import NodeLook
from gpuview.model.units import KIB, MINUTE, format_duration
from gpuview.reports.reading import read_once
from gpuview.schedulers.dialects import DIALECTS
from gpuview.views.events import as_json
from gpuview.views.jobs.page import page_of
from gpuview.views.jobs.why import WHY_VIEW, jobs_in_question
from gpuview.views.queries import about_jobs
from gpuview.views.view import Scope
from gpuview.views.where.view import WHERE_VIEW, taken_looks

# The time between two verdicts. In a standstill it grows with the standstill's length.
USUAL_GAP_S = 10 * MINUTE
SHORTEST_GAP_S = 30
GAP_SHARE = 1 / 8
MOST_REQUEUES = 3
TAIL_BYTES = 64 * KIB
LINE_TAKES_S = 2  # to reach the log, perhaps through srun


class Guard:
    def __init__(self, backend: Backend, rule: StopRule, outlets: Outlets) -> None:
        self._backend = backend
        self._rule = rule
        self._name, self._keep, self._say = outlets
        self._judged_at = time.monotonic()
        self._still_since: float | None = None
        self._is_done = False
        self._has_complained = False

    def __call__(self, stands_still: bool) -> None:
        """Judges the job if that is due, and acts on the verdict."""
        now = time.monotonic()
        self._still_since = (self._still_since or now) if stands_still else None
        gap_s = USUAL_GAP_S if self._backend.notify else float("inf")
        if self._still_since:
            gap_s = min(USUAL_GAP_S, max(SHORTEST_GAP_S, GAP_SHARE * (now - self._still_since)))
        if not self._is_done and now - self._judged_at >= gap_s:
            self._judged_at = now
            self._judge()

    def _judge(self) -> None:
        scope = about_jobs(Scope(), [self._name.raw_id])
        state = read_once(WHY_VIEW, scope, self._backend)
        rows = (row for row in jobs_in_question(state, scope) if self._name.is_of(row.job))
        if not (row := next(rows, None)):
            self._complain_once(state)
        if not row or row.job.state != "RUNNING":
            return
        if node_key(row.job.nodes[0]) != node_key(self._name.node):
            self._is_done = True  # another recorder does this
            return
        row, evidence = page_of(row, state)
        trouble = [finding for finding in row.findings if finding.severity == "bad"]
        self._notify([Event("trouble", row.job, finding) for finding in trouble])
        hung = next((finding for finding in trouble if finding.kind == "hung"), None)
        if hung and self._has_hung_long_enough(evidence) and self._is_still_hung(evidence, scope):
            self._stop(evidence, hung, state)

    def _complain_once(self, state: ClusterState) -> None:
        """Says that the scheduler cannot be asked from here, so that nobody counts on a stop."""
        queues = state.snapshots.of(roles.QUEUE, scheduler=self._name.scheduler).values()
        if self._rule.after_s is not None and not self._has_complained:
            error = next(filter(None, (each.error for each in queues)), "it does not list the job")
            self._say(f"cannot stop this job while its scheduler gives no answer: {error}")
            self._has_complained = True

    def _notify(self, events: list[Event]) -> None:
        if self._backend.notify and events:
            self._backend.notify({each.identity: as_json(each, time.time()) for each in events})

    def _has_hung_long_enough(self, evidence: JobEvidence) -> bool:
        after_s, looks = self._rule.after_s, evidence.stacks
        if after_s is None or not looks or not _is_safe_to_stop(looks):
            return False
        return standings_in(looks)[0].all_still_s >= after_s

    def _is_still_hung(self, evidence: JobEvidence, scope: Scope) -> bool:
        """Takes a last look at every node, and returns whether no rank has moved."""
        state = read_once(WHERE_VIEW, scope, self._backend)
        looks = taken_looks(state, scope)
        if not looks or not _is_safe_to_stop(looks):
            return False
        before = {(x.node, p.pid): p for x in evidence.stacks or () for p in x.processes}
        ranks = (rank for each in standings_in(looks) for rank in each.ranks)
        return all(
            (earlier := before.get(rank.key)) is not None
            and (not earlier.frames or stack_key(earlier) == stack_key(rank.process))
            for rank in ranks
        )

    def _stop(self, evidence: JobEvidence, hung: Finding, state: ClusterState) -> None:
        job, actions = evidence.job, self._backend.actions
        assert actions
        self._is_done = True
        may_requeue = "requeue" in DIALECTS[job.scheduler].verbs and self._rule.requeues
        verb: Verb = "requeue" if may_requeue and (job.restarts or 0) < MOST_REQUEUES else "cancel"
        try:
            kept = f"'gpuview why {self._keep_evidence(evidence, state)}' shows the evidence."
        except OSError as error:
            verb = "cancel"  # a new run would overwrite the log, which is then all the evidence
            kept = f"The evidence could not be saved ({error.strerror})."
        how = "requeued" if verb == "requeue" else "cancelled"
        after = format_duration(self._rule.after_s or 0)
        self._say(f"{STOPPING} for over {after}, and is {how}. {hung.message} {kept}")
        told = hung._replace(kind="stopped", brief=f"{hung.brief}, and is {how}")
        self._notify([Event("trouble", job, told)])
        time.sleep(LINE_TAKES_S)
        (outcome,) = actions.control([job], verb)
        if not outcome.done and verb == "requeue":
            (outcome,) = actions.control([job], "cancel")
        if not outcome.done:
            self._say(f"the job could not be stopped: {outcome.message}")

    def _keep_evidence(self, evidence: JobEvidence, state: ClusterState) -> str:
        """Saves the ends of the job's logs and then its evidence, and returns the latter's path."""
        from gpuview.analysis.verdicts.saved import as_json as evidence_as_json

        (source,) = state.snapshots.of(roles.LOG_PART)
        tails = []
        for log in evidence.readable_logs[:3]:
            query = LogPartQuery(LogQuery(log.path), max(0, log.size_bytes - TAIL_BYTES))
            tail = self._backend.open_reader(source)(query)
            assert isinstance(tail, bytes)
            tails.append(f"==> {log.path} <==\n{tail.decode(errors='replace')}")
        self._keep(LOG_TAIL, "\n".join(tails))
        return self._keep(EVIDENCE, evidence_as_json([evidence]))


def _is_safe_to_stop(looks: tuple[NodeLook, ...]) -> bool:
    """Returns whether every node was read, and no suspect uses a CPU."""
    standings = standings_in(looks)
    is_whole = not any(look.error for look in looks)
    return is_whole and bool(standings) and not any(each.suspects_work for each in standings)
