"""Loads settings from the site's files, the user's file, --config and flags. Later ones win."""

import math
import os
import re
import sys
import unicodedata
from collections.abc import Callable, Mapping
from typing import Any

from gpuview.model.hostlist import expand
from gpuview.model.settings import DEFAULTS, KEYS, GpuLabel, Settings
from gpuview.model.text import clean, decode, suggest
from gpuview.model.units import MIB

SITE_FILE = "/etc/gpuview.toml"
INSTALLATION_FILE = os.path.join(sys.prefix, "etc", "gpuview.toml")

MAX_SSH_HOSTS = 128
MAX_FILE_BYTES = 16 * MIB
MOST_RATE = 1e12

_CREDENTIALS = ("prometheus_token_file", "prometheus_basic_auth_file")
_TYPE_NAMES = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}
_IN_EMOJI = re.compile("[\u200d\U000e0020-\U000e007f]")


class ConfigError(Exception):
    """An invalid configuration. The message names the file, the key and what is wrong."""


def user_file() -> str:
    folder = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    return os.path.join(folder, "gpuview", "config.toml")


def load(config_file: str | None, flags: Mapping[str, object]) -> Settings:
    site = [_read(path, required=False) for path in (SITE_FILE, INSTALLATION_FILE)]
    if named := os.environ.get("GPUVIEW_SITE_CONFIG"):
        site.append(_read(named, required=True))
    layers = [*site, _read(user_file(), required=False)]
    if config_file is not None:
        layers.append(_read(os.path.expanduser(config_file), required=True))
    if "clusters" not in flags and (clusters := os.environ.get("SLURM_CLUSTERS")):
        layers.append(_checked({"clusters": clusters}, "SLURM_CLUSTERS"))
    layers.append(_checked(flags, "the command line"))
    merged: dict[str, Any] = {}
    for layer in layers:
        if _names_another_server(layer, merged):
            merged = {key: value for key, value in merged.items() if key not in _CREDENTIALS}
        merged |= layer
    settings = Settings(**merged)
    floor = max(layer.get("scheduler_interval_s", 0) for layer in site)
    return settings._replace(
        read_only=any(layer.get("read_only") for layer in layers),
        scheduler_interval_s=max(settings.scheduler_interval_s, floor),
    )


def _names_another_server(layer: Mapping[str, Any], earlier: Mapping[str, Any]) -> bool:
    """Returns whether the layer names a different Prometheus server than the earlier layers.

    Credentials that were set for one server must never be sent to another.
    """
    old, new = (each.get("prometheus", "").split("/")[:3] for each in (earlier, layer))
    return any(old) and any(new) and old != new


def _hosts_problem(hosts: str) -> str | None:
    try:
        return None if len(expand(hosts)) <= MAX_SSH_HOSTS else f"{MAX_SSH_HOSTS} hosts at most"
    except ValueError as error:
        return str(error)


