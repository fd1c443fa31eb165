"""Walks the fields of a protocol buffer, with no schema."""

from collections.abc import Iterator

_FIXED_BYTES = {1: 8, 5: 4}


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        value |= (data[at] & 0x7F) << shift
        at += 1
        if data[at - 1] < 0x80:
            return value, at
    raise ValueError("an endless number")


def fields(data: bytes) -> Iterator[tuple[int, int, bytes]]:
    """Yields each field's number, with its value if that is a varint, and else with its bytes.

    Raises ValueError or IndexError for a damaged message.
    """
    at = 0
    while at < len(data):
        key, at = _varint(data, at)
        kind = key & 7
        if kind == 0:
            number, at = _varint(data, at)
            yield key >> 3, number, b""
            continue
        if kind == 2:
            length, at = _varint(data, at)
        elif not (length := _FIXED_BYTES.get(kind, 0)):
            raise ValueError("an unknown kind of field")
        yield key >> 3, 0, data[at : at + length]
        at += length


def parts(data: bytes, wanted: int) -> list[bytes]:
    return [value for number, _, value in fields(data) if number == wanted]


def part(data: bytes, wanted: int) -> bytes:
    return next(iter(parts(data, wanted)), b"")
