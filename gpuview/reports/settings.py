"""The settings in force, as a file to start from."""

import json
import re
from collections.abc import Iterator
from dataclasses import fields

from gpuview.model.hostlist import compress
from gpuview.model.settings import Settings

_EXAMPLES = {
    "columns": '[columns]\njobs = ["id", "name", "user", "state", "gpus", "util", "time", "where"]',
    "gpu_rates": "[gpu_rates]\nh100 = 2.5\na100 = 1.2",
    "gpu_labels": '[[gpu_labels]]\nlabel = "V100 32GB"\ntype = "v100"\nfeature = "32gb"',
}


def as_toml(settings: Settings) -> str:
    """What is as by default stands commented out, so that a copy does not pin it."""
    return "\n".join(_lines(settings))


def _lines(settings: Settings) -> Iterator[str]:
    for key in fields(settings):
        value, choices = getattr(settings, key.name), key.metadata.get("choices")
        yield f"# {key.metadata['meaning']}" + (f": {', '.join(choices)}." if choices else ".")
        if key.name in _EXAMPLES and not value:
            yield from (f"# {line}" for line in _EXAMPLES[key.name].splitlines())
        elif key.name == "columns":
            yield from ("[columns]", *(f"{table} = {_value(names)}" for table, names in value))
        elif key.name == "gpu_rates":
            yield from ("[gpu_rates]", *(f"{_value(name)} = {rate}" for name, rate in value))
        elif key.name == "gpu_labels":
            for rule in value:
                given = rule._asdict() | {"nodes": rule.nodes and compress(sorted(rule.nodes))}
                yield from (
                    "[[gpu_labels]]",
                    *(f"{k} = {_value(v)}" for k, v in given.items() if v),
                )
        else:
            shown = re.sub(r"//[^/]*@", "//", value) if key.name == "prometheus" else value
            line = f"{key.name} = {_value(shown)}"
            yield f"# {line}" if value == key.default else line
        yield ""


def _value(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