def _read(path: str, required: bool) -> dict[str, Any]:
    # A missing or unreadable home folder hides the file, which is not a configuration error.
    if not required and not os.path.exists(path):
        return {}
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib
    try:
        with open(path, "rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
        if len(content) > MAX_FILE_BYTES:
            raise ConfigError(clean(f"{path}: over {MAX_FILE_BYTES // MIB} MB, so not settings"))
        return _checked(tomllib.loads(decode(content)), path)
    except OSError as error:
        raise ConfigError(clean(f"{path}: {error.strerror}")) from None
    except (ValueError, RecursionError) as error:
        raise ConfigError(clean(f"{path}: not valid TOML: {error}")) from None


def _checked(values: Mapping[str, object], origin: str) -> dict[str, Any]:
    values = {key: _normalised(key, value) for key, value in values.items()}
    nested = {key: read(values[key], origin) for key, read in _NESTED.items() if key in values}
    for key, value in values.items():
        if key in nested:
            continue
        if key not in KEYS:
            raise ConfigError(clean(f"{origin}: unknown key '{key}'{suggest(key, KEYS)}"))
        if expected := _unmet_rule(key, value):
            given = "" if key == "prometheus" else f", not {value!r}"  # a URL may hold a password
            raise ConfigError(clean(f"{origin}: '{key}' must be {expected}{given}"))
    return {**values, **nested}


def _normalised(key: str, value: object) -> object:
    is_choice = key in KEYS and KEYS[key].choices
    return value.strip().lower() if is_choice and isinstance(value, str) else value


def _is_text(value: object) -> bool:
    """Returns whether the value is a string without control characters or line breaks.

    It is more lenient than str.isprintable, since an emoji may hold joiners and tags, or be newer
    than Python's tables.
    """
    return isinstance(value, str) and all(
        unicodedata.category(char) not in ("Cc", "Cf", "Zl", "Zp") or _IN_EMOJI.match(char)
        for char in value
    )


def _labels(tables: object, origin: str) -> tuple[GpuLabel, ...]:
    def refuse(problem: str) -> ConfigError:
        return ConfigError(clean(f"{origin}: [[gpu_labels]] {problem}"))

    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise refuse("must be tables, each under that heading")
    rules = []
    for table in tables:
        for key, value in table.items():
            if key not in GpuLabel._fields:
                raise refuse(f"has an unknown key '{key}'{suggest(key, GpuLabel._fields)}")
            if not _is_text(value):
                raise refuse(f"'{key}' must be text, not {value!r}")
        table.update({key: " ".join(value.split()) for key, value in table.items()})
        if not table.get("label") or len(table) < 2:
            raise refuse("needs a label, and a type, partition, feature or nodes to give it to")
        try:
            nodes = frozenset(expand(table["nodes"])) if "nodes" in table else None
        except ValueError as error:
            raise refuse(f"'nodes': {error}") from None
        rules.append(GpuLabel(**table | {"nodes": nodes}))
    return tuple(rules)


def _columns(chosen: object, origin: str) -> tuple[tuple[str, tuple[str, ...]], ...]:
    from gpuview.views.catalogue import VIEWS  # which imports every view

    def refuse(problem: str) -> ConfigError:
        return ConfigError(clean(f"{origin}: [columns] {problem}"))

    if not isinstance(chosen, dict):
        raise refuse("must be a table, under that heading")
    for name, keys in chosen.items():
        if name not in VIEWS:
            raise refuse(f"has an unknown key '{name}'{suggest(name, VIEWS)}")
        if not keys or not isinstance(keys, list) or not all(isinstance(key, str) for key in keys):
            raise refuse(f"'{name}' must be a list of column names")
        try:
            VIEWS[name].table.with_columns(keys)
        except ValueError as error:
            raise refuse(f"'{name}' has {error}") from None
    return tuple((name, tuple(keys)) for name, keys in chosen.items())


def _rates(rates: object, origin: str) -> tuple[tuple[str, float], ...]:
    def refuse(problem: str) -> ConfigError:
        return ConfigError(clean(f"{origin}: [gpu_rates] {problem}"))

    if not isinstance(rates, dict):
        raise refuse("must be a table, under that heading")
    for name, rate in rates.items():
        if isinstance(rate, dict):
            raise refuse(f"has a type with a dot after '{name}', which needs quotes")
        if type(rate) not in (int, float) or not 0 <= rate < MOST_RATE:
            raise refuse(f"'{name}' must be a number such as 1.25, not {rate!r}")
    return tuple((clean(name).strip().lower(), rate) for name, rate in rates.items())


_NESTED: dict[str, Callable[[object, str], object]] = {
    "gpu_labels": _labels,
    "gpu_rates": _rates,
    "columns": _columns,
}


def _unmet_rule(key: str, value: Any) -> str | None:
    """Returns a description of what the key's value must be, or None if the value is valid."""
    kind = type(DEFAULTS[key])
    rules = KEYS[key]
    if type(value) is not kind and (kind, type(value)) != (float, int):
        return _TYPE_NAMES[kind]
    if rules.choices and value not in rules.choices:
        return "one of " + ", ".join(rules.choices)
    if rules.form and value and not re.fullmatch(rules.form[0], value):
        return rules.form[1]
    if key == "ssh" and (problem := _hosts_problem(value)):
        return f"a host list ({problem})"
    if rules.least is not None and not rules.least <= value < math.inf:
        return f"at least {rules.least}"
    if rules.most is not None and value > rules.most:
        return f"at most {rules.most}"
    return None
