"""Database URLs, in SQLAlchemy's form."""

import os
import re
from collections.abc import Mapping
from ipaddress import ip_address
from typing import Self
from urllib.parse import parse_qsl, unquote

from attrs import field, frozen

from levada.errors import JobError, Problem
from levada_toolkit.secrets import is_secret_name
from levada_toolkit.values import Url

_HIGHEST_PORT = 65_535
# Settings that are in the label, or say only how to connect. Any other may choose what is reached.
_NO_CHOICE = re.compile(
    r"(?i)host|port|dbname|unix.socket|charset|client_encoding|local.infile|channel_binding"
    r"|target_session_attrs|load_balance_hosts|passfile|require_?(auth|peer)|(gss|krb).*"
    r"|.*(application_name|ssl|tls|timeout|keepalive).*"
)
# In PostgreSQL's `options`, a built-in parameter other than those that choose a schema or a user.
_TUNING = re.compile(
    r"(?i)(-c\s*|--)(?!search.path|role|session.authorization|cluster)[\w-]+=(\\.|\S)*\s*"
)
_PASSWORD = re.compile(r"(?i)\b(pwd|password)=(\{(\}\}|[^}])*\}|[^;]*)")
_URL = re.compile(
    r"(?P<scheme>[A-Za-z][\w+.-]*)://((?P<user>[^:/]*)(:(?P<password>[^/]*))?@)?"
    r"(?P<host>\[[^\]]+\]|[^/:?]*)(:(?P<port>\d{1,5}))?(/(?P<database>[^?]*))?(\?(?P<query>.*))?"
)


@frozen
class Address:
    url: str = field(repr=False)
    scheme: str  # The engine's own, however the URL has it.
    user: str
    password: str = field(repr=False)
    host: str
    port: int | None
    database: str  # Of a file, the real path.
    settings: Mapping[str, str] = field(repr=False)  # What follows `?`.
    label: str  # The same for each spelling of one database, and without credentials.
    home: str | None = None  # The step's schema, for a server where that can stand for `database`.

    @classmethod
    def of(
        cls, url: Url, scheme: str = "", default_port: int | None = None, is_file: bool = False
    ) -> Self:
        if not (match := _URL.fullmatch(url)):
            example = "sqlite:///shop.db or postgresql://user:password@host/shop"
            hint = "Percent-encode any / in a password."
            raise JobError(Problem(f"expected a database URL such as {example}. {hint}", ("url",)))
        parts = match.groupdict("")
        if int(parts["port"] or 0) > _HIGHEST_PORT:
            raise JobError(Problem(f"a port is at most {_HIGHEST_PORT}.", ("url",)))
        scheme = scheme or parts["scheme"].lower().partition("+")[0]
        host, database = unquote(parts["host"].strip("[]")), unquote(parts["database"])
        port, settings = (
            int(parts["port"]) if parts["port"] else None,
            dict(parse_qsl(parts["query"])),
        )
        if is_file:
            if host or database in ("", ":memory:"):
                forms = f"{scheme}:///relative.db or {scheme}:////absolute/path.db"
                raise JobError(Problem(f"names no file. Write {forms}.", ("url",)))
            path = os.path.expanduser(parts["database"])
            database = os.path.realpath(os.path.join(url.folder or "", path))
            label = f"{scheme}:///{database}"
        else:
            server = settings.get("host") or settings.get("unix_socket") or host
            if given := settings.get("port") or port or default_port:
                server += f":{given}"
            label = f"{scheme}://{server}/{settings.get('dbname') or database}"
        login = unquote(parts["user"]), unquote(parts["password"])
        return cls(str(url), scheme, *login, host, port, database, settings, label)

    def __str__(self) -> str:
        return self.label

    @property
    def login(self) -> str:
        """The user, and settings such as `service`, which may lead to another place."""
        options = _TUNING.sub("", self.settings.get("options", "")).strip()
        chosen = (
            f"{name}={_PASSWORD.sub('', value)}"
            for name, value in sorted({**self.settings, "options": options}.items())
            if value and not (_NO_CHOICE.fullmatch(name) or is_secret_name(name))
        )
        return " ".join([self.user, *(() if os.path.isabs(self.database) else chosen)])

    @staticmethod
    def is_local(host: str) -> bool:
        """Whether a host is this machine, by a socket or loopback."""
        try:
            return ip_address(host).is_loopback or ip_address(host).is_unspecified
        except ValueError:
            return host.lower() in ("", "localhost", "localhost.") or host.startswith(("/", "@"))
