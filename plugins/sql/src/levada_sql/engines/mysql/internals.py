"""All that Levada uses of PyMySQL beyond its documented API. A test pins each member.

| Use | Without it |
|---|---|
| LOAD DATA from memory | PyMySQL sends any file that a server names |
| A result's raw packets | Reading is five times slower |
| A column's sign and character set | `description` lacks both |
| Our TLS context where TLS is optional | Each connection loads the system's authorities in vain |
| A shorter timeout for the login | A silent server is waited for as long as a statement |
"""

import ssl
from collections.abc import Callable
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


class Connection(pymysql.Connection):  # type: ignore[misc]
    upload: bytes | None = None  # The file for the next statement, a LOAD DATA LOCAL.

    def __init__(self, tls: ssl.SSLContext, login_seconds: int, **arguments: Any) -> None:
        self._tls = tls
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

    def raw_query(self, statement: str) -> Callable[[], bytes]:
        """Gives the next bytes of the rows' packets. The caller reads to their end, or closes."""
        self.query(statement, unbuffered=True)
        self._result.unbuffered_active = False
        return lambda: self._rfile.read1(_PACKET_BYTES)


def raise_error(packet: bytes) -> NoReturn:
    pymysql.err.raise_mysql_exception(packet)
    raise AssertionError("PyMySQL did not raise for an error packet")
