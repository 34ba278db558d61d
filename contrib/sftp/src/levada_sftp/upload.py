"""A file that waits on this machine, goes up under a hidden name, and is then renamed."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import IO

from paramiko import SFTPClient

from levada.contract import Json
from levada.errors import InDoubt, LevadaError
from levada_sftp.connection import FAILURES, Address, Connection

_BLOCK_BYTES = 32 << 10  # What every server takes in one request.
_WINDOW_BYTES = 64 * _BLOCK_BYTES


class SftpUpload:
    def __init__(self, connection: Connection, url: str, replace: bool, folder: Path) -> None:
        self._connection, self._url, self._replace = connection, url, replace
        self._target = PurePosixPath(Address.of(url).path)
        self._local = folder / f".levada-{os.urandom(8).hex()}.tmp"
        self._remote = str(self._target.parent / self._local.name)
        self._published: dict[str, Json] | None = None
        self.file: IO[bytes] = self._local.open("xb")

    def publish(self) -> Mapping[str, Json]:
        if self._published is None:
            self.file.close()
            with self._connection.using("write", self._url) as sftp:
                try:
                    _make_folder(sftp, self._target.parent)
                    size = self._send(sftp)
                    self._rename(sftp)
                except TimeoutError:
                    raise
                except BaseException:
                    with suppress(*FAILURES):
                        sftp.remove(self._remote)
                    raise
            self._published = {"bytes": size}
            self.discard()
        return self._published

    def discard(self) -> None:
        self.file.close()
        self._local.unlink(missing_ok=True)

    def _send(self, sftp: SFTPClient) -> int:
        """Unlike this, paramiko's `put` ignores the server's refusal of a block."""
        size = self._local.stat().st_size
        with self._local.open("rb") as local, sftp.open(self._remote, "wb", 0) as remote:
            while block := local.read(_BLOCK_BYTES):
                # A write that is not pipelined checks the replies to all before it.
                remote.set_pipelined(local.tell() < size and local.tell() % _WINDOW_BYTES > 0)
                remote.write(block)
        if (arrived := sftp.stat(self._remote).st_size) != size:
            raise OSError(f"{arrived} of its {size} bytes arrived")
        return size

    def _rename(self, sftp: SFTPClient) -> None:
        target, taken = str(self._target), None
        with suppress(FileNotFoundError):
            taken = sftp.stat(target)
        if taken and not self._replace:
            raise LevadaError(f"{self._url} already exists. Replace it with `--mode replace`.")
        if taken and taken.st_mode:  # A private file must not become readable by all.
            with suppress(PermissionError):
                sftp.chmod(self._remote, taken.st_mode & 0o777)
        try:
            # The protocol's own rename refuses a name that was taken meanwhile.
            (sftp.posix_rename if taken else sftp.rename)(self._remote, target)
        except FAILURES as error:
            try:
                sftp.stat(self._remote)
            except FAILURES:
                raise InDoubt(
                    f"the server did not confirm that {self._url} was written. Look at it, and "
                    f"delete {self._remote} if that is still there."
                ) from error
            raise


def _make_folder(sftp: SFTPClient, folder: PurePosixPath) -> None:
    try:
        sftp.stat(str(folder))
    except FileNotFoundError:
        if folder != folder.parent:
            _make_folder(sftp, folder.parent)
        sftp.mkdir(str(folder))
