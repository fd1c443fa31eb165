"""Tells Grid Engine from other schedulers that have a qstat, and makes its XML safe to parse."""

import re
from collections.abc import Iterator
from xml.etree.ElementTree import Element, ParseError, TreeBuilder, XMLParser

from gpuview.model.snapshot import Absent, SourceError
from gpuview.model.source import Reader
from gpuview.model.text import clean
from gpuview.sources.context import SourceContext
from gpuview.sources.schedulers import SGE_COMMANDS

MAX_DEPTH = 64
PIECE = 65536


_FLAVOUR = re.compile(r"^(?:OGS/GE|SGE|GE|UGE|AGE|OCS|GCS|N1GE) \d.*", re.MULTILINE)
_ENVIRONMENT = re.compile(r"<JB_env_list>.*?</JB_env_list>", re.DOTALL)
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_CONTROLS = bytes(set(range(32)) - set(b"\t\n\r"))
_BROKEN_TAG = re.compile(r"<(/?)(?:JATASK:[^>]*)?>")


def open_flavour(_context: SourceContext) -> Reader[None, str]:
    return lambda _: flavour()


def flavour() -> str:
    """Returns Grid Engine's flavour and version, such as 'SGE 8.1.9'.

    It raises Absent if the qstat is another scheduler's: PBS and Torque ship one too.
    """
    result = SGE_COMMANDS.run("qstat", "-help")
    if not (match := _FLAVOUR.search(result.stdout + result.stderr)):
        raise Absent("the 'qstat' on the PATH is not Grid Engine's", SGE_COMMANDS.fix)
    return clean(match[0].strip())


def xml_items(
    program: str, text: str, depth: int, *roots: str, unread: re.Pattern[str] | None = None
) -> Iterator[Element]:
    """Yields the XML elements `depth` levels under the root, whose tag must be one of `roots`.

    They come one at a time, because a cell's whole tree is huge. `unread` matches bulk that the
    caller has no use for, which is cheaper to cut than to parse. Errors never quote the text, since
    `qstat -j` prints every user's environment.
    """
    text = _ENVIRONMENT.sub("", text[max(0, text.find("<?xml")) :])
    if unread:
        text = unread.sub("", text)
    if "<!DOCTYPE" in text or "<!ENTITY" in text:  # checked after the cuts, which could form one
        raise SourceError(f"{program}: refused XML that has a DOCTYPE")
    if "<>" in text or "<JATASK:" in text:
        text = _BROKEN_TAG.sub(r"<\1element>", text)
    builder = TreeBuilder()
    holder = builder.start("holder", {})
    parser = XMLParser(target=builder)
    try:
        for start in range(0, len(text), PIECE):
            parser.feed(_without_controls(text[start : start + PIECE]))
            if _depth(holder) > MAX_DEPTH:
                raise SourceError(f"{program}: refused XML that nests more than {MAX_DEPTH} deep")
            if len(holder) and holder[0].tag in roots:
                yield from _take(holder[0], depth, finished=False)
        parser.close()
    except ParseError as error:
        raise SourceError(f"{program}: its XML is damaged at line {error.position[0]}") from None
    if holder[0].tag not in roots:
        # With qmaster down, `qstat -j` exits 0 and prints a document about that instead.
        cause = holder.findtext(".//AN_text") or "its XML is of an unknown kind"
        raise SourceError(clean(f"{program}: {cause}"))
    yield from _take(holder[0], depth, finished=True)


def _without_controls(piece: str) -> str:
    plain = piece.isascii() and len(piece.encode().translate(None, _CONTROLS)) == len(piece)
    return piece if plain else _NOT_XML.sub("�", piece)


def _depth(element: Element) -> int:
    depth = 0
    while len(element):
        element = element[-1]
        depth = depth + 1
    return depth


def _take(parent: Element, depth: int, finished: bool) -> Iterator[Element]:
    """Removes and yields the complete elements `depth` levels under the parent.

    Until parsing is `finished`, a last child may still be growing, and so is left.
    """
    if depth == 1:
        complete = slice(None if finished else -1)
        taken = parent[complete]
        del parent[complete]
        yield from taken
    else:
        for child in parent:
            yield from _take(child, depth - 1, finished or child is not parent[-1])


def field(element: Element, path: str) -> str | None:
    text = (element.findtext(path) or "").strip()
    return clean(text) if text else None
