"""Parses and rebuilds a job's submit line, which accounting keeps without its quoting."""

import contextlib
import os
import re
import shlex
from collections.abc import Callable, Sequence
from functools import lru_cache
from operator import and_
from typing import NamedTuple

from gpuview.model.job import Job, JobId, JobScript, Options
from gpuview.schedulers.slurm.options import MEMORY_FORMS, options_of_job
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


# These were about the first submission, and the new one runs from the job's own folder.
_SPENT = frozenset({"dependency", "begin", "hold", "deadline", "wait", "chdir", "quiet"})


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


def looks_like_a_script(word: str) -> bool:
    return word.endswith((".sh", ".sbatch", ".slurm", ".bash", ".job", ".py"))


@lru_cache(maxsize=256)
def arguments_in(line: str) -> tuple[str, ...]:
    """Returns the words after the script, or those of a wrapped command, for showing only."""
    with contextlib.suppress(ValueError):
        if os.path.basename(line.partition(" ")[0]) == "sbatch":
            options, command = parse_submit_line(line, "", looks_like_a_script)
            return command[1:] if command else tuple(dict(options).get("wrap", "").split()[1:])
    return ()


def words_to_resubmit(
    job: Job, script: JobScript, tasks: str | None, changes: Options = ()
) -> tuple[list[str], tuple[str, ...]]:
    """Returns the options, quoted for a shell, and the command that submit the job again."""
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
    if not dict(changes).keys().isdisjoint(MEMORY_FORMS):
        options = {name: value for name, value in options.items() if name not in MEMORY_FORMS}
    in_order = ({"array": array} if array else {}) | options | dict(changes)
    return [as_word(name, value) for name, value in in_order.items() if name not in _SPENT], command


def line_to_resubmit(job: Job, script: JobScript, tasks: str | None) -> str:
    """Returns an sbatch line that resubmits the job, for a person to check and run."""
    options, command = words_to_resubmit(job, script, tasks)
    line = " ".join(["sbatch", *options, *map(shlex.quote, command)])
    return f"cd {shlex.quote(job.workdir)} && {line}" if job.workdir else line


def doubt_about(job: Job, script: JobScript) -> str | None:
    """Returns why the rebuilt line may not be the one that was typed, or None if it surely is."""
    options = dict(script.line_options)
    text = "\n".join(script.lines or script.file_lines)
    if not job.workdir or not (script.command or "wrap" in options):
        return "its submit line is not known"
    if "submitit" in text:
        return "submitit has tied its input to the old job's id"
    if script.command and not script.file_lines:
        return "its script cannot be read in its folder"
    if "wrap" in options and not text.endswith(options["wrap"]):
        return "Slurm has not kept the command that it wrapped"
    has_blanks = any(" " in value for name, value in options.items() if name != "wrap")
    is_altered = not (script.submit_line or "").isascii() or "  " in (script.submit_line or "")
    if has_blanks or (is_altered and script.command) or _may_be_split(script.command[1:], text):
        return "Slurm does not keep how its words were quoted"
    return None


def _may_be_split(arguments: Sequence[str], script: str) -> bool:
    """Returns whether some of the script's arguments may have been one, in quotes."""
    if not re.search(r"\$\{?[@*]|\bshift\b|getopts", script):
        used = map(int, re.findall(r"\$\{?([1-9])", script))
        return len(arguments) > max([1, *used])
    is_text = [not re.match(r"-|[^=]+=|[\d.]+(e-?\d+)?$", word) for word in arguments]
    follows_a_value = (not x.startswith("-") or "=" in x for x in arguments)
    return any(map(and_, is_text[1:], follows_a_value)) and len(arguments) > 1
