"""Settings from the site's file, the user's, --config and the flags; the later one wins."""

import math
import os
import sys
from collections.abc import Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from gpuview.model.settings import Settings
from gpuview.model.text import clean, suggest

SITE_FILE = Path("/etc/gpuview.toml")

_FIELDS = {field.name: field for field in fields(Settings)}
_TYPE_NAMES = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}


class ConfigError(Exception):
    """The message names the file, the key and what is wrong."""


def user_file() -> Path:
    folder = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    return Path(folder, "gpuview", "config.toml")


def load(config_file: str | None, flags: Mapping[str, object]) -> Settings:
    site = _read(SITE_FILE, required=False)
    layers = [site, _read(user_file(), required=False)]
    if config_file is not None:
        layers.append(_read(Path(os.path.expanduser(config_file)), required=True))
    layers.append(_checked(flags, "the command line"))
    settings = Settings(**{key: value for layer in layers for key, value in layer.items()})
    floor = site.get("scheduler_interval_s", 0)
    return replace(
        settings,
        read_only=any(layer.get("read_only") for layer in layers),
        scheduler_interval_s=max(settings.scheduler_interval_s, floor),
    )


def _read(path: Path, required: bool) -> dict[str, Any]:
    # A home that is missing or closed hides the file, and is no mistake in it.
    if not required and not os.path.exists(path):
        return {}
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib
    try:
        return _checked(tomllib.loads(_decode(path.read_bytes())), str(path))
    except OSError as error:
        raise ConfigError(clean(f"{path}: {error.strerror}")) from None
    except ValueError as error:
        raise ConfigError(clean(f"{path}: not valid TOML: {error}")) from None


def _decode(data: bytes) -> str:
    """Read a file as editors really save it: in any usual encoding, with any line ends."""
    encoding = "utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        text = data.decode("cp1252")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _checked(values: Mapping[str, object], origin: str) -> dict[str, Any]:
    for key, value in values.items():
        if key not in _FIELDS:
            raise ConfigError(clean(f"{origin}: unknown key '{key}'{suggest(key, _FIELDS)}"))
        if expected := _unmet_rule(key, value):
            raise ConfigError(clean(f"{origin}: '{key}' must be {expected}, not {value!r}"))
    return dict(values)


def _unmet_rule(key: str, value: Any) -> str | None:
    kind, rules = type(_FIELDS[key].default), _FIELDS[key].metadata
    if type(value) is not kind and (kind, type(value)) != (float, int):
        return _TYPE_NAMES[kind]
    if "choices" in rules and value not in rules["choices"]:
        return "one of " + ", ".join(rules["choices"])
    if "least" in rules and not rules["least"] <= value < math.inf:
        return f"at least {rules['least']}"
    if "most" in rules and value > rules["most"]:
        return f"at most {rules['most']}"
    return None
