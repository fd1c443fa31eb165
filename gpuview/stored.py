"""Turns records into JSON values and back, checked against the records' types.

A key is a field's name, and a field that has its default is left out. Text is masked on its way
out, and cleaned on its way in. Importing this module takes some 30 ms.
"""

import json
import math
from typing import Any, TypeVar

import cattrs
from cattrs.cols import (
    is_namedtuple,
    namedtuple_dict_structure_factory,
    namedtuple_dict_unstructure_factory,
)

from gpuview.model.secrets import masked
from gpuview.model.text import clean
from gpuview.model.units import MIB, format_size

T = TypeVar("T")

LARGEST_NUMBER = 2**63
LATEST_TIME = 2**35
MAX_BYTES = 256 * MIB


class Format:
    """A JSON document of the form `{mark: version, key: records}`."""

    def __init__(self, mark: str, version: int, key: str) -> None:
        self._mark = mark
        self._version = version
        self._key = key
        self.converter = _converter()

    def write(self, records: object) -> str:
        document = {self._mark: self._version, self._key: self.converter.unstructure(records)}
        return json.dumps(document, separators=(",", ":")) + "\n"

    def read(self, data: bytes, kind: type[T]) -> T:
        """Returns the document's records. Raises ValueError with the reason if it cannot."""
        if len(data) > MAX_BYTES:
            raise ValueError(f"it is larger than {format_size(MAX_BYTES)}")
        try:
            document = json.loads(data)
            if not isinstance(version := document[self._mark], int):
                raise ValueError("it is damaged: its version is no number")
            if version != self._version:
                raise ValueError(f"it is of version {version!r}, which needs a newer gpuview")
            return self.converter.structure(document[self._key], kind)
        except cattrs.BaseValidationError as error:
            raise ValueError(f"it is damaged: {clean(cattrs.transform_error(error)[0])}") from None
        except (json.JSONDecodeError, UnicodeError, KeyError, TypeError, RecursionError) as error:
            raise ValueError(f"it is damaged or cut off: {error}") from None


def _number(value: Any, _kind: type) -> Any:
    """Returns the value if it is a usable number, and else raises ValueError."""
    if not isinstance(value, int | float) or not abs(value) < LARGEST_NUMBER:
        raise ValueError(f"{value!r} is no usable number")
    return value


def _is_unknown(value: Any, kind: type) -> bool:
    return value is None and kind is not float


def _bound(value: Any, kind: type) -> Any:
    return value if value == math.inf or _is_unknown(value, kind) else _number(value, kind)


def _time(value: Any, kind: type) -> Any:
    if not _is_unknown(value, kind) and abs(_number(value, kind)) > LATEST_TIME:
        raise ValueError(f"{value!r} is no time in seconds since 1970")
    return value


def _record_reader(kind: Any, converter: cattrs.Converter) -> Any:
    """Returns a record's reader, which checks its times, and lets only its bounds be infinite."""
    hooks = {}
    for name, annotation in kind.__annotations__.items():
        is_a_bound = name in ("limit_s", "end") or kind._field_defaults.get(name) == math.inf
        is_a_time = name == "time" or name.endswith("_at")
        if annotation in (float, float | None) and (is_a_bound or is_a_time):
            hooks[name] = cattrs.override(struct_hook=_bound if is_a_bound else _time)
    return namedtuple_dict_structure_factory(kind, converter, **hooks)


def _converter() -> cattrs.Converter:
    converter = cattrs.Converter()
    omits_defaults = True
    converter.register_unstructure_hook_factory(
        is_namedtuple,
        lambda kind: namedtuple_dict_unstructure_factory(kind, converter, omits_defaults),
    )
    converter.register_structure_hook_factory(
        is_namedtuple, lambda kind: _record_reader(kind, converter)
    )
    converter.register_unstructure_hook(str, masked)
    converter.register_structure_hook(str, lambda text, _: clean(str(text)))
    converter.register_structure_hook(float, _number)
    converter.register_structure_hook(int, lambda value, kind: int(_number(value, kind)))
    return converter
