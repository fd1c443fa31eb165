"""Slurm's read-only commands, answered from a case: `fake_slurm.py CASE PROGRAM ARGUMENTS...`.

It plays squeue, sinfo, scontrol, sacct and sacctmgr. A case (JSON) may have:

  jobs, nodes, runs   Records for squeue, sinfo and sacct: field name (as in -O or --format, in any
                      case) -> the text that Slurm prints. What is left out comes from DEFAULTS.
                      A job's "Detail" lists its `scontrol -d` lines. "@-60" is a minute ago.
  unknown_fields      Fields that this version of Slurm does not have.
  max_query_days      slurmdbd's MaxQueryTimeRange.
  canned              {"qconf -sc": "text" or [lines]}: the first key whose words are all on the
                      command line answers instead. Other commands are played this way too.

Selections by job, user, state (squeue) and time (sacct) are honoured; other options are ignored.
"""

import getpass
import json
import os
import re
import sys
import time

NOW = int(os.environ.get("FAKE_SLURM_NOW") or time.time())
DEFAULTS = {  # "=name" stands for the value of that field
    "jobs": """JobID=1 JobArrayID==JobID Name=train UserName=ada Account=lab Partition=gpu QOS=normal
        State=RUNNING Reason=None NodeList= ReqNodes= BatchHost=n/a NumNodes=1 NumCPUs=1 NumTasks=1
        tres-alloc=cpu=1,mem=1G,node=1 tres-per-node=N/A tres-per-job=N/A tres-per-task=N/A
        tres-per-socket=N/A SubmitTime=@-700 StartTime=@-600 EndTime=@+3000 TimeUsed=10:00
        TimeLimit=1:00:00 PriorityLong=1 Dependency=(null) Reservation=(null) Feature=(null)
        SchedNodes=(null) OverSubscribe=OK WorkDir=/home/ada Command=(null) StdOut=/home/ada/job.out StdErr==StdOut Comment=(null)""",
    "nodes": """NodeList=n1 NodeHost==NodeList Partition=gpu StateLong=idle StateComplete==StateLong
        Gres=(null) GresUsed=gpu:0 CPUsState=0/64/0/64 Memory=256000 AllocMem=0 Features=(null)
        Threads=1 Reason=none""",
    "runs": """JobIDRaw=1 JobID==JobIDRaw JobName=train User=ada Group=ada Account=lab Partition=gpu
        QOS=normal State=COMPLETED ExitCode=0:0 Submit==Start Eligible==Submit Start=@-7200 End=@-3600 ElapsedRaw=3600
        Timelimit=02:00:00 NodeList=n1 AllocTRES=cpu=1,gres/gpu=1,mem=1024M,node=1
        ReqTRES==AllocTRES ConsumedEnergyRaw=0 TotalCPU=00:00:00 TRESUsageInTot= AdminComment=
        WorkDir=/home/ada StdOut= StdErr=""",
}
LETTERS = {  # of -o
    "jobs": """A=JobID i=JobArrayID j=Name u=UserName a=Account P=Partition q=QOS T=State r=Reason
        N=NodeList n=ReqNodes B=BatchHost D=NumNodes C=NumCPUs b=tres-per-node V=SubmitTime
        S=StartTime e=EndTime M=TimeUsed l=TimeLimit Q=PriorityLong E=Dependency v=Reservation
        f=Feature Z=WorkDir o=Command k=Comment""",
    "nodes": "N=NodeList n=NodeHost P=Partition T=StateLong G=Gres C=CPUsState m=Memory f=Features E=Reason",
}
SHOWN = {  # by scontrol, in its order
    "jobs": """JobId=JobID JobName=Name UserId=UserName Account=Account QOS=QOS JobState=State
        Reason=Reason RunTime=TimeUsed TimeLimit=TimeLimit StartTime=StartTime Partition=Partition
        NodeList=NodeList NumNodes=NumNodes TRES=tres-alloc Detail= MinCPUsNode=NumCPUs
        Command=Command WorkDir=WorkDir StdErr=StdErr StdOut=StdOut""",
    "nodes": """NodeName=NodeList Gres=Gres GresUsed=GresUsed RealMemory=Memory AllocMem=AllocMem
        State=StateComplete Partitions=Partition Reason=Reason""",
}

