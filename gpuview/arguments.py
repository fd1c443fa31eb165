"""The command line."""

import re
from argparse import REMAINDER, SUPPRESS, ArgumentParser, RawDescriptionHelpFormatter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NoReturn

from gpuview.model.job import is_job_id
from gpuview.model.settings import TABS
from gpuview.reports.commands import REPORTS, Command, complete_job_ids

EXAMPLES = """\
examples:
  gpuview                         open the app
  gpuview --demo                  try it on a simulated cluster
  gpuview free                    where is a free GPU?
  gpuview mine                    how are my runs doing?
  gpuview why                     which of my jobs need a look?
  gpuview where 4821              on which line is job 4821 stuck?
  gpuview 4821                    open the page of job 4821
  gpuview jobs --me               my jobs, and why they wait
  gpuview gpus --json             this node's GPUs, for a script
  gpuview history -a --by user    GPU-hours of the last 7 days
"""

_AFTER = "after_report_"


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """Exits with the nearest right word, if the mistake is a word that resembles one."""
        if wrong := re.search(r"invalid choice: '(.*)' \(choose from (.*)\)", message):
            from difflib import get_close_matches

            choices = re.findall(r"[a-z]+", wrong[2])
            for nearest in get_close_matches(wrong[1], choices, n=1, cutoff=0.7):
                self.exit(2, f"gpuview: there is no '{wrong[1]}'. Did you mean '{nearest}'?\n")
        super().error(message)


def build_parser(words: Sequence[str]) -> ArgumentParser:
    """Returns the parser, which takes a job id among the words as a command.

    Options that were not given are left out, so that they work on both sides of the command.
    """
    parser = _Parser(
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
    app.add_argument("--tab", type=str.lower, choices=TABS, help="the tab to open on")
    app.add_argument(
        "-r", dest="refresh_s", type=float, metavar="SECONDS", help="how often to read this node"
    )
    _add_output(parser)

    commands = parser.add_subparsers(dest="command", title="reports", metavar="[REPORT | ID]")
    add_command = partial(commands.add_parser, argument_default=SUPPRESS, allow_abbrev=False)
    common = _Parser(add_help=False, argument_default=SUPPRESS)
    _add_common(common, _AFTER)
    output = _Parser(add_help=False, argument_default=SUPPRESS)
    _add_output(output)
    for name, command in COMMANDS.items():
        options = add_command(
            name,
            help=command.help,
            description=f"Print {command.help}.",
            parents=[common, output] if name in REPORTS else [common],
        )
        if command.add_options:
            command.add_options(options)
    # A job's id stands where a report's name would. Only argparse knows where that is.
    for job_id in dict.fromkeys(filter(is_job_id, words)):
        add_command(job_id, parents=[commands.choices["why"]], add_help=False)
    completion = add_command("completion", help="a script that completes these options")
    completion.add_argument("shell", choices=("bash", "zsh", "tcsh"))
    meaning = "keep this job's readings; put 'gpuview record' in its script"
    record = add_command("record", help=meaning, description=f"{meaning.capitalize()}.")
    _add_record_options(record.add_argument)
    # These are not for people, so a shell is not to offer them.
    if "job-ids" in words:  # the completion script runs it
        add_command("job-ids")
    if "probe" in words:  # gpuview runs it on other nodes
        add_command("probe").add_argument("--only-on")
    if "look" in words:  # likewise
        add_command("look").add_argument("seconds", type=int)
    return parser


def parse(parser: ArgumentParser, words: Sequence[str]) -> dict[str, Any]:
    """Returns the given options by name, combining the filters on both sides of a report's name.

    By itself, argparse lets a report's options replace the options before its name.
    """
    options = vars(parser.parse_args(words))
    for name in [name for name in options if name.startswith(_AFTER)]:
        usual = name.removeprefix(_AFTER)
        options[usual] = options.get(usual, []) + options.pop(name)
    return options


def _add_log_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    complete_job_ids(add("id", metavar="ID", help="a job, or an array for each task's last lines"))
    add("-f", "--follow", action="store_true", help="go on until the job ends")
    add("--err", action="store_true", help="its stderr, not its stdout")
    _add_color(add)


def _add_record_options(add: Callable[..., object]) -> None:
    add("--config", metavar="FILE", help="further settings")
    add("--stop-after-hung", metavar="TIME", help="cancel the job once it has hung so long: 15m")
    add("--requeue", action="store_true", help="... or requeue it, at most three times")
    meaning = "run this, and let its Python programs write their stacks where ptrace is restricted"
    add("program", nargs=REMAINDER, metavar="-- COMMAND", help=meaning)


def _add_common(parser: ArgumentParser, prefix: str = "") -> None:
    add = parser.add_argument_group("what to show").add_argument

    def add_list(*flags: str, metavar: str, help: str) -> None:
        add(*flags, dest=prefix + flags[-1][2:], action="append", metavar=metavar, help=help)

    add_list("-u", "--user", metavar="USER", help="only this user's; a comma separates several")
    add("--me", action="store_true", help="only mine")
    add_list("-j", "--job", metavar="JOB", help="only this job, with its array's tasks")
    add_list("--filter", metavar="EXPR", help="such as 'type:a100 util<10'")
    add = parser.add_argument_group("where from").add_argument
    add("--demo", action="store_true", help="a simulated cluster")
    add("-M", "--clusters", metavar="NAMES", help="these Slurm clusters, or all")
    add("--prometheus", metavar="URL", help="readings of all nodes, from a Prometheus")
    add("--gpudash", metavar="DIR", help="... or from gpudash's column files")
    add("--ssh", metavar="HOSTS", help="... or from these hosts, such as gpu[01-08]")
    add("--config", metavar="FILE", help="settings to read after the site's and the user's")
    add("--debug", metavar="FILE", help="log each command, its duration and its exit code")
    add("--read-logs", action="store_true", help="judge others' jobs by their logs too")
    add("--read-only", action="store_true", help="no signals and no job control")


def _add_color(add: Callable[..., object]) -> None:
    add("--color", choices=("auto", "always", "never"), help="auto: only on a terminal")


def _add_output(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("a report's output").add_argument
    add("--json", action="store_true", help="as JSON")
    add("--csv", action="store_true", help="as CSV")
    add("-P", "--parsable", action="store_true", help="with fields separated by |")
    add("--columns", dest="shown", metavar="FIELDS", help="only these, separated by commas")
    _add_color(add)
    add("-n", "--no-header", action="store_true", help="no header or legend")
    add(
        "--sort",
        metavar="FIELD",
        help="numbers sort descending, text ascending; a trailing - reverses it",
    )
    add("--by", metavar="FIELD", help="totals for each user, account, ...; or for two fields")
    add("--check", action="store_true", help="exit with 3 if there are rows, 1 if it cannot tell")


COMMANDS = REPORTS | {
    "log": Command("a job's log", _add_log_options),
    "config": Command("the settings in force"),
}
