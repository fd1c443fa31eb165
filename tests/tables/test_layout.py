import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuview.model.job import JobRow
from gpuview.model.settings import Settings
from gpuview.model.text import clean
from gpuview.tables import column_types
from gpuview.tables.column import ALWAYS, Column
from gpuview.tables.export import as_csv
from gpuview.tables.layout import render
from gpuview.tables.table import Table
from gpuview.text import plain_ascii
from gpuview.text.cells import cell, changed_width, fit, plain, width_of, wrap
from gpuview.text.charts import gauge, stacked_graph
from gpuview.views.catalogue import VIEWS
from gpuview.views.jobs.slurm_columns import SLURM_JOBS
from tests.support.app import demo_rows
from tests.support.states import job, lab_state

texts = st.text("ab 日本語🙂é|[]").map(clean)


@given(texts, texts, st.integers(0, 30))
def test_fit_gives_exactly_the_width(first, second, width):
    assert width_of(fit(cell(first) + cell(second, "dim"), width)) == width


@pytest.mark.parametrize(
    ("text", "width", "cut"),
    [
        ("alice bob carol", 13, "alice bob …  "),
        ("gpu01:2 gpu06:12 gpu07:1", 16, "gpu01:2 …       "),  # never 'gpu06:1…'
        ("was not a guess", 8, "was not…"),
        ("python /a/long/path/to/train.py", 20, "python /a/long/path…"),
        ("one-long-name", 8, "one-lon…"),
    ],
)
def test_fit_cuts_between_words_unless_that_loses_most(text, width, cut):
    assert plain(fit(cell(text[:3], "bold") + cell(text[3:]), width)) == cut


@given(texts, st.integers(2, 30))
def test_wrap_loses_nothing(text, width):
    lines = [plain(line) for line in wrap(cell(text), width)]
    assert "".join(lines).replace(" ", "") == text.replace(" ", "")
    assert all(width_of(cell(line)) <= width for line in lines)


def test_a_word_that_ends_at_the_edge_is_not_cut():
    assert [plain(fit(line, 7)) for line in wrap(cell("was not a guess"), 7)] == [
        "was not",
        "a guess",
    ]


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_every_table_fits_every_width(view):
    table, rows = view.table, demo_rows(view)[:30]
    for width in range(10, 220, 7):
        header, *lines = render(table, rows, width)
        assert max(map(width_of, [header, *lines])) <= width
        in_columns = (line for row, line in zip(rows, lines, strict=False) if not (table.banner and table.banner(row)))  # fmt: skip
        assert {width_of(line) for line in in_columns} == {width_of(header)}


def test_columns_go_by_priority_and_a_number_is_never_cut():
    rows = [JobRow(job(1, on=[0], cpus=123456789))]
    lines = [plain(render(SLURM_JOBS, rows, width)[1]) for width in range(20, 200)]
    assert all("123456789" in line or "123" not in line for line in lines)
    assert "123" not in lines[30] and "123" in lines[-1]


def test_a_jobs_number_stays_whole_however_narrow_the_table_is():
    rows = [JobRow(job(66123456, on=[0], name="a long name for a job"))]
    assert all("66123456" in plain(render(SLURM_JOBS, rows, width)[1]) for width in range(12, 80))


def test_odd_names_appear_whole_in_80_columns():
    made = lab_state()
    text = "\n".join(
        map(plain, render(SLURM_JOBS, [j for j in made.jobs.rows["slurm"] if j.job.nodes], 78))
    )
    assert "llm|ft, v2 [bold]" in text and "two↵lines naïve 日本語" in text


def test_a_bar_is_empty_only_at_zero_and_full_only_near_the_top():
    bars = [plain(gauge(pct, (), 6, 0, "util")).strip() for pct in (None, 0, 1, 95, 100)]
    assert bars == ["", "─────", "━────", "━━━━─", "━━━━━"]


@pytest.mark.parametrize("name", ["=cmd()", "+1", "-x", "@SUM(A1)", " =1"])
def test_a_name_is_never_a_formula(name):
    (row,) = csv.DictReader(
        io.StringIO(as_csv(SLURM_JOBS, [JobRow(job(1, name=name, priority=-5))]))
    )
    assert (row["name"], row["priority"], row["gpus"]) == (f"'{name}", "-5", "")


@pytest.mark.parametrize("name", VIEWS)
def test_only_the_chosen_columns_are_shown(name):
    view, first = VIEWS[name], VIEWS[name].table.columns[0]
    rows = demo_rows(view)[:3]
    chosen = view.shown_table(Settings(columns=((name, (first.key,)),)))
    assert plain(render(chosen, rows, 200)[0]).strip() == first.heading


def test_without_colour_the_parts_of_a_stacked_bar_have_patterns():
    lines = stacked_graph([[1] * 6], top=6, height=6, has_patterns=True)
    drawn = "".join(map(plain, lines))
    assert drawn == "+▒═▚░█" and drawn.translate(plain_ascii.SYMBOLS) == "+o=%.#"


def test_a_stacked_bar_shows_its_parts_to_an_eighth_of_a_line():
    assert stacked_graph([[3, 9], [0, 0], [0, 0.01]], top=16, height=2) == [
        [("▄", "cat1"), (" ", ""), (" ", "")],
        [("▃", "cat0 on-cat1"), ("·", "track"), ("▁", "cat1")],
    ]


@given(
    *[
        st.lists(
            st.tuples(st.text("ab ", max_size=9), st.sampled_from(["", "dim"])), max_size=6
        ).map(tuple)
    ]
    * 2
)
def test_sending_only_the_changed_width_gives_the_new_line(old, new):
    def cells(line):
        drawn = [(char, tone) for text, tone in line for char in text]
        return drawn + [(" ", "")] * (60 - len(drawn))

    end = changed_width(old, new)
    assert cells(new)[:end] + cells(old)[end:] == cells(new)


def test_the_unchanged_end_of_a_line_is_not_sent():
    assert changed_width(cell("日本 9%") + cell(" alice"), cell("日本 8%") + cell(" alice")) == 7


@pytest.mark.parametrize(
    ("width", "drawn"),
    [(21, "alice bob carol +1"), (12, "alice bob +2"), (11, "alice +3")],
)
def test_a_list_that_is_too_long_loses_whole_items_and_counts_them(width, drawn):
    users = Column("users", "Users", "", lambda row: row, column_types.USERS, ALWAYS, min_width=6)
    table = Table("node", (users,), key=id)
    line = render(table, [("alice", "bob", "carol", "dmitri")], width)[1]
    assert plain(line).rstrip() == drawn


def test_counts_by_node_are_dropped_whole():
    where = Column("on", "On", "", lambda row: row, column_types.BY_NODE, ALWAYS, min_width=6)
    line = render(Table("type", (where,), key=id), [{"gpu01": 4, "gpu02": 16, "gpu03": 1}], 16)[1]
    assert plain(line).rstrip() == "gpu01:4 …"
