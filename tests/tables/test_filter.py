import pytest

from gpuview.tables.filter import FilterError
from gpuview.tables.selection import Sort, select
from gpuview.views.catalogue import VIEWS, VOCABULARY, parse_filter
from gpuview.views.jobs.slurm_columns import SLURM_JOBS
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


def test_a_field_means_the_same_in_every_table():
    """A filter is checked once, against the vocabulary, and then applied to any table."""
    for table in (view.table for view in VIEWS.values()):
        assert {"user", "job"} <= set(table.fields)
        for name, column in table.fields.items():
            known = VOCABULARY[name].type
            assert (column.type.parse, column.type.matcher) == (known.parse, known.matcher), name


def test_unknown_values_sort_last_either_way():
    assert ids("job:11,13,23", Sort("start")) == "13 11 23"
    assert ids("job:11,13,23", Sort("start", reverse=True)) == "11 13 23"
