"""The command line."""

from argparse import SUPPRESS, ArgumentParser, RawDescriptionHelpFormatter
from collections.abc import Collection

from gpuview.model.readings import WINDOWS
from gpuview.model.settings import TABS

EXAMPLES = """\
examples:
  gpuview                         open the app
  gpuview --demo                  look around on a simulated cluster
  gpuview free                    where is a free GPU?
  gpuview jobs --me               my jobs, and why they wait
  gpuview gpus --json             this node's GPUs, for a script
  gpuview history -a --by user    GPU-hours of the last 7 days
"""

COMMANDS = {
    "gpus": "this node's GPUs and their processes",
    "procs": "the processes on this node's GPUs",
    "jobs": "the scheduler's jobs",
    "free": "free GPUs, by type",
    "timeline": "who held each GPU, and how busy it was",
    "hosts": "Grid Engine's hosts",
    "history": "past and present runs of jobs",
    "doctor": "what each source answers",
    "config": "the settings in force",
}


def build_parser(words: Collection[str]) -> ArgumentParser:
    """Only the reports that are among the words get their options, which takes time.

    Options that were not given are left out, so that they work on both sides of the command.
    """
    parser = ArgumentParser(
        prog="gpuview",
        description="Who holds each GPU of a shared cluster, and what that GPU is really doing.",
        epilog=EXAMPLES,
        formatter_class=RawDescriptionHelpFormatter,
        argument_default=SUPPRESS,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="store_true", help="print the version and exit")
    _add_common(parser)
    app = parser.add_argument_group("the app")
    app.add_argument("--tab", choices=TABS, help="the tab to open on")
    app.add_argument(
        "-r", dest="refresh_s", type=float, metavar="SECONDS", help="how often to read this node"
    )
    _add_output(parser)

    commands = parser.add_subparsers(dest="command", title="reports", metavar="[REPORT]")
    for name, meaning in COMMANDS.items():
        report = commands.add_parser(
            name,
            help=meaning,
            description=f"Print {meaning}.",
            argument_default=SUPPRESS,
            allow_abbrev=False,
            add_help=name in words,
        )
        if name in words:
            _add_common(report)
            if name != "config":
                _add_output(report)
                _add_own(report, name)
    completion = commands.add_parser("completion", help="a script that completes these options")
    completion.add_argument("shell", choices=("bash", "zsh"))
    probe = commands.add_parser("probe")  # what gpuview runs on other nodes; not for people
    probe.add_argument("--only-on")
    return parser


def _add_own(parser: ArgumentParser, report: str) -> None:
    add = parser.add_argument
    if report == "gpus":
        add("--cluster", action="store_true", help="the GPUs of every node")
    if report == "procs":
        add("--all", action="store_true", help="every process of this host")
    if report == "jobs":
        add("--here", action="store_true", help="only those on this node")
    if report in ("jobs", "history"):
        add("--sge", action="store_true", help="Grid Engine's, even with Slurm at hand")
    if report in ("jobs", "hosts"):
        add("-q", dest="queue", action="append", help="only this queue")
        add("-e", dest="host", action="extend", nargs="+", help="only these hosts")
    if report == "timeline":
        add("-t", dest="window", choices=WINDOWS, help="how far back (default: 1h)")
    if report == "history":
        _add_history(parser)


def _add_common(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("what to show").add_argument
    add("-u", "--user", action="append", help="only this user's; a comma separates several")
    add("--me", action="store_true", help="only mine")
    add("-j", "--job", action="append", help="only this job, with its array's tasks")
    add("--filter", action="append", metavar="EXPR", help="such as 'type:a100 util<10'")
    add = parser.add_argument_group("where from").add_argument
    add("--demo", action="store_true", help="a simulated cluster")
    add("--prometheus", metavar="URL", help="readings of all nodes, from a Prometheus")
    add("--gpudash", metavar="DIR", help="... or from gpudash's column files")
    add("--ssh", metavar="HOSTS", help="... or from these hosts, such as gpu[01-08]")
    add("--config", metavar="FILE", help="settings to read after the site's and the user's")
    add("--debug", metavar="FILE", help="note each command, its time and its exit status")
    add("--read-only", action="store_true", help="no signals and no job control")


def _add_output(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("a report's output").add_argument
    add("--json", action="store_true", help="as JSON")
    add("--csv", action="store_true", help="as CSV")
    add("-P", "--parsable", action="store_true", help="with | between the fields")
    add("--columns", dest="shown", metavar="FIELDS", help="only these, with commas between")
    add("-n", "--no-header", action="store_true", help="no header or legend")
    add("--sort", metavar="FIELD", help="numbers fall and text rises; FIELD- turns that round")
    add("--by", metavar="FIELD", help="totals for each user, account, ...")


def _add_history(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("-S", "--start", metavar="DATE", help="2026-03-01, yesterday, 30d, ... (default: 7d)")
    add("-E", "--end", metavar="DATE", help="(default: now)")
    add("-a", "--all-users", action="store_true", help="everybody's, not only mine")
    add("-A", "--account", "--accounts", action="append", help="only these; six* picks by prefix")
    for name in ("partition", "qos", "group", "name", "state"):
        add(f"--{name}", action="append", help="only these, with commas between")
    add("-N", "--nodelist", dest="node", action="append", help="only runs on these nodes")
