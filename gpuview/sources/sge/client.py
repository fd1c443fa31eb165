"""Tells Grid Engine from its namesakes, and makes its XML safe to parse."""

import re
from xml.etree.ElementTree import Element, ParseError, TreeBuilder, XMLParser

from gpuview.model.snapshot import Absent, SourceError
from gpuview.model.text import clean
from gpuview.sources.schedulers import GRID_ENGINE

MAX_DEPTH = 64
PIECE = 65536


_FLAVOUR = re.compile(r"^(?:OGS/GE|SGE|GE|UGE|AGE|OCS|GCS|N1GE) \d.*", re.MULTILINE)
_ENVIRONMENT = re.compile(r"<JB_env_list>.*?</JB_env_list>", re.DOTALL)
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_BROKEN_TAG = re.compile(r"<(/?)(?:JATASK:[^>]*)?>")


def flavour() -> str:
    """Such as 'SGE 8.1.9'. PBS and Torque ship a qstat too."""
    result = GRID_ENGINE.run("qstat", "-help")
    if not (match := _FLAVOUR.search(result.stdout + result.stderr)):
        raise Absent("the 'qstat' on the PATH is not Grid Engine's", GRID_ENGINE.fix)
    return clean(match[0].strip())


def parse_xml(program: str, text: str, *roots: str) -> Element:
    """Errors never quote the text: `qstat -j` prints every user's environment."""
    text = _ENVIRONMENT.sub("", text[max(0, text.find("<?xml")) :])
    if "<!DOCTYPE" in text or "<!ENTITY" in text:
        raise SourceError(f"{program}: refused XML that has a DOCTYPE")
    try:
        root = _tree(_BROKEN_TAG.sub(r"<\1element>", _NOT_XML.sub("�", text)), program)
    except ParseError as error:
        raise SourceError(f"{program}: its XML is damaged at line {error.position[0]}") from None
    if root.tag not in roots:
        # With qmaster down, `qstat -j` exits 0 and prints a document about that instead.
        cause = root.findtext(".//AN_text") or "its XML is of an unknown kind"
        raise SourceError(clean(f"{program}: {cause}"))
    return root


def _tree(text: str, program: str) -> Element:
    """Fed in pieces, so that endless nesting is noticed early."""
    builder = TreeBuilder()
    holder = builder.start("holder", {})
    parser = XMLParser(target=builder)
    for start in range(0, len(text), PIECE):
        parser.feed(text[start : start + PIECE])
        newest, depth = holder, 0
        while len(newest):
            newest, depth = newest[-1], depth + 1
        if depth > MAX_DEPTH:
            raise SourceError(f"{program}: refused XML that nests more than {MAX_DEPTH} deep")
    parser.close()
    return holder[0]


def field(element: Element, path: str) -> str | None:
    text = (element.findtext(path) or "").strip()
    return clean(text) if text else None
