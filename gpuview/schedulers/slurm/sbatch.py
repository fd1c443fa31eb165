"""Reads sbatch's options from words, a script or the environment, as sbatch itself does."""

import shlex
from collections.abc import Iterator, Mapping, Sequence

from gpuview.model.job import Options

# The options that a plan takes into account, each with an example.
PLANNED = {
    "gres": "gpu:a100:2", "gpus": "[TYPE:]N", "gpus-per-node": "[TYPE:]N",
    "gpus-per-task": "[TYPE:]N", "tres-per-task": "gres/gpu=1", "nodes": "N", "ntasks": "N",
    "ntasks-per-node": "N", "cpus-per-task": "N", "cpus-per-gpu": "N", "mincpus": "N",
    "mem": "200G", "mem-per-cpu": "4G", "mem-per-gpu": "64G", "time": "8:00:00",
    "partition": "NAMES", "account": "NAME", "qos": "NAME", "reservation": "NAME",
    "constraint": "FEATURES", "nodelist": "NODES", "exclude": "NODES",
}  # fmt: skip
EXCLUSIVE = "exclusive"

# The options that do not change where or when a job starts. An array starts with its first task.
HARMLESS = frozenset(
    """acctg-freq array chdir comment container container-id container-type context cpu-freq
    distribution error export export-file get-user-env gpu-bind gpu-freq ignore-pbs input job-name
    kill-on-invalid-dep mail-type mail-user mem-bind mem-update no-kill no-requeue oom-kill-step
    open-mode output oversubscribe parsable prefer profile propagate quiet requeue signal stepmgr
    test-only tres-bind use-min-nodes verbose wait wait-all-nodes wckey wrap""".split()  # noqa: SIM905
)
# All other options up to Slurm 26.05, listed so that their abbreviations and values are known.
_OTHERS = """autocomplete batch bb bbf begin cluster-constraint clusters consolidate-segments
    contiguous core-spec cores-per-socket deadline delay-boot dependency external extra
    extra-node-info gid gpus-per-socket gres-flags help hint hold licenses mcs-label network nice
    nodefile ntasks-per-core ntasks-per-gpu ntasks-per-socket ntasks-per-tres overcommit power
    priority reboot resources resv-ports segment sockets-per-node spread-job spread-segments
    switches thread-spec threads-per-core time-min tmp uid usage version""".split()  # noqa: SIM905
_NAMES = {name: name for name in (*PLANNED, EXCLUSIVE, *HARMLESS, *_OTHERS)} | {
    "tasks-per-node": "ntasks-per-node",
    "cluster": "clusters",
}
# These take no value, or take one only after '='.
_WITHOUT_VALUE = frozenset(
    """consolidate-segments contiguous exclusive external get-user-env help hold ignore-pbs nice
    no-kill no-requeue oom-kill-step overcommit oversubscribe parsable propagate quiet reboot
    requeue resv-ports spread-job spread-segments stepmgr test-only usage use-min-nodes verbose
    version wait""".split()  # noqa: SIM905
)
_LETTERS = {
    "A": "account", "a": "array", "B": "extra-node-info", "b": "begin", "C": "constraint",
    "c": "cpus-per-task", "D": "chdir", "d": "dependency", "e": "error", "F": "nodefile",
    "G": "gpus", "H": "hold", "h": "help", "i": "input", "J": "job-name", "k": "no-kill",
    "L": "licenses", "M": "clusters", "m": "distribution", "N": "nodes", "n": "ntasks",
    "O": "overcommit", "o": "output", "p": "partition", "Q": "quiet", "q": "qos",
    "S": "core-spec", "s": "oversubscribe", "t": "time", "V": "version", "v": "verbose",
    "W": "wait", "w": "nodelist", "x": "exclude",
}  # fmt: skip
# SBATCH_GPUS_PER_NODE sets --gpus-per-node, and so on, except for these.
_VARIABLES = {
    "TIMELIMIT": "time", "MEM_PER_NODE": "mem", "REQ_SWITCH": "switches", "BURST_BUFFER": "bb",
    "SEGMENT_SIZE": "segment",
}  # fmt: skip
_WITHOUT_VARIABLE = frozenset(
    """begin cpus-per-task dependency exclude hold licenses mem mincpus nice nodelist nodes ntasks
    ntasks-per-node time time-min tmp""".split()  # noqa: SIM905
)


def options_in_words(words: Sequence[str]) -> tuple[Options, list[str]]:
    """Returns the options by their full names, and the other words. Raises ValueError."""
    options: list[tuple[str, str]] = []
    others: list[str] = []
    rest = iter(words)
    for word in rest:
        if is_option(word):
            options += options_in_word(word, rest)
        else:
            others.append(word)
    return tuple(dict(options).items()), others


def is_option(word: str) -> bool:
    return word.startswith("-") and word.strip("-") != ""


def options_in_word(word: str, rest: Iterator[str]) -> Options:
    """Reads '--mem=1G', '-Qt10' or the like, and takes a value that follows it from `rest`.

    An option that sbatch itself does not have, such as a plugin's, keeps its name.
    """
    if word.startswith("--"):
        typed, equals, value = word[2:].partition("=")
        meant = {full for name, full in _NAMES.items() if name.startswith(typed)}
        name = _NAMES.get(typed) or (meant.pop() if len(meant) == 1 else typed)
        needs_next = not equals and name in _NAMES and name not in _WITHOUT_VALUE
        return ((name, _next_value(name, rest) if needs_next else value),)
    name = _LETTERS.get(word[1], word[1])
    value = word[2:]
    if name not in _WITHOUT_VALUE:
        return ((name, value or (_next_value(name, rest) if name in _NAMES else "")),)
    is_bundled = value and name != "no-kill"
    return ((name, ""), *options_in_word(f"-{value}", rest)) if is_bundled else ((name, value),)


def _next_value(name: str, rest: Iterator[str]) -> str:
    if (value := next(rest, None)) is None:
        raise ValueError(f"--{name} needs a value")
    return value


def options_in_script(text: str) -> Options:
    """Returns the options in a script's #SBATCH lines. Raises ValueError.

    As in sbatch, only the lines before the script's first command count.
    """
    words = []
    for number, line in enumerate(text.splitlines(), 1):
        if line.startswith("#SBATCH"):
            try:
                words += shlex.split(line.removeprefix("#SBATCH"), comments=True)
            except ValueError as error:
                raise ValueError(f"line {number}: {str(error).lower()}") from None
        elif line.strip() and not line.lstrip().startswith("#"):
            break
    if {"hetjob", "packjob"} & set(words):
        raise ValueError("a heterogeneous job cannot be planned")
    return options_in_words(words)[0]


def options_in_environment(env: Mapping[str, str]) -> Options:
    """Returns the options that SBATCH_* variables set. They override those of a script."""
    found = {"hint": env["SLURM_HINT"]} if "SLURM_HINT" in env else {}
    for variable, value in env.items():
        if variable.startswith("SBATCH_"):
            key = variable.removeprefix("SBATCH_")
            name = key.lower().replace("_", "-")
            if key in _VARIABLES or (name in _NAMES and name not in _WITHOUT_VARIABLE):
                found[_VARIABLES.get(key, name)] = value
    if found.get(EXCLUSIVE, "").lower() in ("1", "yes", "exclusive"):
        found[EXCLUSIVE] = ""
    return tuple(found.items())


def as_word(name: str, value: str) -> str:
    """Returns the option as one word for a shell."""
    dashes = "-" if len(name) == 1 else "--"
    return f"{dashes}{name}={shlex.quote(value)}" if value else f"{dashes}{name}"
