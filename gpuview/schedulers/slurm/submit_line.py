"""Parses and rebuilds a job's submit line, which accounting keeps without its quoting."""

import contextlib
import re
import shlex
from collections.abc import Callable
from typing import NamedTuple

from gpuview.model.job import Job, JobId, JobScript, Options
from gpuview.schedulers.slurm.options import options_of_job
from gpuview.schedulers.slurm.sbatch import (
    HARMLESS,
    PLANNED,
    as_word,
    is_option,
    options_in_word,
    options_in_words,
)

_WRAPPED = "# This script was created by sbatch --wrap.\n\n"
# After --wrap, these options are read as sbatch's, since the wrapped program would hardly use them.
_SURELY_SBATCH_OPTIONS = frozenset(
    {"array", "gres", "partition", "account", "qos", "job-name", "mem"}
) | {name for name in PLANNED if "-per-" in name}


class SubmitLine(NamedTuple):
    options: Options
    command: tuple[str, ...] = ()  # the script and its arguments


def parse_submit_line(line: str, script: str, is_script: Callable[[str], bool]) -> SubmitLine:
    """Parses an unquoted sbatch command line into its options and command. Raises ValueError.

    `script` is the job's script, if Slurm still has it. A word that is neither an option nor, by
    `is_script`, the script belongs to the value before it.
    """
    before, *after = re.split(r"(?:^| )--wrap[= ]", line.partition(" ")[2], maxsplit=1)
    found = _parsed(before, is_script)
    if not after:
        return found
    if found.command:  # then --wrap is an argument of the script
        return _parsed(line.partition(" ")[2], is_script)
    return SubmitLine((*found.options, *_wrap_and_later_options(after[0], script)))


def _parsed(text: str, is_script: Callable[[str], bool]) -> SubmitLine:
    options: list[tuple[str, str]] = []
    rest = iter(text.split())
    for word in rest:
        if is_option(word):
            options += options_in_word(word, rest)
        elif is_script(word) or not options or not options[-1][1]:
            return SubmitLine(tuple(options), (word, *rest))
        else:
            options[-1] = options[-1][0], f"{options[-1][1]} {word}"
    return SubmitLine(tuple(options))


def _wrap_and_later_options(text: str, script: str) -> Options:
    command = script.partition(_WRAPPED)[2].removesuffix("\n")
    if command and text.startswith(command):
        return ("wrap", command), *_parsed(text.removeprefix(command), lambda _: False).options
    words = text.split(" ")
    for at in (at for at, word in enumerate(words) if at and is_option(word)):
        with contextlib.suppress(ValueError):
            later, others = options_in_words(words[at:])
            names = dict(later).keys()
            if not others and names & _SURELY_SBATCH_OPTIONS and names <= {*PLANNED, *HARMLESS}:
                return ("wrap", " ".join(words[:at])), *later
    return (("wrap", text),)


def line_to_resubmit(job: Job, script: JobScript, tasks: str | None) -> str:
    """Returns an sbatch line that resubmits the job, for a person to check and run.

    Every value in it is quoted, so that the shell interprets none of them.
    """
    options = dict(script.line_options)
    command = script.command
    if not (command or "wrap" in options):
        known = {"job-name": job.name, "partition": job.partition or ""}
        options = {name: value for name, value in known.items() if value} | dict(
            options_of_job(job)
        )
        options |= dict(script.line_options)
        command = (job.command or "SCRIPT",)
    array = options.pop("array", "") or dict(script.options or ()).get("array", "")
    if tasks:
        throttle = JobId.parse(job.id).throttle or array.partition("%")[2]
        array = f"{tasks}%{throttle}" if throttle else tasks
    in_order = ({"array": array} if array else {}) | options
    words = (as_word(name, value) for name, value in in_order.items())
    line = " ".join(["sbatch", *words, *map(shlex.quote, command)])
    return f"cd {shlex.quote(job.workdir)} && {line}" if job.workdir else line
