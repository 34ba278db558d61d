"""The messages of pgoutput, as "Logical Replication Message Formats" in the manual has them."""

import struct
from typing import Any, NamedTuple

BEGIN, COMMIT, RELATION, INSERT, UPDATE, DELETE, TRUNCATE = b"BCRIUDT"
STREAM_START, STREAM_STOP, STREAM_COMMIT, STREAM_ABORT = b"SEcA"
NEW_ROW = ord("N")
UNCHANGED = ...  # Stands for a large value that an update has left where it was.
MICROS_TO_2000 = 946_684_800_000_000
BEGINNING = struct.Struct(">xQqI")  # The commit's position and time, and the transaction's id.
_TEXT, _NULL = b"tn"
_length = struct.Struct(">xI").unpack_from


class Attribute(NamedTuple):
    name: str
    identifies: bool  # Whether an update or a delete brings its old value.
    type: int
    modifier: int


def lsn_text(position: int) -> str:
    return f"{position >> 32:X}/{position & 0xFFFFFFFF:X}"


def number_at(message: bytes, start: int) -> int:
    return int.from_bytes(message[start : start + 4])


def attributes(relation: bytes) -> list[Attribute]:
    *_, rest = relation[5:].split(b"\0", 2)  # After the names of its schema and itself.
    found, at = [], 3
    for _ in range(int.from_bytes(rest[1:3])):
        end = rest.index(b"\0", at + 1)
        kind = struct.unpack_from(">Ii", rest, end + 1)
        found.append(Attribute(rest[at + 1 : end].decode(), bool(rest[at] & 1), *kind))
        at = end + 9
    return found


def truncated(message: bytes) -> list[int]:
    return [number_at(message, at) for at in range(6, len(message), 4)]


def cells(message: bytes, at: int) -> tuple[list[Any], int]:
    """The row that starts there, each value as its text, and where it ends."""
    row: list[Any] = []
    at += 2
    for _ in range(message[at - 2] << 8 | message[at - 1]):
        if (kind := message[at]) == _TEXT:
            start = at + 5
            at = start + _length(message, at)[0]
            row.append(message[start:at])
        else:
            at += 1
            row.append(None if kind == _NULL else UNCHANGED)
    return row, at


class Visibility:
    """The transactions that a snapshot shows, from the text of `txid_current_snapshot()`."""

    def __init__(self, snapshot: str) -> None:
        _, end, running = snapshot.split(":")
        self._end = int(end)
        self._running = {int(each) & 0xFFFFFFFF for each in running.split(",") if each}

    def shows(self, xid: int) -> bool:
        """Of one that has committed. The log has only the low 32 bits of an id, which wrap."""
        return bool((xid - self._end) & 0x80000000) and xid not in self._running
