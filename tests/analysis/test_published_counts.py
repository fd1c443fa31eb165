"""The counts under "How well that works" in docs/why.md are those that the rules give."""

from collections import Counter
from pathlib import Path

import pytest

from tests.analysis.test_evidence_files import EXPECTED
from tests.support.simulated_runs import KINDS, outcomes

MANUAL = (Path(__file__).parents[2] / "docs/why.md").read_text()
SIMULATED = {
    "Healthy": [None],
    "Hung": ["hung"],
    "Starved": ["starved"],
    "A straggler": ["straggler"],
    "Unused GPUs": ["unused-gpus", "nan-loss", "memory-pressure", "will-time-out"],
}


def cells_of_row(start):
    (row,) = (line for line in MANUAL.splitlines() if line.startswith(f"| {start}"))
    return [cell.strip() for cell in row.split("|")[1:-1]]


@pytest.mark.parametrize("group", SIMULATED)
def test_the_simulated_runs(group):
    names = [name for name, kind in KINDS.items() if kind.finding in SIMULATED[group]]
    counts = sum(map(outcomes, names), Counter())
    others = ", ".join(f"{n} `{said}`" for said, n in counts.most_common() if said != "right")
    assert cells_of_row(group)[1:] == [f"{counts['right']} of {counts.total()}", others]


def test_the_real_programs():
    looped = [found for name, found in EXPECTED.items() if not name.startswith("hang-")]
    firsts = [[each[0].split()[1] if each else None for each in found] for found in looped]
    assert all(with_log == without for with_log, without in firsts)
    assert f"Those of {len(looped)} programs" in MANUAL
    for kind, count in Counter(first for first, _ in firsts).items():
        verdict = f"`{kind}`" if kind else "No warning"
        assert any(
            line.startswith(f"| {count} ") and line.endswith(f"| {verdict} |")
            for line in MANUAL.splitlines()
        ), kind
