"""The labs' captured output. As a program, it answers like the Slurm command that it is given.

A field that was not captured comes out empty, as one does that a version of Slurm lacks.
"""

import re
import sys
from pathlib import Path

FIXTURES = Path(__file__).parent.parent / "fixtures"
SGE = FIXTURES / "sge-8.1.9"
VERSIONS = ("22.05", "24.11")

CAPTURED = {
    "squeue": "JobID JobArrayID ArrayJobID ArrayTaskID HetJobID HetJobOffset UserName Account "
    "Partition QOS State Reason NodeList BatchHost NumNodes NumCPUs tres-alloc tres-per-node "
    "tres-per-job tres-per-task SubmitTime StartTime EndTime TimeUsed TimeLimit PriorityLong "
    "Dependency SchedNodes Reservation Name WorkDir STDOUT STDERR Comment",
    "sinfo": "NodeList NodeHost Partition StateLong StateComplete Gres GresUsed CPUsState CPUsLoad "
    "Memory AllocMem FreeMem Features User TimeStamp Reason",
    "sacct": "JobIDRaw JobID User Group Account Partition QOS State ExitCode Submit Start End "
    "ElapsedRaw TimelimitRaw NNodes NodeList AllocTRES ReqTRES ConsumedEnergyRaw TotalCPU "
    "CPUTimeRAW MaxRSS TRESUsageInTot TRESUsageInAve AdminComment Comment JobName WorkDir",
}
FILES = {"squeue": "squeue-O.txt", "sinfo": "sinfo-N-O.txt", "sacct": "sacct-steps.txt"}
NOTHING_SET = {
    "config": "ClusterName = lab\nPrivateData = none\nSLURM_VERSION = {version}.1\n",
    "assoc_mgr": "",
    "node": "",
    "reservation": "No reservations in the system\n",
}


def text(version, name):
    return (FIXTURES / f"slurm-{version}" / name).read_text(encoding="utf-8")


def records(version, program):
    end = r"\n(?=\d+(?:\.\w+)?\x1f|\Z)" if program == "sacct" else "\x1e\n"
    found = re.split(end, text(version, FILES[program]))[:-1]
    return [dict(zip(CAPTURED[program].split(), each.split("\x1f"), strict=True)) for each in found]


def printed(listed, fields, separator="@sep"):
    return "".join(
        "".join(each.get(name, "") + separator for name in fields) + "\n" for each in listed
    )


def _is_selected(job, arguments):
    """`--me` has no jobs here."""
    selections = {a for a in arguments if a.startswith(("--me", "--user=", "--jobs="))}
    numbers = job["JobID"], re.split("[_+]", job["JobArrayID"])[0]
    return selections <= {f"--user={job['UserName']}", *(f"--jobs={number}" for number in numbers)}


def answer(version, program, arguments):
    if program == "scontrol" and (asked := NOTHING_SET.keys() & set(arguments)):
        return NOTHING_SET[asked.pop()].format(version=version)
    if program == "scontrol":
        kinds = {"job": "show-job-d-o", "partition": "show-partition", "listpids": "listpids"}
        return text(
            version, f"scontrol-{next(kinds[a] for a in (*arguments, 'job') if a in kinds)}.txt"
        )
    if arguments == ["-V"]:
        return f"slurm {version}.1\n"
    if arguments == ["-e"]:
        return text(version, "sacct-fields.txt")
    listed = records(version, program)
    if program == "squeue":
        listed = [each for each in listed if _is_selected(each, arguments)]
    if program == "sacct":
        separator = next(a for a in arguments if a.startswith("--delimiter=")).partition("=")[2]
        listed = [each for each in listed if "-X" not in arguments or "." not in each["JobIDRaw"]]
        return printed(listed, arguments[arguments.index("-o") + 1].split(","), separator)
    layout = [field.partition(":") for field in arguments[arguments.index("-O") + 1].split(",")]
    return printed(listed, [name for name, _, _ in layout], layout[0][2])


if __name__ == "__main__":
    sys.stdout.buffer.write(answer(sys.argv[1], sys.argv[2], sys.argv[3:]).encode())
