"""The situations in cases/, most of them from public bug reports.

Besides what `fake_slurm` reads, a case has "about" and "source", an "nvml" scenario, and "checks".
Each of a check's "rows" must be part of a row of the report that it has "run".
"""

import json
from pathlib import Path

import pytest

from tests.support.cases import Case

CASES = sorted(Path(__file__).with_name("cases").glob("*.json"))


def has(row, wanted):
    return all(
        row[key] == (pytest.approx(value, rel=0.01) if isinstance(value, float) else value)
        for key, value in wanted.items()
    )


@pytest.mark.parametrize("path", CASES, ids=lambda path: path.stem)
def test_case(path, request):
    described = json.loads(path.read_text())
    if "nvml" in described:
        request.getfixturevalue("nvml").write("", *described["nvml"])
    case = Case(request.getfixturevalue("commands"), **described)
    for check in described["checks"]:
        report = case.report(check["run"])
        assert report.status == 0 and check.get("says", "") in report.stderr
        assert len(report.rows) == check.get("count", len(report.rows))
        if "prints" in check:
            assert check["prints"] in case.text(check["run"]).stdout
        for wanted in check.get("rows", ()):
            assert any(has(row, wanted) for row in report.rows), report.rows
