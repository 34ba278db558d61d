"""All that Levada uses of PyMySQL beyond its documented API. A test pins each member.

| Use | Without it |
|---|---|
| LOAD DATA from memory | PyMySQL sends any file that a server names |
| The raw packets of results | Reading is five times slower |
| A column's sign and character set | `description` lacks both |
| Our TLS context where TLS is optional | Each connection loads the system's authorities in vain |
| A shorter timeout for the login | A silent server is waited for as long as a statement |
"""

import io
import ssl
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, NoReturn

import pymysql
from pymysql.constants import FLAG

_PACKET_BYTES = 1 << 18
_BINARY_CHARSET = 63


class ResultColumn(NamedTuple):
    name: str
    type_code: int
    length: int
    scale: int
    unsigned: bool
    binary: bool


class RawResult(NamedTuple):
    read: Callable[[], bytes]  # The next bytes of the rows' packets.
    end: Callable[[int, bytes], None]  # Takes the last packet's number, and what was read past it.
    is_followed: bool


class Connection(pymysql.Connection):  # type: ignore[misc]
    upload: bytes | None = None  # The file for the next statement, a LOAD DATA LOCAL.

    def __init__(self, tls: ssl.SSLContext, login_seconds: int, **arguments: Any) -> None:
        self._tls, self._early = tls, io.BytesIO()
        super().__init__(**arguments | {"read_timeout": login_seconds})
        self._read_timeout = arguments["read_timeout"]

    def _create_ssl_ctx(self, options: Any) -> ssl.SSLContext:
        return self._tls

    def _read_packet(self, *arguments: Any) -> Any:
        upload, self.upload = self.upload, None
        packet = super()._read_packet(*arguments)
        if upload is None or not packet.is_load_local_packet():
            return packet
        for start in range(0, len(upload), _PACKET_BYTES):
            self.write_packet(upload[start : start + _PACKET_BYTES])
        self.write_packet(b"")
        return super()._read_packet(*arguments)

    def result_columns(self) -> list[ResultColumn]:
        """Of the last statement."""
        return [
            ResultColumn(
                field.name,
                field.type_code,
                field.length,
                field.scale,
                bool(field.flags & FLAG.UNSIGNED),
                field.charsetnr == _BINARY_CHARSET,
            )
            for field in self._result.fields
        ]

    def raw_queries(self, statements: Sequence[str]) -> Iterator[RawResult]:
        """All go at once. The caller reads each result to its end, or closes."""
        for number in range(len(statements)):
            if number:
                self.next_result(unbuffered=True)
            else:
                self.query("\n;".join(statements), unbuffered=True)
            self._result.unbuffered_active = False
            yield RawResult(self._read_raw, self._end_raw, number < len(statements) - 1)

    def _read_raw(self) -> bytes:
        return self._early.read(_PACKET_BYTES) or self._rfile.read1(_PACKET_BYTES)

    def _end_raw(self, last_number: int, rest: bytes) -> None:
        self._next_seq_id, self._early = (
            (last_number + 1) % 256,
            io.BytesIO(rest + self._early.read()),
        )

    def _read_bytes(self, size: int) -> bytes:
        early = self._early.read(size)
        return early if len(early) == size else early + super()._read_bytes(size - len(early))


def raise_error(packet: bytes) -> NoReturn:
    pymysql.err.raise_mysql_exception(packet)
    raise AssertionError("PyMySQL did not raise for an error packet")
