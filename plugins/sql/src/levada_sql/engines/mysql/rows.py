"""Turns the rows of a result into Arrow columns, a block at a time.

PyMySQL would take each field apart in Python, which is five times slower. In the protocol, a row
is a packet of fields, and a field is a length followed by its text.
"""

import struct
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pymysql import err
from pymysql.constants import CR

from levada_sql.engines.mysql.internals import RawResult, raise_error

_HEADER = 4
_header = struct.Struct("<I").unpack_from  # Three bytes of length, and a sequence number.
_CONTINUED = 0xFFFFFF  # A packet of this length goes on in the next one.
_END, _ERROR = 0xFE, 0xFF
_NULL = 0xFB
_LENGTH_BYTES = {0xFC: 2, 0xFD: 3, 0xFE: 8}  # After these, the length itself follows.


def blocks(result: RawResult, size: int) -> Iterator[tuple[bytearray, list[int]]]:
    """About `size` bytes, and where each row's packet starts in them."""
    data, at, starts = bytearray(), 0, list[int]()

    def fill(end: int) -> None:
        while len(data) < end:
            if not (more := result.read()):
                raise err.OperationalError(CR.CR_SERVER_LOST, "the connection was lost")
            data.extend(more)

    while True:
        fill(at + _HEADER)
        have, known = len(data) - _HEADER, len(starts)
        while at <= have:
            starts.append(at)
            at += (_header(data, at)[0] & _CONTINUED) + _HEADER
        for place in range(known, len(starts) - 1) if result.is_followed else ():
            if data[starts[place] + _HEADER] >= _END:  # The others are of the next result.
                at = starts[place + 1]
                del starts[place + 1 :]
                break
        # Only the last of these can be unfinished, be longer than one read, or end the result.
        fill(at)
        start = starts[-1] + _HEADER
        length = at - start
        if data[start] == _ERROR:
            raise_error(bytes(data[start:at]))
        if data[start] == _END and length < 9:
            result.end(data[start - 1], bytes(data[at:]))
            yield data, starts[:-1]
            return
        while length == _CONTINUED:
            fill(at + _HEADER)
            length = int.from_bytes(data[at : at + 3], "little")
            del data[at : at + _HEADER]
            at += length
            fill(at)
        if at >= size:
            yield data, starts
            data, at, starts = data[at:], 0, []


def fields(data: bytearray, starts: list[int]) -> Iterator[pa.Array]:
    """The bytes of each row's first field, then of its second, for as long as they are asked."""
    buffer, count = pa.py_buffer(data), len(starts)
    octets = pa.Array.from_buffers(pa.uint8(), len(data), [None, buffer])
    at = pc.add(pa.array(starts, pa.int64()), _HEADER)
    even = pa.arange(0, 2 * count, 2)
    while True:
        first = octets.take(at)
        start, length, chosen = pc.add(at, 1), first.cast(pa.int64()), even
        highest = pc.max(first).as_py() or 0
        for mark in range(_NULL, highest + 1):
            marked, extra = pc.equal(first, mark), _LENGTH_BYTES.get(mark, 0)
            own: Any = 0
            for place in range(extra):
                octet = octets.take(pc.if_else(marked, pc.add(at, 1 + place), 0)).cast(pa.int64())
                own = pc.add(own, pc.shift_left(octet, 8 * place))
            length = pc.if_else(marked, own, length)
            start = pc.if_else(marked, pc.add(start, extra), start)
            if mark == _NULL:
                chosen = pc.if_else(marked, None, even)
        at = pc.add(start, length)
        # Fields and the gaps between them make one array, if each start is followed by its end.
        offsets = pc.add(start, pc.shift_left(at, 32))
        buffers = [None, offsets.buffers()[1], buffer]
        yield pa.Array.from_buffers(pa.binary(), max(2 * count - 1, 0), buffers).take(chosen)
