"""A sacct with any number of runs, evenly spread. Each had one GPU, by default for half an hour."""

import calendar
import math
import sys
import time

RUN_S = 1800
RECORD = {
    "JobIDRaw": "{0}", "JobID": "{0}", "User": "user{1}", "Group": "lab", "Account": "acct{1}",
    "Partition": "gpu", "QOS": "normal", "State": "COMPLETED", "ExitCode": "0:0", "Submit": "{2}",
    "Start": "{3}", "End": "{4}", "ElapsedRaw": "{6}", "Eligible": "{2}", "Timelimit": "1-00:00:00",
    "NodeList": "n{5}", "AllocTRES": "billing=8,cpu=8,gres/gpu:a100=1,gres/gpu=1,mem=65536M,node=1",
    "ReqTRES": "billing=8,cpu=8,gres/gpu=1,mem=65536M,node=1", "ConsumedEnergyRaw": "0",
    "TotalCPU": "00:00:00", "JobName": "train lr=0.{0}", "WorkDir": "/scratch/user{1}/run{0}",
}  # fmt: skip


def install(commands, count, days, run_s=RUN_S):
    """Returns the start of the last run."""
    last_start = int(time.time()) - run_s
    site = f"{count} {last_start} {days * 86400 / count} {run_s}"
    runs = f'exec {sys.executable} -SI {__file__} {site} "$@"'
    commands.add("sacct", f'if [ "$1" = -e ]; then echo {" ".join(RECORD)}; else {runs}; fi')
    return last_start


def answer(count, last_start, every_s, run_s, arguments):
    def value(flag):
        return arguments[arguments.index(flag) + 1]

    since, until = (
        calendar.timegm(time.strptime(value(f), "%Y-%m-%dT%H:%M:%S")) for f in ("-S", "-E")
    )
    separator = next(a for a in arguments if a.startswith("--delimiter=")).partition("=")[2]
    line = "".join(RECORD.get(name, "") + separator for name in value("-o").split(",")) + "\n"
    newest = max(0, math.floor((last_start - until) / every_s))
    for age in range(newest, min(count, math.ceil((last_start + run_s - since) / every_s) + 1)):
        start = last_start - int(age * every_s)
        if start <= until and start + run_s >= since:
            yield line.format(
                9_000_000 - age, age % 300, start - 60, start, start + run_s, age % 500, run_s
            )


if __name__ == "__main__":
    count, last_start, every_s, run_s, *arguments = sys.argv[1:]
    sys.stdout.writelines(
        answer(int(count), int(last_start), float(every_s), int(run_s), arguments)
    )
