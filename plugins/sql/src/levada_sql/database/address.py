"""Database URLs.

They have SQLAlchemy's form. It is imported only for engines without a native path,
as loading it takes longer than a small job.
"""

import os
import re
from collections.abc import Mapping
from ipaddress import ip_address
from typing import Self
from urllib.parse import parse_qsl, unquote

from attrs import field, frozen

from levada.errors import JobError, Problem
from levada_toolkit.values import Url

_NATIVE = {
    "sqlite": r"sqlite(\+pysqlite)?",
    "postgres": r"postgres(ql)?(\+psycopg2?)?",
    "mysql": r"(mysql|mariadb)(\+pymysql)?",
}
_HIGHEST_PORT = 65_535
_URL = re.compile(
    r"(?P<scheme>[A-Za-z][\w+.-]*)://((?P<user>[^:/]*)(:(?P<password>[^/]*))?@)?"
    r"(?P<host>\[[^\]]+\]|[^/:?]*)(:(?P<port>\d{1,5}))?(/(?P<database>[^?]*))?(\?(?P<query>.*))?"
)


@frozen
class Address:
    url: str = field(repr=False)
    scheme: str
    family: str  # The package with its native path, or "generic".
    user: str
    password: str = field(repr=False)
    host: str
    port: int | None
    database: str  # For SQLite, the file's real path.
    settings: Mapping[str, str] = field(repr=False)

    @classmethod
    def of(cls, url: Url) -> Self:
        if not (match := _URL.fullmatch(url)):
            example = "sqlite:///shop.db or postgresql://user:password@host/shop"
            hint = "Percent-encode any / in a password."
            raise JobError(Problem(f"expected a database URL such as {example}. {hint}", ("url",)))
        parts = match.groupdict("")
        if int(parts["port"] or 0) > _HIGHEST_PORT:
            raise JobError(Problem(f"a port is at most {_HIGHEST_PORT}.", ("url",)))
        scheme = parts["scheme"].lower()
        family = next((k for k, known in _NATIVE.items() if re.fullmatch(known, scheme)), "generic")
        database = unquote(parts["database"])
        if family == "sqlite":
            if parts["host"] or database in ("", ":memory:"):
                forms = "sqlite:///relative.db or sqlite:////absolute/path.db"
                raise JobError(Problem(f"names no file. Write {forms}.", ("url",)))
            path = os.path.expanduser(parts["database"])
            database = os.path.realpath(os.path.join(url.folder or "", path))
        return cls(
            str(url),
            scheme,
            family,
            unquote(parts["user"]),
            unquote(parts["password"]),
            unquote(parts["host"].strip("[]")),
            int(parts["port"]) if parts["port"] else None,
            database,
            dict(parse_qsl(parts["query"])),
        )

    def __str__(self) -> str:
        """The same for each spelling of one database, and without credentials."""
        if self.family == "sqlite":
            return f"sqlite:///{self.database}"
        known = {"postgres": ("postgresql", 5432), "mysql": ("mysql", 3306)}
        scheme, port = known.get(self.family, (self.scheme.partition("+")[0], None))
        host = self.settings.get("host") or self.settings.get("unix_socket") or self.host
        given = self.settings.get("port") or self.port or port
        database = self.settings.get("dbname") or self.database
        return f"{scheme}://{host}{f':{given}' if given else ''}/{database}"

    @staticmethod
    def is_local(host: str) -> bool:
        """Whether a host is this machine, by a socket or loopback."""
        try:
            return ip_address(host).is_loopback or ip_address(host).is_unspecified
        except ValueError:
            return host.lower() in ("", "localhost", "localhost.") or host.startswith(("/", "@"))
