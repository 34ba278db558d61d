"""Logs in to a server, but only once its host key is known to be the right one."""

import logging
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple, Self
from urllib.parse import unquote, urlsplit

import paramiko
from attrs import frozen
from paramiko.pkey import UnknownKeyType

from levada.errors import JobError, LevadaError, Problem
from levada.options import option
from levada.secrets import Secret
from levada_toolkit.values import Location

FAILURES = (OSError, EOFError, paramiko.SSHException, paramiko.SFTPError)
# Without a handler, paramiko prints a traceback for each failure that it also raises.
logging.getLogger("paramiko").addHandler(logging.NullHandler())


@frozen(slots=False)
class Login:
    username: str | None = option(None, help="The user, unless the URL names one.")
    password: Secret | None = option(None, help="The user's password.")
    private_key: Location | None = option(None, help="The file of the user's private key.")
    passphrase: Secret | None = option(None, help="What unlocks `private_key`.")
    host_key: str | None = option(None, help="The fingerprint of the server's key: `SHA256:...`.")
    known_hosts: Location | None = option(
        None, help="The file of trusted keys, if there is no `host_key`; `~/.ssh/known_hosts`."
    )
    timeout_seconds: float = option(30, help="How long the server may stay silent.", minimum=0.01)

    def __attrs_post_init__(self) -> None:
        if not (self.password or self.private_key):
            message = "is required, unless there is a `private_key`. The URL cannot hold it."
            raise JobError(Problem(message, ("password",)))
        if self.host_key is not None and not self.host_key.startswith("SHA256:"):
            message = "expected a fingerprint that starts with SHA256:, as `ssh-keygen -l` prints."
            raise JobError(Problem(message, ("host_key",)))


class Address(NamedTuple):
    origin: str
    path: str  # As it is written: `?` and `#` belong to it.
    host: str
    port: int
    user: str

    @classmethod
    def of(cls, url: str) -> Self:
        scheme, _, rest = url.partition("://")
        authority, _, path = rest.partition("/")
        try:
            parts = urlsplit(f"//{authority}")
            host, port = parts.hostname, parts.port
        except ValueError:
            host = None
        if not host:
            raise JobError(f"expected sftp://user@host:port/path, found {url}.")
        if parts.password is not None:  # A file's URL is stored, as in incremental state.
            raise JobError("an SFTP URL takes no password. Give it as `storage: {password: ...}`.")
        user = unquote(parts.username or "")
        return cls(f"{scheme}://{authority}", f"/{path}", host, port or 22, user)


class _Fingerprint(paramiko.MissingHostKeyPolicy):
    def __init__(self, expected: str | None) -> None:
        self._expected = expected

    def missing_host_key(
        self, client: paramiko.SSHClient, hostname: str, key: paramiko.PKey
    ) -> None:
        if key.fingerprint != self._expected:
            raise _untrusted(hostname, key, self._expected)


def _untrusted(host: str, key: paramiko.PKey, expected: str | None) -> LevadaError:
    return LevadaError(
        f"the {key.get_name()} host key of {host} is {key.fingerprint}, "
        f"{f'not the expected {expected}' if expected else 'which is not known'}. No login was "
        "tried. If the server's owner confirms that key, set `storage.host_key` to it."
    )


class Connection:
    """One SFTP session. paramiko's serves one thread at a time, so they take turns."""

    def __init__(self, login: Login, address: Address) -> None:
        self._client, self._lock = paramiko.SSHClient(), threading.RLock()
        # paramiko waits without limit for some of the replies that open a session.
        deadline = threading.Timer(4 * login.timeout_seconds, self.close)
        deadline.start()
        try:
            with _explained("connect to", address.origin):
                self._log_in(login, address)
                self._sftp = self._client.open_sftp()
                if channel := self._sftp.get_channel():
                    channel.settimeout(login.timeout_seconds)
        except BaseException:
            self.close()
            raise
        finally:
            deadline.cancel()

    @contextmanager
    def using(self, verb: str, url: str) -> Iterator[paramiko.SFTPClient]:
        with self._lock, _explained(verb, url):
            try:
                yield self._sftp
            except TimeoutError:  # Or each step of the clean-up would wait as long again.
                self.close()
                raise

    def close(self) -> None:
        self._client.close()

    def _log_in(self, login: Login, address: Address) -> None:
        if not (user := login.username or address.user):
            raise JobError(f"{address.origin} names no user. Set `storage.username`.")
        known = login.known_hosts or os.path.expanduser("~/.ssh/known_hosts")
        if not login.host_key and (login.known_hosts or os.path.exists(known)):
            with _explained("read", known):
                self._client.load_system_host_keys(known)
        self._client.set_missing_host_key_policy(_Fingerprint(login.host_key))
        try:
            self._client.connect(
                address.host,
                address.port,
                user,
                login.password.reveal() if login.password else None,
                _private_key(login),
                allow_agent=False,
                look_for_keys=False,
                timeout=login.timeout_seconds,
                banner_timeout=login.timeout_seconds,
                auth_timeout=login.timeout_seconds,
            )
        except paramiko.BadHostKeyException as error:
            raise _untrusted(address.host, error.key, error.expected_key.fingerprint) from None
        except paramiko.AuthenticationException as error:
            raise LevadaError(
                f'{address.origin} did not let "{user}" in: {str(error).rstrip(".")}. '
                "Check `storage.password` or `storage.private_key`."
            ) from None


def _private_key(login: Login) -> paramiko.PKey | None:
    if login.private_key is None:
        return None
    passphrase = login.passphrase.reveal().encode() if login.passphrase else None
    try:
        return paramiko.PKey.from_path(login.private_key, passphrase)  # type: ignore[arg-type]
    except (OSError, ValueError, TypeError, paramiko.SSHException, UnknownKeyType):
        raise LevadaError(
            f"{login.private_key} is no readable private key, or `passphrase` does not unlock it."
        ) from None


@contextmanager
def _explained(verb: str, place: str) -> Iterator[None]:
    try:
        yield
    except TimeoutError:
        raise LevadaError(f"cannot {verb} {place}: no answer within timeout_seconds.") from None
    except FAILURES as error:
        why = getattr(error, "strerror", None) or str(error) or "the connection was lost"
        raise LevadaError(f"cannot {verb} {place}: {why.rstrip(': .')}.") from error
