"""Stores looks as JSON: beside a recording, and on their way from a node."""

import base64
import textwrap
import zlib
from collections.abc import Iterable
from functools import lru_cache

from gpuview.model.stacks import KeptLooks, NodeLook
from gpuview.model.units import MIB
from gpuview.sources.files import open_owned
from gpuview.stored import Format

MAX_BYTES = 32 * MIB
MARK = "gpuview_stacks"
LINE_LENGTH = 800  # srun mixes longer lines of several nodes

_FORMAT = Format(MARK, 1, "stacks")


def as_json(kept: KeptLooks) -> str:
    """Returns the file's text, without as many of the oldest looks as would not fit."""
    text = _FORMAT.write(kept)
    return text if len(text) <= MAX_BYTES else as_json(kept._replace(looks=kept.looks[1:]))


@lru_cache(maxsize=512)
def read_kept(path: str, uid: int, _version: object) -> KeptLooks:
    """Reads a file of that user, once for each `_version` of it. Raises OSError or ValueError."""
    with open_owned(path, uid) as file:
        return _FORMAT.read(file.read(MAX_BYTES), KeptLooks)


def as_lines(look: NodeLook) -> str:
    """Returns the look as short lines that each name its node."""
    packed = base64.b64encode(zlib.compress(_FORMAT.write(look).encode())).decode()
    return "".join(f"{MARK} {look.node} {part}\n" for part in textwrap.wrap(packed, LINE_LENGTH))


def from_parts(node: str, parts: Iterable[str]) -> NodeLook:
    """Returns the look whose lines ended in these parts, or one with an error."""
    try:
        text = zlib.decompressobj().decompress(base64.b64decode("".join(parts)), MAX_BYTES)
        return _FORMAT.read(text, NodeLook)._replace(node=node)
    except (ValueError, zlib.error) as error:
        return NodeLook(node, error=f"its answer could not be read ({error})")
