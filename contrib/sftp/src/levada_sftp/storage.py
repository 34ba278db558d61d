"""`sftp://user@host:port/path`."""

import stat
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, suppress
from typing import IO, ClassVar

from attrs import frozen
from paramiko import SFTPAttributes, SFTPClient

from levada.contract import Condition, Context, Entry, Storage, Upload
from levada.errors import LevadaError
from levada.hooks import hookimpl
from levada_sftp.connection import Address, Connection, Login
from levada_sftp.upload import SftpUpload
from levada_toolkit.globs import Glob
from levada_toolkit.streams import file_of

_WINDOW_BYTES = 4 << 20  # Asked for at once, so that distance does not set the speed.
TICK_SECONDS = 1  # Of a file's time.


@frozen
class SftpStorage(Login, Storage):
    """Files on an SFTP server whose host key is known. Output appears by rename."""

    conditions: ClassVar[frozenset[str]] = frozenset({"if_absent", "overwrite"})

    def find(self, context: Context, pattern: str) -> Sequence[Entry]:
        address = Address.of(pattern)
        with self._connection(context, address).using("list", pattern) as sftp:
            found = _status(sftp, address.path)
            if found is None:
                glob = Glob.of(address.path)
            elif _is_folder(found):
                glob = Glob(address.path.removesuffix("/") + "/", ("**",))
            else:
                return [_entry(pattern, found)]
            files = _walk(sftp, glob, glob.prefix, ()) if _status(sftp, glob.prefix) else ()
            return sorted(_entry(address.origin + path, status) for path, status in files)

    def open(self, context: Context, entry: Entry) -> IO[bytes]:
        return file_of(_download(self._connection(context, Address.of(entry.path)), entry))

    def create(self, context: Context, path: str, condition: Condition) -> Upload:
        connection = self._connection(context, Address.of(path))
        return SftpUpload(connection, path, condition.kind != "if_absent", context.folder())

    def remove(self, context: Context, entry: Entry) -> None:
        address = Address.of(entry.path)
        with self._connection(context, address).using("remove", entry.path) as sftp:
            if found := _status(sftp, address.path):
                _require_version(entry, found, "It was left as it is.")
                sftp.remove(address.path)

    def _connection(self, context: Context, address: Address) -> Connection:
        key = ("sftp", address.origin, self.password and self.password.reveal(), repr(self))
        return context.shared(key, lambda: closing(Connection(self, address)))


def _status(sftp: SFTPClient, path: str) -> SFTPAttributes | None:
    with suppress(FileNotFoundError):
        return sftp.stat(path)
    return None


def _is_folder(status: SFTPAttributes) -> bool:
    return stat.S_ISDIR(status.st_mode or 0)


def _entry(url: str, status: SFTPAttributes) -> Entry:
    return Entry(url, status.st_size, f"{status.st_size}-{status.st_mtime}")


def _require_version(entry: Entry, status: SFTPAttributes, advice: str) -> None:
    if entry.version not in (None, _entry(entry.path, status).version):
        raise LevadaError(f"{entry.path} has changed during the run. {advice}")


def _walk(
    sftp: SFTPClient, glob: Glob, folder: str, above: tuple[str, ...]
) -> Iterator[tuple[str, SFTPAttributes]]:
    if (real := sftp.normalize(folder)) in above:  # A link back to a folder above.
        return
    for status in sftp.listdir_attr(folder):
        path = folder + status.filename
        if not (glob.matches(path) or glob.enters(path)):
            continue
        if stat.S_ISLNK(status.st_mode or 0):
            status = _status(sftp, path) or status
        if _is_folder(status):
            yield from _walk(sftp, glob, path + "/", (*above, real)) if glob.enters(path) else ()
        elif glob.matches(path):
            yield path, status


def _download(connection: Connection, entry: Entry) -> Generator[bytes, None, None]:
    with connection.using("read", entry.path) as sftp:
        file = sftp.open(Address.of(entry.path).path, "rb")
        size, changed = (status := file.stat()).st_size or 0, status.st_mtime or 0
    # Until that second is over, the file could change again and keep its version.
    if 0 < (rest := changed + TICK_SECONDS - time.time()) <= 2 * TICK_SECONDS:
        time.sleep(rest)
    try:
        for start in range(0, size, _WINDOW_BYTES):
            wanted = min(_WINDOW_BYTES, size - start)
            with connection.using("read", entry.path):
                (chunk,) = file.readv([(start, wanted)])
            if len(chunk) != wanted:  # paramiko takes a lost connection for the file's end.
                raise LevadaError(f"{entry.path} broke off at byte {start + len(chunk):,}.")
            yield chunk
        with connection.using("read", entry.path):
            _require_version(entry, file.stat(), "Run again when its upload has ended.")
    finally:
        with suppress(LevadaError), connection.using("close", entry.path):
            file.close()


@hookimpl
def levada_storages() -> dict[str, type[Storage]]:
    return {"sftp": SftpStorage}
