"""My runs on a real Slurm: a sweep from the first screen, and a job that is run again."""

import pytest

from tests.lab.support import app, rows, run, squeue
from tests.support.commands import by, eventually

pytestmark = pytest.mark.lab

# Gradient descent on a parabola, which diverges at a rate over 1.
TRAIN = """#!/bin/sh
awk -v lr="$2" 'BEGIN { w = 1; for (s = 1; s <= 60; s++) {
    w -= 2 * lr * w; printf "step %d/100 loss %.4f\\n", s, 0.1 + w * w } }'
sleep 600
"""


def submit(folder, name, text, *words):
    (folder / f"{name}.sh").write_text(text)
    folder.chmod(0o777)
    command = f"cd {folder} && sbatch --parsable -p cpu -J {name} {' '.join(words)}"
    return run("carol", "sh", "-c", command).stdout.strip()


def test_the_best_and_the_diverged_run_of_a_sweep_show_at_the_start(public):
    rates = "0.001", "0.02", "1.1"
    ids = [submit(public, "rates", TRAIN, "--mem=20M rates.sh --lr", rate) for rate in rates]
    try:

        def judged():
            found = by("id", rows("mine", user="carol"))
            return all(found[each]["differs"] and found[each]["progress_pct"] for each in ids)

        eventually(judged, timeout=90)
        with app("--tab", "mine", "--filter", "name:rates", user="carol") as terminal:
            terminal.sees("best", "diverged", "lr=1.1")
            lines = terminal.text.splitlines()
            assert any("lr=0.02" in line and "best" in line for line in lines)
            terminal.send("\r")
            terminal.sees("3 runs of rates", "by step")
        compared = by("field", rows("compare", *ids[:2], user="carol"))
        assert compared["lr"]["values"] == ["0.001", "0.02"]
        assert "lr" not in by("field", rows("compare", *ids[:2], user="bob"))
    finally:
        run("root", "scancel", *ids)
        eventually(lambda: not run("root", "squeue", "-h", "-n", "rates").stdout, timeout=60)


@pytest.mark.host
def test_a_job_that_was_killed_for_memory_is_run_again_and_completes(public):
    text = "#!/bin/sh\n#SBATCH --mem=100M\nhead -c 120M /dev/zero | tail > /dev/null\n"
    first = submit(public, "hungry", text, "hungry.sh")
    eventually(lambda: squeue(first) == "OUT_OF_MEMORY", timeout=60)
    with app("--tab", "mine", "--filter", "name:hungry", user="carol") as terminal:
        terminal.sees("R again")
        terminal.send("R")
        terminal.sees("--mem=", "y submits it")
        terminal.send("y")
        terminal.sees("hungry was submitted again")
    states = "squeue", "-h", "-t", "all", "-n", "hungry", "-o", "%T %Z"
    eventually(lambda: f"COMPLETED {public}" in run("root", *states).stdout, timeout=60)
