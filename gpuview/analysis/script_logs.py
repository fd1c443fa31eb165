"""Reads from a batch script and its submit line which files the job may write its logs to.

A path that rests on an unknown variable is left out, since a guess might find another job's log.
"""

import glob
import os
import re
from collections.abc import Iterator, Mapping

from gpuview.model.job import Job, JobId, JobScript
from gpuview.model.log import is_named_like_a_log
from gpuview.model.text import original
from gpuview.schedulers.dialects import DIALECTS

LONGEST_PATH = 4096

_ANY = "\0"  # stands for whatever differs between the ranks
_WORD = r"""((?:"[^"]*"|'[^']*'|[^\s;|&<>()"'])+)"""
_ASSIGNMENT = re.compile(rf"\s*(?:export\s+)?(\w+)={_WORD}\s*(?:#.*)?$")
_CD = re.compile(rf"\s*cd\s+{_WORD}")
_REDIRECTION = re.compile(rf"(?:(2>|&>|>&)|>|\btee(?: +-a)? )>? *{_WORD}( +2>&1)?")
_SRUN_OUTPUT = re.compile(rf" (?:-[oe] *|--(?:output|error)[= ]){_WORD}")
_LOG_FOLDER = re.compile(rf"--log[-_]dir[= ]{_WORD}")
_VARIABLE = re.compile(r"\$(?:\{(\w+)\}|(\d|\w+))")
_FOR_EACH_RANK = re.compile(r"%\d?[tnNs]")
_RANK_VARIABLES = "SLURM_PROCID", "SLURM_NODEID", "SLURM_LOCALID", "SLURMD_NODENAME"


def logs_named_in(script: JobScript, job: Job) -> list[str]:
    """Returns glob patterns for redirections, srun's and torchrun's files, and submitit's."""
    paths = (*_of_submit_line(script, job), *_of_script(script, job))
    return [glob.escape(original(path)).replace(_ANY, "*") for path in paths if path[0] in "/~"]


def _of_submit_line(script: JobScript, job: Job) -> Iterator[str]:
    for name, pattern in script.options or script.line_options:
        if name in ("output", "error"):
            yield DIALECTS[job.scheduler].log_file(job, pattern, "stdout").path
    if script.command and "submission_file_" in script.command[0]:
        folder = os.path.dirname(script.command[0])
        yield from (f"{folder}/{name}{job.id}_0_log.out" for name in ("", f"{job.id}/"))


def _of_script(script: JobScript, job: Job) -> Iterator[str]:
    variables = _variables(script, job)
    for line in "\n".join(script.lines or script.file_lines).replace("\\\n", " ").splitlines():
        line = line[:LONGEST_PATH]
        if assignment := _ASSIGNMENT.match(line):
            variables[assignment[1]] = _expanded(assignment[2], variables)
        elif cd := _CD.match(line):
            variables["PWD"] = _path(cd[1], variables)
        elif not line.lstrip().startswith(("#", "echo ", "cat ", "printf ")):
            yield from filter(None, (_path(word, variables) for word in _logs_of(line, job)))


def _logs_of(line: str, job: Job) -> Iterator[str]:
    for is_stderr, word, with_stderr in _REDIRECTION.findall(line):
        if (is_stderr or with_stderr or is_named_like_a_log(word.strip("\"'"))) and word != "1":
            yield word
    for word in _SRUN_OUTPUT.findall(line) if "srun " in line else ():
        if "%" in word or is_named_like_a_log(word):  # or else the option is the program's own
            pattern = _FOR_EACH_RANK.sub(_ANY, word).replace("%J", f"%j.{_ANY}")
            log = DIALECTS[job.scheduler].log_file(job._replace(workdir=""), pattern, "stdout")
            yield original(log.path)
    for word in _LOG_FOLDER.findall(line) if "torch" in line else ():
        yield f"{word}/{_ANY}/attempt_{_ANY}/{_ANY}/std{_ANY}.log"


def _variables(script: JobScript, job: Job) -> dict[str, str | None]:
    tasks = JobId.parse(job.id).tasks
    return {
        **{str(at): word for at, word in enumerate(script.command)},
        **dict.fromkeys(_RANK_VARIABLES, _ANY),
        **dict.fromkeys(("SLURM_JOB_ID", "SLURM_JOBID"), job.raw_id),
        **dict.fromkeys(("SLURM_SUBMIT_DIR", "PWD"), job.workdir),
        "SLURM_ARRAY_JOB_ID": job.array,
        "SLURM_ARRAY_TASK_ID": str(tasks[0][0]) if tasks else None,
        "SLURM_JOB_NAME": job.name,
        "USER": job.user,
        "HOME": f"~{job.user}",
    }


def _expanded(word: str, variables: Mapping[str, str | None]) -> str | None:
    """Returns the word without its quotes and with its variables' values, if all are known."""
    text = _VARIABLE.sub(lambda found: variables.get(found[1] or found[2]) or "$", word)
    is_known = "$" not in text and "`" not in text and len(text) < LONGEST_PATH
    return re.sub("[\"']", "", text) if is_known else None


def _path(word: str, variables: Mapping[str, str | None]) -> str | None:
    path = _expanded(re.sub("^~(?=/|$)", "$HOME", word), variables)
    if not path or path[0] in "/~":
        return path
    return (folder := variables["PWD"]) and os.path.join(folder, path)
