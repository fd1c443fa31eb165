"""Saves the evidence on some jobs to a file, and reads such files back."""

import json
import os
from collections.abc import Callable

from gpuview.analysis.verdicts.evidence import JobEvidence
from gpuview.model.backend import Backend
from gpuview.model.units import KIB
from gpuview.reports.output import Output, UsageError
from gpuview.reports.printing import print_report
from gpuview.reports.reading import read_once
from gpuview.views.jobs.page import page_of
from gpuview.views.jobs.why import WHY_VIEW, jobs_in_question, missing
from gpuview.views.view import Scope

Write = Callable[[str, str, bool], str]  # takes a path, a text, and whether it may overwrite


def is_evidence(path: str) -> bool:
    """Returns whether the file has the mark of saved evidence. Any other is taken for a log."""
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return False
    with open(path, "rb") as file:
        ends = file.read(KIB)
        file.seek(max(0, os.path.getsize(path) - KIB))  # a tool may have put the keys in any order
        ends += file.read(KIB)
    return '"gpuview_evidence"' in ends.decode(json.detect_encoding(ends), errors="replace")


def read_evidence(path: str) -> list[JobEvidence]:
    from gpuview.analysis.verdicts.saved import from_json  # its library is slow to import
    from gpuview.stored import MAX_BYTES

    try:
        with open(path, "rb") as file:
            return from_json(file.read(MAX_BYTES + 1))
    except ValueError as error:
        raise UsageError(f"{path}: {error}") from None


def save_and_print(path: str, write: Write, scope: Scope, output: Output, backend: Backend) -> int:
    """Writes the evidence on the jobs that are named, and prints their pages from that file."""
    from gpuview.analysis.verdicts.saved import as_json

    if not scope.job_ids or scope.files or scope.saved:
        raise UsageError("--save takes the ids of jobs, as in 'gpuview why 4821 --save 4821.json'")
    state = read_once(WHY_VIEW, scope, backend)
    rows = jobs_in_question(state, scope)
    if not rows or state.bugs or any(missing(state, scope)):
        return print_report([WHY_VIEW], scope, output, backend)  # it says what is wrong
    try:
        text = as_json([page_of(row, state).evidence for row in rows])
        path = write(path, text, is_evidence(os.path.expanduser(path)))
    except FileExistsError:
        raise UsageError(f"--save {path}: that file exists, and is no saved evidence") from None
    except OSError as error:
        raise UsageError(f"--save {path}: {error.strerror}") from None
    from_file = scope._replace(job_ids=(), saved=tuple(read_evidence(path)))
    return print_report([WHY_VIEW], from_file, output, backend)
