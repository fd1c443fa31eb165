"""Logs that are judged without a file."""

from gpuview.analysis.verdicts.rules.causes import file_findings
from gpuview.logs.scan import scanned
from gpuview.model.job import FAILED_STATES
from gpuview.model.log_scan import LogScan, ScanQuery
from tests.support.evidence import findings
from tests.support.states import NOW, job


def scan(text, silent_s=0, stream="stdout", is_running=False, has_failed=False, now=NOW):
    data = text if isinstance(text, bytes) else text.encode()
    log = LogScan(stream, f"/w/job-1.{stream}", None, len(data), now - silent_s, now)
    query = ScanQuery(None, (), is_running, has_failed)
    return scanned(log, lambda start, end: data[start:end], query)


def steps(first, last, of=1000):
    return "".join(f"step {n}/{of} loss {2 - n / of / 2:.4f}\n" for n in range(first, last))


def traceback(error, prefix=""):
    lines = (
        "Traceback (most recent call last):",
        '  File "/w/train.py", line 90, in <module>',
        "    main()",
        '  File "/w/train.py", line 41, in main',
        "    loss = step(batch)",
        error,
    )
    return "".join(f"{prefix}{line}\n" for line in lines)


def ended(state="FAILED", **fields):
    code = int(state == "FAILED")
    return job(1, "alice", on=[0], state=state, **{"end": NOW, "exit_code": code} | fields)


def cause(text, state=None):
    """The first finding on a file alone, or on a run that ended in this state."""
    log = scan(text, has_failed=state in FAILED_STATES)
    return next(iter(findings(ended(state), [log]) if state else file_findings([log])), None)
