import pytest

from gpuview.analysis.verdicts.logs import with_progress
from tests.support.logs import scan, steps


def bar(title, done, total, left="01:40"):
    return f"\r{title}{100 * done // total:3}%|███  | {done}/{total} [00:30<{left},  2.1it/s]"


def bars(title, upto, total):
    return "".join(bar(title, done, total) for done in range(0, upto + 1, 5))


@pytest.mark.parametrize(
    ("text", "done", "of", "left_s"),
    [
        (steps(1, 251), 0.25, "job", None),
        (bars("", 30, 120), 0.25, "bar", 100),
        (bars("", 600, 1000) + "\n" + bars("", 40, 200), 0.6, "bar", 100),
        (bars("Epoch 3: ", 30, 120), 0.25, "epoch", 100),
        (bars("Epoch 1/4: ", 120, 120) + "\n" + bars("Epoch 2/4: ", 60, 120), 0.375, "job", None),
        (bars("", 120, 120) + "\n" + bars("", 30, 120), 0.25, "bar", 100),
        (bars("Steps: ", 30, 120) + "\n" + bars("Validation DataLoader 0: ", 10, 20), 0.25, "job", 100),
        ("".join(f"epoch {n // 100} step {n}/1000\n" for n in range(0, 501, 10)), 0.5, "job", None),
        ("Epoch 2/10\n" + "".join(f"{n}/50 [====>...] - ETA: 9s - loss: 0.3\n" for n in range(1, 26)), 0.15, "job", None),
        ("".join(f"2026-03-01 10:{n:02}:00 iter {n}/100\n" for n in range(1, 21)), 0.2, "job", 4800),
    ],
    ids=["steps", "tqdm", "an inner bar", "Lightning", "epochs of", "bars in turn", "a side task", "steps span epochs", "Keras", "time stamps"],
)  # fmt: skip
def test_how_far_it_has_come(text, done, of, left_s):
    progress = scan(text).progress
    assert (progress.done, progress.of, progress.left_s) == (
        pytest.approx(done),
        of,
        left_s and pytest.approx(left_s),
    )


@pytest.mark.parametrize(
    "text",
    [
        bars("Loading checkpoint shards: ", 10, 20),
        "saved on 3/12\n",
        "[Step 1/3] Building the index...\n[Step 2/3] Checking...\n[Step 3/3] Training...\n",
        "step 9/0\n",
        "step 12/10\n",
        "",
    ],
)
def test_what_is_no_progress(text):
    assert scan(text).progress is None


TRAINER = "\n{'loss': 0.9, 'grad_norm': 1.2, 'learning_rate': 5e-05, 'epoch': 0.12}\n"
COUNTERS = {
    "a bar that trains": ([bars("train: ", 30, 120)], False),
    "a bar after a shorter one": ([bars("", 20, 20) + "\n" + bars("", 30, 120)], False),
    "a bar that has ended": ([bars("", 120, 120) + "\nBuilding the model\n"], False),
    "batches": (["".join(f"batch {n}/120 loss 0.3\n" for n in range(30))], False),
    "steps of the first epoch": (["Epoch 1\n" + steps(1, 30)], False),
    "steps of several epochs": (["Epoch 1\n" + steps(1, 30) + "Epoch 2\n" + steps(30, 60)], True),
    "a bar of epochs": ([bar("Epoch: ", 0, 120)], True),
    "a bar of steps": ([bars("Steps: ", 30, 120)], True),
    "a bar beside its steps": ([steps(1, 30, of=120) + bar("", 30, 120)], True),
    "Trainer": ([bars("", 30, 120) + TRAINER], True),
    "Trainer in two streams": ([TRAINER, bars("", 30, 120)], True),
    "Trainer evaluates": ([bars("", 30, 120) + TRAINER + bars("", 30, 900)], False),
}


@pytest.mark.parametrize(("texts", "is_the_job"), COUNTERS.values(), ids=COUNTERS)
def test_a_counter_is_the_jobs_only_where_the_log_shows_that(texts, is_the_job):
    _, progress = with_progress(list(map(scan, texts)))
    assert (progress.of == "job") == is_the_job


def test_a_resumed_run_counts_from_where_it_began():
    assert scan(steps(600, 701)).progress.done_at_first == 0.6


def test_only_the_last_unbroken_nans_count():
    text = "step 1 loss nan\nstep 2 loss 0.5\nstep 3 loss: nan\n{'loss': nan, 'step': 4}\nval_loss 0.2\n"
    assert scan(text).nan_lines == ("step 3 loss: nan", "{'loss': nan, 'step': 4}")


def test_gromacs_and_relion():
    ticks = "".join(f"\rstep {n}, will finish Fri Mar 13 22:10:05 2026" for n in (100, 200_000))
    assert scan(f"500000 steps,   1000.0 ps.\n{ticks}").progress.done == 0.4
    rounds = "".join(f" Expectation iteration {n} of 25\n Maximization ...\n" for n in range(1, 7))
    assert scan(rounds).progress[1:3] == (0.2, "job")


def test_an_infinite_loss_counts_and_a_closing_summary_does_not_hide_it():
    summary = "{'train_runtime': '403.2', 'train_loss': '4.3e+08'}\nbest loss: inf\n"
    assert len(scan(f"1/9 train_loss=inf.0\n2/9 train_loss=inf.0\n{summary}").nan_lines) == 2