QUIET = {  # what scontrol shows on a site with no limits and nothing private
    "config": "ClusterName             = fake\nPrivateData             = none",
    "assoc_mgr": "Current Association Manager state\n\nAssociation Records\n",
    **dict.fromkeys(("res", "reservation", "reservations"), "No reservations in the system"),
}

_, case_path, program, *args = sys.argv
with open(case_path, encoding="utf-8") as file:
    case = json.load(file)
UNKNOWN = {name.lower() for name in case.get("unknown_fields", [])}


def pairs(text):
    return dict(word.split("=", 1) for word in text.split())


def flag(*names):
    """Also among letters that are run together, as in -nP."""
    letters = "".join(arg[1:] for arg in args if re.fullmatch("-[A-Za-z]{2,4}", arg))
    return any(name in args or (len(name) == 2 and name[1] in letters) for name in names)


def option(*names):
    for at, arg in enumerate(args):
        if arg in names:
            return args[at + 1]
        if arg.partition("=")[0] in names:
            return arg.partition("=")[2]
    return None


def records(kind):
    given = [{**pairs(DEFAULTS[kind]), **each} for each in case.get(kind, [])]
    return [{name.lower(): value for name, value in each.items()} for each in given]


def field(record, name):
    value = record[name.lower()]
    if value[:1] == "=" and value[1:].lower() in record:
        return field(record, value[1:])
    if not re.fullmatch(r"@[-+]\d+", value):
        return value
    layout = os.environ.get("SLURM_TIME_FORMAT", "")
    return time.strftime(
        layout if "%" in layout else "%Y-%m-%dT%H:%M:%S", time.localtime(NOW + int(value[1:]))
    )


def chosen(rows, wanted, *names):
    """The rows that have one of the wanted values. '7' also selects '7_2', '7+1' and '7.batch'."""

    def forms(row):
        return {
            form
            for name in names
            for form in (field(row, name), re.split("[_+.]", field(row, name))[0])
        }

    return [row for row in rows if wanted in (None, "all") or forms(row) & set(wanted.split(","))]


def has_field(kind, name):
    known = {each.lower() for each in pairs(DEFAULTS[kind])}.union(*records(kind))
    return name.lower() in known - UNKNOWN


def fit(text, width, right):
    return (text[:width].rjust if right else text[:width].ljust)(width) if width else text


def table(kind, rows):
    """squeue and sinfo. As they do, it complains of an unknown field, prints its suffix and goes on."""
    if layout := option("-O", "--Format"):
        specs = (
            re.fullmatch(r"([^:]*)(:?)(\.?)(\d*)(.*)", part, re.S).groups()
            for part in layout.split(",")
        )
        lead, columns = (
            "",
            [
                (name, dot, int(width or 0) if colon else 20, end)
                for name, colon, dot, width, end in specs
            ],
        )
    else:
        layout, names = option("-o", "--format") or "%N", pairs(LETTERS[kind])
        specs = re.findall(r"%(\.?)(\d*)(\w)([^%]*)", layout)
        lead, columns = (
            layout.partition("%")[0],
            [(names.get(c, c), dot, int(width or 0), end) for dot, width, c, end in specs],
        )
    bad = [name for name, *_ in columns if not has_field(kind, name)]
    for name in bad:
        print(f"{program}: error: Invalid job format specification: {name}", file=sys.stderr)
    header = (
        [] if flag("-h", "--noheader") else [{name.lower(): name.upper() for name, *_ in columns}]
    )
    for row in header + rows:
        print(
            lead
            + "".join(
                fit("" if name in bad else field(row, name), width, dot) + end
                for name, dot, width, end in columns
            )
        )


def squeue():
    rows = chosen(records("jobs"), option("-j", "--jobs"), "JobID", "JobArrayID")
    rows = chosen(rows, getpass.getuser() if flag("--me") else option("-u", "--user"), "UserName")
    table(
        "jobs",
        chosen(rows, option("-t", "--states") or "PENDING,RUNNING,SUSPENDED,COMPLETING", "State"),
    )


def sinfo():
    table("nodes", records("nodes"))


def scontrol():
    if words := [arg for arg in args if not arg.startswith("-")]:
        show(*words)
        return
    # With no command it reads them, and outlives a failed one.
    for line in filter(str.strip, sys.stdin):
        print(f"scontrol: {line.strip()}")
        try:
            show(*line.split())
        except SystemExit as error:
            print(error, file=sys.stderr)


