"""Metrics are found in a log by the shape of its lines."""

import json
import random
import string

import pytest

from gpuview.curves import columns
from gpuview.curves.in_logs import LogCurves
from gpuview.curves.layouts import layout_of
from gpuview.curves.series import MOST_CURVES
from gpuview.model.curves import SPEED, most_telling_first


def fed(*blocks):
    parser, offset = LogCurves(buckets=100), 0
    for block in blocks:
        offset += parser.feed(block.encode(), offset, 1 / len(blocks))
    return parser


def read(*blocks):
    return {curve.name: curve for curve in most_telling_first(fed(*blocks).curves(1e9))}


def points(curve):
    return list(zip(curve.steps, curve.values, strict=True))


def report(form):
    pairs = (10, "2.5"), (20, "1.25"), (30, "0.75")
    return "".join(form.replace("STEP", str(n)).replace("VALUE", x) + "\n" for n, x in pairs)


def bar(done, total, label="", rate="2.00it/s", postfix=""):
    return f"\r{label}{100 * done // total:3d}%|██  | {done}/{total} [00:{done % 60:02d}<00:09, {rate}{postfix}]"


@pytest.mark.parametrize(
    ("form", "name"),
    [
        ("step: STEP, loss: VALUE", "loss"),
        ("step=STEP loss=VALUE", "loss"),
        ("iter STEP loss VALUE", "loss"),
        ("{'step': STEP, 'loss': tensor(VALUE, device='cuda:0')}", "loss"),
        ('{"loss": "VALUE", "update": 0.5, "num_updates": "STEP"}', "loss"),
        ("\x1b[32mstep STEP\x1b[0m | train loss: VALUE\r", "train_loss"),
        (" iteration   STEP/  900 | lm loss: VALUEE+00 | loss scale: 1.0 |", "lm_loss"),
        ("Epoch [1][STEP/70]\tlr: 1e-3, eta: 2:10:00, loss: VALUE", "loss"),
        ("Train: 1 [  STEP/70 ( 4%)]  Loss: VALUE (3.0)  Time: 0.2s", "loss"),
        ("\b\b\rSTEP/70 [==>....] - ETA: 3s - loss: VALUE", "loss"),
        ("[0/9][STEP/70] Loss_D: VALUE", "loss_d"),
        ("step STEP: validation loss VALUE", "validation_loss"),
        ("INFO value loss: VALUE, step: STEP", "value_loss"),
        ("step STEP | eval | loss: VALUE", "val_loss"),
        ("Validation:  0%|  | 0/4 [00:00<?, ?it/s]step STEP loss VALUE", "loss"),
    ],
)
def test_a_metric_is_found_with_its_steps(form, name):
    assert points(read(report(form))[name]) == [(10, 2.5), (20, 1.25), (30, 0.75)]


def test_the_batches_of_a_test_are_not_taken_for_training():
    found = read(report("step STEP loss VALUE\nTest: [1/8] Loss 9.STEP"))
    assert points(found["loss"]) == [(10, 2.5), (20, 1.25), (30, 0.75)]
    assert points(found["val_loss"]) == [(10, 9.1), (20, 9.2), (30, 9.3)]


def test_dates_ranks_and_ids_are_no_metrics():
    form = "2031-03-STEP 10:STEP:00,123 [rank STEP] pid=STEP job_id=STEP run.py:STEP step STEP loss VALUE"
    assert list(read(report(form))) == ["loss"]


def test_numbers_in_sentences_and_secrets_are_no_metrics():
    assert not read(report("The server did not answer within VALUE seconds, so we try again"))
    assert not read(report("step STEP api_key=VALUE"))


def test_settings_are_no_curves_even_when_each_rank_prints_them():
    text = "steps: 500\ndropout: 0.1\nlr: 0.5\n" * 4 + report("step STEP loss VALUE width=8")
    assert list(read(text)) == ["loss"]
    settings = fed(text + "exported: 3\n").settings()
    assert dict(settings) == {"dropout": "0.1", "lr": "0.5", "width": "8"}


