"""Opens PyMySQL connections."""

import os
import re
import ssl
from contextlib import suppress
from typing import Any

import pymysql
from pymysql.constants import CLIENT

from levada.errors import JobError, Problem, suggest
from levada_sql.database import GRACE_SECONDS, Address, Answer, Database, DatabaseError
from levada_sql.engines.mysql.internals import Connection

_FLAGS = ("ssl_disabled", "ssl_verify_cert", "ssl_verify_identity")
_SWITCH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_FILES = ("ssl_ca", "ssl_cert", "ssl_key")
_TEXTS = (*_FILES, "unix_socket", "ssl_key_password", "user", "password")
_OTHERS_TLS = ("ssl", "tls", "useSSL", "requireSSL")  # As other drivers' URLs have it.
# The client's `--ssl-mode`, in terms of the flags.
_MODES: dict[str, dict[str, bool]] = {
    "DISABLED": {"ssl_disabled": True},
    "PREFERRED": {"ssl_verify_cert": False, "is_optional": True},
    "REQUIRED": {"ssl_verify_cert": False, "is_optional": False},
    "VERIFY_CA": {"ssl_verify_cert": True, "ssl_verify_identity": False, "is_optional": False},
    "VERIFY_IDENTITY": {"ssl_verify_identity": True, "is_optional": False},
}


def settings(address: Address) -> dict[str, Any]:
    """The URL's query as arguments. The character set is always utf8mb4."""
    chosen: dict[str, Any] = {}
    for given, value in address.settings.items():
        name = given.replace("-", "_")
        if name in _FILES and not os.path.isfile(value):
            raise JobError(Problem(f"`{name}`: there is no file {value}.", ("url",)))
        if name in _TEXTS:
            chosen[name] = value
        elif name in _FLAGS and value.lower() in _SWITCH:
            chosen[name] = _SWITCH[value.lower()]
        elif name in _FLAGS:
            raise JobError(Problem(f'`{name}` takes true or false, not "{value}".', ("url",)))
        elif name.lower() in ("ssl_mode", "sslmode"):
            if (mode := _MODES.get(value.upper().replace("-", "_"))) is None:
                raise JobError(Problem(f"`{given}` is one of {', '.join(_MODES)}.", ("url",)))
            chosen |= mode
        elif name == "connect_timeout" and value.isdigit():
            chosen[name] = max(int(value), 1)
        elif name not in ("charset", "local_infile"):
            hint = suggest(name, [*_TEXTS, *_FLAGS, "ssl-mode", "connect_timeout"])
            hint = "TLS is chosen by `ssl-mode`." if name in _OTHERS_TLS else hint
            raise JobError(Problem(f'"{given}={value}" is not a setting. {hint}', ("url",)))
    return chosen


def _tls(chosen: dict[str, Any], local: bool) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    asked = chosen.get("ssl_verify_identity")
    verifies = asked or chosen.get("ssl_verify_cert", "ssl_ca" in chosen or not local)
    context.check_hostname = verifies and asked is not False
    if not verifies:
        context.verify_mode = ssl.CERT_NONE
    elif "ssl_ca" in chosen:
        context.load_verify_locations(chosen["ssl_ca"])
    else:
        context.load_default_certs()
    if "ssl_cert" in chosen:
        password = chosen.get("ssl_key_password", "")  # None would prompt for one.
        context.load_cert_chain(chosen["ssl_cert"], chosen.get("ssl_key"), password)
    return context


def isolation(db: Database, is_mariadb: bool) -> str:
    """For a load. InnoDB writes nothing at READ COMMITTED to a log of statements."""
    told: list[Answer] = []
    if db.writes:
        has_ids = "0" if is_mariadb else "@@enforce_gtid_consistency = 'ON'"
        asking = f"SELECT @@log_bin AND @@binlog_format = 'STATEMENT', {has_ids}"
        db.defer([(asking,)], told.extend, lambda _: None, is_atomic=True)  # It is deprecated.
    db.flush()
    logs_statements, has_ids = map(str, told[0].rows[0] if told else "00")
    if logs_statements == has_ids == "1":  # A transaction could then have no temporary table.
        with suppress(DatabaseError):
            db.execute("SET SESSION binlog_format = ROW")
            logs_statements = "0"
    # At REPEATABLE READ, it would not see the state that another run has just saved.
    return "SERIALIZABLE" if logs_statements == "1" else "READ COMMITTED"


def has_vectors(opened: Connection) -> bool:
    told = opened.get_server_info().removeprefix("5.5.5-")
    version = tuple(map(int, re.findall(r"\d+", told)[:2]))
    return version >= ((11, 7) if "MariaDB" in told else (9,))


def connect(
    address: Address, timeout_seconds: float, connect_seconds: int, pipelines: bool
) -> Connection:
    """Its rows hold text or bytes, for Arrow to convert."""
    arguments = {
        "host": address.host or None,
        "port": address.port or 0,
        "user": address.user or None,
        "password": address.password.encode(),
        "database": address.database or None,
        "connect_timeout": connect_seconds,
        **settings(address),
    }
    local = "unix_socket" in arguments or address.is_local(address.host)
    tls, is_optional = _tls(arguments, local), arguments.pop("is_optional", local)
    if is_optional and arguments.get("ssl_verify_cert") is False:
        del arguments["ssl_verify_cert"]
    return Connection(
        tls,
        arguments["connect_timeout"],
        **arguments,
        ssl=None if is_optional else tls,  # Given this, PyMySQL refuses a server without TLS.
        charset="utf8mb4",
        conv=dict(pymysql.converters.encoders),
        client_flag=CLIENT.LOCAL_FILES | CLIENT.FOUND_ROWS | CLIENT.MULTI_STATEMENTS * pipelines,
        read_timeout=timeout_seconds + GRACE_SECONDS,
        write_timeout=timeout_seconds + GRACE_SECONDS,
        program_name="levada",
    )