def show(verb, what="", which="", *_):
    gap = " " if flag("-o", "--oneliner") else "\n   "
    if verb == "show" and what.startswith("partition"):
        for name in dict.fromkeys(
            field(node, "Partition").rstrip("*") for node in records("nodes")
        ):
            print(
                gap.join(
                    [f"PartitionName={name}", "AllowGroups=ALL", "MaxTime=UNLIMITED", "State=UP"]
                )
            )
    elif verb == "show" and what in QUIET:
        print(QUIET[what])
    elif verb == "show" and what.rstrip("s") in ("job", "node"):
        kind = what.rstrip("s") + "s"
        rows = chosen(records(kind), which or None, "JobID" if kind == "jobs" else "NodeList")
        if which and not rows:
            sys.exit("slurm_load_jobs error: Invalid job id specified")
        for row in rows:
            detail = gap.join(
                f"  {line}" for line in row.get("detail", []) if flag("-d", "--details")
            )
            parts = [
                f"{label}={field(row, name)}" if name else detail
                for label, name in pairs(SHOWN[kind]).items()
            ]
            print(f"{parts[0]} {gap.join(filter(None, parts[1:]))} ")
    else:
        sys.exit(f"scontrol: error: the case has no answer to '{verb} {what}'")


def sacct():
    if flag("-e", "--helpformat"):
        print(*(name for name in pairs(DEFAULTS["runs"]) if has_field("runs", name)))
        return
    columns = [
        part.partition("%")[::2] for part in (option("-o", "--format") or "JobID,State").split(",")
    ]
    if bad := [name for name, _ in columns if not has_field("runs", name)]:
        sys.exit(f'sacct: error: Invalid field requested: "{bad[0]}"')

    def moment(text, otherwise):
        if text and re.fullmatch(r"@[-+]\d+|\d+", text):
            return NOW + int(text[1:]) if text[0] == "@" else int(text)
        return (
            time.mktime(time.strptime(text, "%Y-%m-%dT%H:%M:%S"))
            if text and "T" in text
            else otherwise
        )

    jobs = option("-j", "--jobs")
    since = moment(option("-S", "--starttime"), 0 if jobs else NOW - NOW % 86400)
    until = moment(option("-E", "--endtime"), NOW)
    if not jobs and until - since > case.get("max_query_days", 1e9) * 86400:
        print("sacct: error: Too wide of a date range in query", file=sys.stderr)
        sys.exit(95)
    rows = chosen(
        chosen(records("runs"), jobs, "JobIDRaw", "JobID"), option("-u", "--user"), "User"
    )
    rows = [
        row for row in rows if moment(row["end"], NOW) >= since and moment(row["start"], 0) <= until
    ]
    rows = [row for row in rows if "." not in row["jobidraw"] or not flag("-X", "--allocations")]
    delimiter = option("--delimiter") or "|"
    for row in (
        [] if flag("-n", "--noheader") else [{name.lower(): name for name, _ in columns}]
    ) + rows:
        cells = [(field(row, name), int(width or 10)) for name, width in columns]
        if flag("-p", "--parsable", "-P", "--parsable2"):
            print(delimiter.join(text for text, _ in cells) + delimiter * flag("-p", "--parsable"))
        else:
            print(
                *(
                    fit(text if len(text) <= abs(w) else text[: abs(w) - 1] + "+", abs(w), w > 0)
                    for text, w in cells
                ),
                "",
            )


def sacctmgr():
    if "config" in args:
        print(
            "PrivateData            = none\n\nSlurmDBD configuration:\nPrivateData            = none"
        )
    if "tres" in args:
        tracked = any("gres/gpu" in field(run, "AllocTRES") for run in records("runs"))
        print("cpu|", "mem|", "node|", *["gres|gpu"] * tracked, sep="\n")


sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
for words, answer in case.get("canned", {}).items():
    if set(words.split()) <= {program, *args}:
        print(answer if isinstance(answer, str) else "\n".join(answer))
        break
else:
    if program not in ("squeue", "sinfo", "scontrol", "sacct", "sacctmgr"):
        sys.exit(f"{program}: the case has no answer to {args}")
    globals()[program]()
