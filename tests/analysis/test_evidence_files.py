"""Each file in tests/evidence/ gives the findings that `expected.toml` lists for it."""

import sys
from pathlib import Path

import pytest

from gpuview.analysis.verdicts.judge import judge
from gpuview.analysis.verdicts.saved import as_json, from_json
from tests.support.evidence import kinds

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

FOLDER = Path(__file__).parents[1] / "evidence"
EXPECTED = tomllib.loads((FOLDER / "expected.toml").read_text())


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.json")), ids=lambda path: path.stem)
def test_saved_evidence(path):
    (evidence,) = from_json(path.read_bytes())
    with_log, without_log = EXPECTED[path.stem]
    assert kinds(judge(evidence).findings) == with_log
    assert kinds(judge(evidence._replace(logs=None)).findings) == without_log
    assert from_json(as_json([evidence]).encode()) == [evidence]


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.json")), ids=lambda path: path.stem)
def test_no_key_of_a_stored_file_is_lost(path):
    """A field that is renamed would be passed over in silence."""
    assert as_json(from_json(path.read_bytes())) == path.read_text()
