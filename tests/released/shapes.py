"""Short descriptions of gpuview's output, which the recorder writes and the tests compare."""

import csv
import io
import json
import re
import sys
import zlib
from collections import defaultdict

if sys.version_info >= (3, 11):
    from tomllib import loads as parse_toml
else:
    from tomli import loads as parse_toml

_FRACTION = re.compile(r"\d+\.\d{7,}(?:e-?\d+)?")


def types(records):
    """Each key's types, as in {"samples": "list", "samples[].job": "null str"}.

    A mapping in a list is a record. Any other is keyed by data, such as the names of nodes.
    """
    found = defaultdict(set)

    def note(path, value):
        found[path].add("null" if value is None else type(value).__name__)
        for item in value if isinstance(value, list) else ():
            if isinstance(item, dict):
                note_record(f"{path}[].", item)
            else:
                note(f"{path}[]", item)
        for item in value.values() if isinstance(value, dict) else ():
            note(f"{path}{{}}", item)

    def note_record(path, record):
        for key, value in record.items():
            note(path + key, value)

    for record in records:
        note_record("", record)
    return {path: " ".join(sorted(names)) for path, names in found.items()}


def only_known(value, paths, path):
    """Without the keys that its records have gained since the release."""
    if isinstance(value, list):
        return [only_known(item, paths, f"{path}[]") for item in value]
    if isinstance(value, dict) and path.endswith("[]"):
        return {
            key: only_known(item, paths, f"{path}.{key}")
            for key, item in value.items()
            if f"{path}.{key}" in paths
        }
    return value


def _rounded(text):
    """The last digits of a sum depend on its order, and on the version of Python."""
    return _FRACTION.sub(lambda match: repr(float(f"{float(match[0]):.9g}")), text)


def read_csv(text, delimiter=","):
    """The cells of each column, in the columns' order, without the demo's marker."""
    header, *rows = csv.reader(io.StringIO(text), delimiter=delimiter)
    assert len(set(header)) == len(header) and {len(row) for row in rows} <= {len(header)}
    return {key: [row[at] for row in rows] for at, key in enumerate(header) if key != "demo"}


def columns(rows, cells, known=None):
    """For each key: its types, its first cell that has text, and a checksum of its JSON and CSV."""
    found, described = types(rows), {}
    for key, texts in cells.items():
        values = [only_known(row[key], known or found, key) for row in rows]
        checksum = zlib.crc32(_rounded(json.dumps([values, texts], sort_keys=True)).encode())
        first = _rounded(next(filter(None, texts), ""))[:40]
        described[key] = f"{found.get(key, '')} | {first} | {checksum:08x}"
    return described | {path: names for path, names in found.items() if path not in described}


def statuses(document):
    return {name: source["status"] for name, source in document["sources"].items()}


def ignored(terms, stderr):
    """A report names the terms of the filter that it has no field for, in whatever words."""
    return [term for term in terms if re.search(rf"(?<!\w){re.escape(term)}(?!\w)", stderr)]


def settings(done):
    assert done.status == 0, done.err
    return parse_toml(done.out)
