import pytest

from gpuview.tables.column_types import DURATION
from gpuview.tables.filter import FilterError
from gpuview.tables.selection import Sort, select, summary_table
from gpuview.views.catalogue import VIEWS, VOCABULARY, parse_filter
from gpuview.views.doctor import DOCTOR
from gpuview.views.jobs.slurm_columns import SLURM_JOBS
from gpuview.views.nodes.type_columns import FREE
from tests.support.states import lab_state


def ids(text, sort=None):
    return " ".join(
        j.job.id
        for j in select(
            SLURM_JOBS,
            lab_state("22.05").jobs.rows["slurm"],
            parse_filter(text),
            sort or Sort(),
            None,
        ).rows
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("user:carol state:running", "13 16_0 16_1 22"),
        ("user:al", ""),
        ("user:al*,bob state:R gpus>=2", "12 14 15"),
        ("job:16", "16_0 16_1 16_[2-19%2]"),
        ("job:16_5,19", "19+0 19+1 16_[2-19%2]"),
        ("job:17", "16_0"),
        ("job:1", ""),
        ("node:gpu[02-03,06]", "13 14 15 19+1"),
        ("type:V100 !user:alice", "15 22"),
        ("partition:debug", "30 27"),
        ("account:vis* mem>8G", "11"),
        ("gpus=0 time>1m", "19+0 21"),
        ("util<10", ""),
        ("日本語", "15"),
        ('"ft, v2 [BOLD]"', "12"),
        ("sweep !running", "16_[2-19%2]"),
        ("temp>80 job:11", "11"),
    ],
)
def test_the_language(text, expected):
    assert ids(text) == expected


@pytest.mark.parametrize("word", ["sweep", "carol", "!running", "16"])
def test_a_word_finds_the_same_rows_in_batches_of_any_size(word, monkeypatch):
    at_once = ids(word)
    monkeypatch.setattr("gpuview.tables.filter.SEARCH_BATCH", 3)
    assert at_once and ids(word) == at_once


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        ("usr:bob", "did you mean 'user'"), ("user:", "needs a value"), ("gpus>many", "not a number"),
        ("user>3", "not a number"), ("job:abc", "not a job id"), ("node:n[1-999999999]", "more than"),
        ('"open', "not closed"), ("mem>16", "needs a unit"), ("!", "needs a word"), ("x" * 3000, "at most"),
    ],
)  # fmt: skip
def test_a_mistake_gets_a_hint(text, hint):
    with pytest.raises(FilterError, match=hint):
        parse_filter(text)


def test_a_term_without_a_field_here_is_ignored():
    assert [term.text for term in parse_filter("temp>80 user:a b").ignored(SLURM_JOBS.columns)] == [
        "temp>80"
    ]


def test_every_field_of_every_report_can_be_named():
    for table in (FREE, DOCTOR, *(view.table for view in VIEWS.values())):
        groups = (summary_table(table, by) for by in table.groupings)
        assert {name for each in (table, *groups) for name in each.fields} <= set(VOCABULARY)
    only_mine = {name for name, view in VIEWS.items() if {"user", "job"} - set(view.table.fields)}
    assert only_mine == {"plan", "limits"}


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("util < 10", "util<10"), ("user = alice", "user=alice"), ("user:alice, bob", "user:alice,bob"),
        ("user:alice ,bob x", "user:alice,bob x"), ("user: alice", "user:alice"), ("gpus ==2", "gpus=2"),
        ("user:alice and state:R", "user:alice state:R"), ("user:me,bob", "user:ann,bob"),
        ("user:alice, state:R", "user:alice state:R"), ("!user != me", "user=ann"), ("mem > 16 G", "mem>16G"),
        ('user "=" "and" name', 'user "=" "and" name'),
    ],
)  # fmt: skip
def test_terms_as_people_type_them(typed, meant):
    def terms(text):
        return [term[1:] for term in parse_filter(text, "ann").terms]

    assert terms(typed) == terms(meant) and len(terms(meant)) == len(meant.split())


@pytest.mark.parametrize(
    ("typed", "hours"),
    [("1-12:00", 36), ("1-12", 36), ("2H", 2), ("30min", 0.5), ("1day", 24), ("2 hours", 2), ("1d12hrs", 36), ("1-0:30:00", 24.5)],
)  # fmt: skip
def test_durations_as_people_type_them(typed, hours):
    (term,) = parse_filter(f"time={typed}").terms
    assert term.predicate(DURATION)(hours * 3600) and not term.reading


@pytest.mark.parametrize(
    ("typed", "read_as", "other"),
    [
        ("time>120", "seconds", "120m"), ("time>1:30", "minutes and seconds", "1:30:00"),
        ("mem>200000", "bytes", "200000M"), ("node:4", "whole name", "node_count=4"),
        ("submit>3M", "3 minutes ago", "3months"), ("user:a or user:b", "a word", "user:a,b"),
    ],
)  # fmt: skip
def test_what_can_be_meant_in_two_ways_says_how_it_was_read(typed, read_as, other):
    (reading,) = parse_filter(typed).readings
    assert read_as in reading and other in reading


def test_unknown_values_sort_last_either_way():
    assert ids("job:11,13,23", Sort("start")) == "13 11 23"
    assert ids("job:11,13,23", Sort("start", reverse=True)) == "11 13 23"
