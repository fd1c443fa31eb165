"""The reports on waste, on the demo."""

import json

import pytest

from tests.support.commands import gpuview


def rows(*words):
    done = gpuview("--demo", *words, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["rows"]


def test_the_idle_report_names_the_jobs_that_the_verdicts_call_hung():
    hung = {row["job"]: row for row in rows("idle") if row["held_as"] == "hung"}
    judged = rows("jobs", "--filter", "finding:hung")
    assert hung and hung.keys() == {job["id"] for job in judged}
    for job in judged:
        row = hung[job["id"]]
        assert row["idle_gpu_hours"] == pytest.approx(job["gpus"] * row["idle_s"] / 3600, abs=0.01)
        assert any(job["id"] in user["job_ids"] for user in rows("idle", "--by", "user"))


def test_notices_go_to_the_users_over_the_threshold_and_name_their_worst_jobs():
    totals = {row["user"]: row["wasted_gpu_hours"] for row in rows("history", "-a", "--by", "user")}  # fmt: skip
    over = sorted(totals.values())[-3] - 10
    notices = rows("notices", "--over", str(over))
    assert {row["user"]: row["wasted_gpu_hours"] for row in notices} == pytest.approx(
        {user: hours for user, hours in totals.items() if hours > over}, rel=0.01
    )
    user = notices[-1]["user"]
    worst = [row["id"] for row in rows("history", "-u", user, "--sort", "wasted")[:3]]
    (hers,) = rows("notices", "-u", user)
    assert hers["jobs"] == worst
    assert all(f"Job {job_id} " in hers["text"] for job_id in worst)


def test_a_notice_never_puts_low_use_above_a_verdict_of_idle():
    paragraphs = [each for row in rows("notices") for each in row["text"].split("\n\n")]
    headings = [each.splitlines()[0] for each in paragraphs if "It left its" in each]
    assert headings and all(each.endswith("GPU-hours idle.") for each in headings)


def test_previous_totals_are_those_of_the_period_before():
    by_user = "history", "-a", "--by", "user"
    both = rows(*by_user, "-S", "yesterday", "-E", "today", "--previous")
    two_days = rows("history", "-a", "--by", "day", "-S", "3d", "-E", "today")[-2:]
    assert [sum(row[key] for row in both) for key in ("previous_gpu_hours", "gpu_hours")] == (
        pytest.approx([day["gpu_hours"] for day in two_days], rel=0.01)
    )


@pytest.mark.parametrize(
    "words", ["history --previous", "history --by day --previous", "notices --over nan"]
)
def test_wrong_usage(words):
    assert gpuview("--demo", *words.split()).returncode == 2