def test_a_closing_summary_is_not_the_last_loss():
    text = report("step STEP loss VALUE") + "Final loss: 9.5\nLoss: 9.5\n"
    text += "{'train_runtime': 3.0, 'loss': 9.5, 'epoch': 1.0}\n"
    assert read(text)["loss"].latest == 0.75


def test_names_that_differ_only_in_a_digit_are_kept_apart():
    found = read(report("step STEP top1: VALUE\nstep STEP top5: -VALUE"))
    assert (found["top1"].latest, found["top5"].latest) == (0.75, -0.75)


def test_signs_exponents_and_what_is_not_finite_are_read():
    values = "1e-05", "-2.5", "2.5", "nan", "-inf", "inf.0", "1e999", "9" * 400
    found = read("".join(f"step {n},000 - loss: {x}\n" for n, x in enumerate(values, 1)))
    assert found["loss"].values == (1e-5, -2.5, 2.5, *[None] * 5)
    assert found["loss"].steps[-1] == 8000


def test_a_lone_whole_number_is_a_count_unless_it_is_written_with_a_point():
    assert list(read("".join(f"files: {n}\nenergy: -{n}.5e+06\n" for n in range(5)))) == ["energy"]


def test_a_counter_in_thousands_carries_on():
    assert read("step:900 loss:2.5\nstep:1K loss:1.5\n")["loss"].steps == (900, 1000)


def test_a_table_is_read_past_a_warning_and_the_end_of_a_block():
    found = read(
        "  Step  Temp  TotEng\n  0  300  -1.5\n  50  301.5  -1.25\n",
        "  100  299  -1\nWARNING: a bond is long\n  150  298.5  -0.5\nTimings:\n 0.5 0.25 0.1\n",
    )
    assert list(found) == ["toteng", "temp"]
    assert points(found["temp"]) == [(0, 300), (50, 301.5), (100, 299), (150, 298.5)]


def test_stacked_tables_of_fixed_width_take_the_step_above_them():
    form = "   Step   Time\n     STEP    VALUE\n\n   Kinetic En. Pressure (bar)\n{:>14}{:>15}\n"
    text = "".join(
        form.replace("STEP", str(n)).replace("VALUE", "0.5").format(n / 8, -n / 8)
        for n in (10, 20, 30, 50)
    )
    assert points(read(text)["pressure_(bar)"])[-2:] == [(30, -3.75), (50, -6.25)]


def test_rows_before_a_bar_give_one_point_an_epoch():
    text = "".join(
        "  Epoch  GPU_mem  box_loss  Size\n"
        + "".join(bar(n, 2, f"  {epoch}/9  2.1G  {4 / epoch + n}  640: ") for n in (1, 2))
        + "\n"
        for epoch in (1, 2)
    )
    assert points(read(text)["box_loss"]) == [(1, 6), (2, 4)]


def test_a_box_of_names_and_values_has_its_step_in_any_row():
    form = "-----\n| rollout/ | |\n| ep_rew_mean | VALUE |\n| total_timesteps | STEP |\n| loss | 0.STEP |\n-----"
    main = next(iter(read(report(form)).values()))
    assert (main.name, points(main)) == ("ep_rew_mean", [(10, 2.5), (20, 1.25), (30, 0.75)])


@pytest.mark.parametrize("is_renamed_first", [False, True])
def test_a_bar_between_two_epochs_makes_no_jump(is_renamed_first):
    def drawn(epoch, done, loss):
        return bar(done, 4, f"Epoch {epoch}: ", postfix=f", v_num=7, loss={loss}.0")

    text = ""
    for epoch in range(3):
        for done in range(1, 5):
            step = 4 * epoch + done
            text += drawn(epoch, done, step - 1) + drawn(epoch, done, step)
        text += drawn(epoch + 1, 4, step) if is_renamed_first else drawn(epoch, 0, step)
        text += drawn(epoch + 1, 0, step)
    loss = read(text + "\n")["loss"]
    assert points(loss) == [(step, step) for step in range(1, 13)]
    assert not loss.restarts


