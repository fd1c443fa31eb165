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

T = TypeVar("T")

LARGEST_NUMBER = 2**63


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
        try:
            document = json.loads(data)
            if (version := document[self._mark]) != self._version:
                raise ValueError(f"it is of version {version!r}, which needs a newer gpuview")
            return self.converter.structure(document[self._key], kind)
        except cattrs.BaseValidationError as error:
            raise ValueError(f"it is damaged: {cattrs.transform_error(error)[0]}") from None
        except (json.JSONDecodeError, UnicodeError, KeyError, TypeError, RecursionError) as error:
            raise ValueError(f"it is damaged or cut off: {error}") from None


def _number(value: Any, _kind: type) -> Any:
    """Returns the value if it is a usable number or infinity, and else raises ValueError."""
    if not isinstance(value, int | float) or not (abs(value) < LARGEST_NUMBER or value == math.inf):
        raise ValueError(f"{value!r} is no usable number")
    return value


def _converter() -> cattrs.Converter:
    converter = cattrs.Converter()
    omits_defaults = True
    converter.register_unstructure_hook_factory(
        is_namedtuple,
        lambda kind: namedtuple_dict_unstructure_factory(kind, converter, omits_defaults),
    )
    converter.register_structure_hook_factory(
        is_namedtuple, lambda kind: namedtuple_dict_structure_factory(kind, converter)
    )
    converter.register_unstructure_hook(str, masked)
    converter.register_structure_hook(str, lambda text, _: clean(str(text)))
    converter.register_structure_hook(float, _number)
    converter.register_structure_hook(int, lambda value, kind: int(_number(value, kind)))
    return converter
