"""Opens PyMySQL connections."""

import os
import ssl
from typing import Any

import pymysql
from pymysql.constants import CLIENT

from levada.errors import JobError, Problem, suggest
from levada_sql.database import GRACE_SECONDS, Address
from levada_sql.engines.mysql.internals import Connection

_FLAGS = ("ssl_disabled", "ssl_verify_cert", "ssl_verify_identity")
_SWITCH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_FILES = ("ssl_ca", "ssl_cert", "ssl_key")
_TEXTS = (*_FILES, "unix_socket", "ssl_key_password", "user", "password")


def settings(address: Address) -> dict[str, Any]:
    """The URL's query as arguments. The character set is always utf8mb4."""
    chosen: dict[str, Any] = {}
    for name, value in address.settings.items():
        if name in _FILES and not os.path.isfile(value):
            raise JobError(Problem(f"`{name}`: there is no file {value}.", ("url",)))
        if name in _TEXTS:
            chosen[name] = value
        elif name in _FLAGS and value.lower() in _SWITCH:
            chosen[name] = _SWITCH[value.lower()]
        elif name in _FLAGS:
            raise JobError(Problem(f'`{name}` takes true or false, not "{value}".', ("url",)))
        elif name == "connect_timeout" and value.isdigit():
            chosen[name] = max(int(value), 1)
        elif name not in ("charset", "local_infile"):
            hint = suggest(name, [*_TEXTS, *_FLAGS, "connect_timeout"])
            raise JobError(Problem(f'"{name}={value}" is not a setting. {hint}', ("url",)))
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
    tls = _tls(arguments, local)
    return Connection(
        tls,
        arguments["connect_timeout"],
        **arguments,
        ssl=None if local else tls,  # Given this, PyMySQL refuses a server without TLS.
        charset="utf8mb4",
        conv=dict(pymysql.converters.encoders),
        client_flag=CLIENT.LOCAL_FILES | CLIENT.FOUND_ROWS | CLIENT.MULTI_STATEMENTS * pipelines,
        read_timeout=timeout_seconds + GRACE_SECONDS,
        write_timeout=timeout_seconds + GRACE_SECONDS,
        program_name="levada",
    )
