"""Addresses and TLS. Whoever can connect to a Dask cluster can run any code on it."""

import os
from urllib.parse import urlsplit

from distributed import Security

from levada.errors import JobError

HOW_TO_SET_UP = "LEVADA_TLS_CA_FILE, LEVADA_TLS_CERT and LEVADA_TLS_KEY"


def security_of(
    ca_file: str | None = None, cert: str | None = None, key: str | None = None
) -> Security | None:
    """From the arguments, else the environment, else Dask's configuration. None without TLS."""
    files = {
        "cert": cert or os.environ.get("LEVADA_TLS_CERT"),
        "key": key or os.environ.get("LEVADA_TLS_KEY"),
    }
    roles = ("client", "scheduler", "worker")
    given = {f"tls_{role}_{kind}": path for role in roles for kind, path in files.items()}
    given["tls_ca_file"] = ca_file or os.environ.get("LEVADA_TLS_CA_FILE")
    given = {name: path for name, path in given.items() if path}
    security = Security(require_encryption=True, **given)
    role = next((role for role in roles if getattr(security, f"tls_{role}_cert")), None)
    if not (security.tls_ca_file and role):
        if given:
            raise JobError("TLS needs both an authority's file and a certificate.")
        return None
    try:
        security.get_connection_args(role)
    except OSError as error:
        raise JobError(f"cannot load the TLS files: {error.strerror or error}.") from None
    return security


def address_of(text: str, security: Security | None) -> str:
    """A scheduler's address in full."""
    address = text if "://" in text else f"{'tls' if security else 'tcp'}://{text}"
    try:
        parts = urlsplit(address)
        valid = parts.scheme in ("tcp", "tls") and parts.hostname and parts.port
    except ValueError:
        valid = False
    if not valid:
        raise JobError(f'"{text}" is not a scheduler\'s address, such as tcp://127.0.0.1:8786.')
    if parts.scheme == "tls" and not security:
        raise JobError(f"{address} needs certificates. Set {HOW_TO_SET_UP}.")
    if parts.scheme == "tcp" and security:
        raise JobError(f"TLS is set up, and {address} would not use it. Write tls:// instead.")
    return address
