"""Scores `where` and the recorder on real PyTorch jobs: where_score.py PROGRAM PREFIX...

Run it as a lab user in an empty folder, with torch and gpuview on the PATH. It runs those cases of
PROGRAM, such as torch_ranks.py, whose names begin with a prefix. The docstring there has the marks.
"""

import json
import os
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

PROGRAM = Path(sys.argv[1]).resolve()
LINES = PROGRAM.read_text().splitlines()
WATCHED_S = 260


def output(*command):
    return subprocess.run(command, capture_output=True, text=True).stdout


def rows(*arguments):
    return json.loads(output("gpuview", *arguments, "--json"))["rows"]


def expected(case):
    for number, line in enumerate(LINES, 1):
        if mark := re.search(rf"[#;] {case} ([^;#]*)", line):
            wanted = dict(re.findall(r"(\w+)=(.*?)(?= \w+=|\s*$)", mark[1]))
            return wanted | {"place": f"{PROGRAM.name}:{number}"}
    return {}


def is_right(findings, wanted):
    return any(
        each["place"] == wanted["place"]
        and str(each["rank"]) == wanted.get("rank", str(each["rank"]))
        and wanted.get("advice", "") in each["advice"]
        for each in findings
    )


def submit(case, port):
    is_alone = case.startswith("slow") and "rank" not in expected(case)
    layout = ["-n1", "-c2"] if is_alone else ["-N2", "--ntasks-per-node=2"]
    recorder = "" if case.startswith("slow") else "gpuview record --stop-after-hung 4m"
    script = f"export MASTER_ADDR=localhost MASTER_PORT={port} OMP_NUM_THREADS=1\n{recorder}\n"
    script += f"srun {'-c2' * is_alone} python {PROGRAM} {case}"
    gpus = ["--gpus=1"] * ("on-cpu" in case)
    options = "--parsable", "-J", case, "-o", f"{case}.out", "-t15", "--mem=3G", *layout, *gpus
    return output("sbatch", *options, "--wrap", script).strip()


def wait_for_steps(case):
    """Returns the time of the last step before a pause, for a case that prints its steps."""
    log = Path(f"{case}.out")
    deadline = time.time() + 300
    while time.time() < deadline and not (log.exists() and "step" in log.read_text()):
        time.sleep(1)
    while time.time() < deadline and time.time() - log.stat().st_mtime < 20:
        time.sleep(1)
    return log.stat().st_mtime


def score_pause(case, job_id):
    """Follows `why` through a hang or a pause."""
    wanted, since = expected(case), wait_for_steps(case)
    first = {}
    live = [finding for row in rows("where", job_id) for finding in row["findings"]]
    while time.time() - since < WATCHED_S:
        findings = rows("why", job_id)[0]["findings"]
        for finding in findings:
            if not wanted or is_right([finding], wanted):
                first.setdefault(f"{finding['severity']} {finding['kind']}", round(time.time() - since))  # fmt: skip
        time.sleep(15)
    Path(f"{case}.page").write_text(output("gpuview", "why", job_id))
    if not wanted:
        is_running = output("squeue", "-hj", job_id, "-o%T").strip() == "RUNNING"
        return is_running and not any("hung" in kind for kind in first), first
    has_kind = any(wanted.get("kind", "hung") in kind for kind in first)
    return has_kind and is_right(live, wanted), first | {"where": is_right(live, wanted)}


def score_slowness(case, job_id):
    times = Path(f"{case}.times")
    while not times.exists():
        time.sleep(1)

    def spent():
        while not (text := times.read_text()):
            time.sleep(0.01)
        return json.loads(text)

    time.sleep(3)
    before = spent()
    found = rows("where", job_id, "--for", "20s")
    own = {name: seconds - before.get(name, 0) for name, seconds in spent().items()}
    first = next(row for row in found if row["role"] == "rank" and not row["rank"])
    errors = [abs(first["time_pct"][x] - 100 * s / sum(own.values())) for x, s in own.items()]
    Path(f"{case}.page").write_text(output("gpuview", "where", job_id, "--for", "3s"))
    findings = [finding for row in found for finding in row["findings"]]
    return is_right(findings, expected(case)), {"worst share, in points": round(max(errors))}


def score(numbered):
    at, case = numbered
    job_id = submit(case, 20000 + os.getpid() % 100 * 100 + at)
    try:
        passed, details = (score_slowness if case.startswith("slow") else score_pause)(case, job_id)
    finally:
        output("scancel", job_id)
    print("right" if passed else "WRONG", case, job_id, details, flush=True)


if __name__ == "__main__":
    named = re.findall(r"""["# ]((?:hang|ok|slow)-[a-z-]+)""", "\n".join(LINES))
    cases = [case for case in dict.fromkeys(named) if case.startswith(tuple(sys.argv[2:]))]
    at_once = 1 if any(case.startswith("slow") for case in cases) else 12
    list(ThreadPoolExecutor(at_once).map(score, enumerate(cases)))