def test_only_the_runs_own_bar_gives_steps_and_speed():
    text = bar(450, 900, rate="99.0it/s") + bar(900, 900, rate="99.0it/s")
    for done in (10, 20, 30):
        text += bar(done, 50, rate="4.00s/it") + f"\n{{'loss': {9 / done}}}\n"
        text += bar(3, 6, rate="50.0it/s") + bar(6, 6, rate="50.0it/s")
        text += f"\n{{'eval_loss': {8 / done}}}\n"
    found = read(text)
    assert found["loss"].steps == found["eval_loss"].steps == (10, 20, 30)
    assert points(found[SPEED]) == [(10, 0.25), (20, 0.25), (30, 0.25)]


def test_an_epochs_summary_is_counted_in_epochs():
    text = "".join(f"{bar(5, 5)}\nEpoch {n}: loss {1 / n}\n" for n in (1, 2, 4))
    loss = read(text)["loss"]
    assert (loss.unit, loss.steps) == ("epoch", (1, 2, 4))


def test_reports_without_a_counter_are_numbered_though_thinned():
    loss = read("batch: 32\n" + "".join(f"loss: {1 / n:.6f}\n" for n in range(1, 5001)))["loss"]
    assert (loss.unit, loss.steps[-1]) == ("report", 5000)
    assert len(loss.steps) < 400


def test_a_requeue_is_marked_as_a_restart():
    stop = "*** JOB 7 ON a CANCELLED AT 2031-01-01T10:00:00 DUE TO PREEMPTION ***\n"
    assert read(report("step STEP loss VALUE"), stop, "step 40 loss 0.5\n")["loss"].restarts == (3,)


def test_times_come_from_a_stamp_or_a_field():
    stamped = read(report("2031-03-04 10:00:STEP step STEP loss VALUE"))["loss"].times
    assert stamped[-1] - stamped[0] == 20
    rows = (json.dumps({"ts": 2e9 + n, "step": n, "loss": 1 / n}) + "\n" for n in (1, 2))
    assert read("".join(rows))["loss"].times == (2e9 + 1, 2e9 + 2)


def test_thousands_of_names_are_studied_only_in_part_and_leave_room_for_the_loss(monkeypatch):
    studied = []
    monkeypatch.setattr(columns, "layout_of", lambda line: studied.append(line) or layout_of(line))
    monkeypatch.setattr(columns, "FIRST_STUDIED_BYTES", 20_000)
    choices = random.Random(0).choices
    noise = "".join(f"{''.join(choices(string.ascii_lowercase, k=9))}=1.5\n" for _ in range(9000))
    parser = fed(noise, noise + report("step STEP loss VALUE"))
    assert [(each.name, each.latest) for each in parser.curves(0)] == [("loss", 0.75)]
    assert MOST_CURVES < len(studied) < 2500


@pytest.mark.parametrize("seed", range(20))
def test_any_mixture_of_fragments_gives_consistent_curves(seed):
    words = (
        "step |Epoch |loss=|1|0|25|/|.|e|-| |  |\n|\n|\r|nan|[|]|:|²|\0|K|1e308|Step a b\n|1 2 3\n"
    )
    bars = bar(0, 3), bar(3, 3), bar(1, 9, rate="0.00s/it")
    fragments = [*words.split("|"), *bars, "| a | 1 |\n", "\nstep 5 loss 0.5\n"]
    choices = random.Random(seed).choices
    found = read(*("".join(choices(fragments, k=600)) for _ in range(4)))
    assert found
    assert all(curve.is_consistent for curve in found.values())
