"""The settings in force, as a file to start from."""

import json
import re
from collections.abc import Iterator

from gpuview.model.hostlist import compress
from gpuview.model.settings import DEFAULTS, KEYS, Settings

_EXAMPLES = {
    "columns": '[columns]\njobs = ["id", "name", "user", "state", "gpus", "util", "time", "where"]',
    "gpu_rates": "[gpu_rates]\nh100 = 2.5\na100 = 1.2",
    "gpu_labels": '[[gpu_labels]]\nlabel = "V100 32GB"\ntype = "v100"\nfeature = "32gb"',
}


def as_toml(settings: Settings) -> str:
    """Returns the settings as TOML.

    Defaults are commented out, so that a copy does not pin them.
    """
    return "\n".join(_lines(settings))


def _lines(settings: Settings) -> Iterator[str]:
    for key, value in settings._asdict().items():
        choices = KEYS[key].choices
        yield f"# {KEYS[key].meaning}" + (f": {', '.join(choices)}." if choices else ".")
        if key in _EXAMPLES and not value:
            yield from (f"# {line}" for line in _EXAMPLES[key].splitlines())
        elif key == "columns":
            yield from ("[columns]", *(f"{table} = {_value(names)}" for table, names in value))
        elif key == "gpu_rates":
            yield from ("[gpu_rates]", *(f"{_value(name)} = {rate}" for name, rate in value))
        elif key == "gpu_labels":
            for rule in value:
                given = rule._asdict() | {"nodes": rule.nodes and compress(sorted(rule.nodes))}
                yield from (
                    "[[gpu_labels]]",
                    *(f"{k} = {_value(v)}" for k, v in given.items() if v),
                )
        else:
            shown = re.sub(r"//[^/]*@", "//", value) if key == "prometheus" else value
            line = f"{key} = {_value(shown)}"
            yield f"# {line}" if value == DEFAULTS[key] else line
        yield ""


def _value(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
