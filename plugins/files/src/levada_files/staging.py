"""A local file that is written beside its target, and takes its name only when it is whole."""

import io
import os
import shutil
import stat
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain, takewhile
from pathlib import Path
from typing import IO, Any

from levada.contract import Context, Json
from levada.errors import LevadaError
from levada_toolkit.locks import Lock

_PREFIX, _SUFFIX, _LOCK = ".levada-", ".tmp", "lock"
_SWEEP_SECONDS = 0.5
_ATTEMPTS = 3
_WRITE_BEHIND_BYTES = 4 << 20


@contextmanager
def explained(verb: str, path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        place = error.filename if verb == "read" and error.filename else path
        raise LevadaError(f"cannot {verb} {place}: {error.strerror or error}.") from error


def version_of(status: os.stat_result) -> str:
    return f"{status.st_size}-{status.st_mtime_ns}"


class _Output(io.FileIO):
    """Names the target when the disk is full."""

    _unsent = 0

    def write(self, data: Any) -> int:
        with explained("write", self.name):
            count = super().write(data)
        self._unsent += count
        if self._unsent > _WRITE_BEHIND_BYTES and sys.platform == "linux":
            # This starts the disk's work now, so that the commit need not wait for all of it.
            with suppress(OSError):
                start = max(self.tell() - self._unsent, 0)
                os.posix_fadvise(self.fileno(), start, self._unsent, os.POSIX_FADV_DONTNEED)
            self._unsent = 0
        return count


class StagedFile:
    def __init__(self, context: Context, path: str, replace: bool) -> None:
        self._path, self._replace = path, replace
        self._target = Path(os.path.realpath(path))
        self._published: dict[str, Json] | None = None
        with explained("write", path):
            if not replace and self._target.exists():
                raise self._taken()
            folder = _above_partitions(self._target.parent)
            staging = context.shared(
                (_PREFIX, folder), lambda: _staging(folder, context.folder()), whole_run=True
            )
            self._temporary = staging / os.urandom(8).hex()
            output = _Output(self._temporary, "x")
        output.name = path
        self.file: IO[bytes] = io.BufferedWriter(output)

    def version(self) -> str:
        with explained("write", self._path):
            self.file.close()
            return version_of(self._temporary.stat())

    def publish(self) -> Mapping[str, Json]:
        if self._published is None:
            with explained("write", self._path):
                self.file.close()
                with self._temporary.open("ab") as written:
                    os.fsync(written.fileno())
                    size = written.tell()
                made = self._move()
            for folder in (self._target, *made):
                _sync(folder.parent)
            self._published = {"bytes": size}
        return self._published

    def discard(self) -> None:
        with suppress(OSError, LevadaError):
            self.file.close()
        with suppress(OSError):
            self._temporary.unlink()

    def _move(self) -> list[Path]:
        """Returns the folders that it had to make."""
        made = _missing(self._target.parent)
        for attempt in range(_ATTEMPTS):  # Another run may remove a partition as empty.
            try:
                if made or attempt:
                    self._target.parent.mkdir(parents=True, exist_ok=True)
                self._take_place() if self._replace else self._take_free_name()
                break
            except FileNotFoundError:
                if attempt == _ATTEMPTS - 1:
                    raise
        return made

    def _take_place(self) -> None:
        with suppress(FileNotFoundError):
            old = self._target.stat()
            if sys.platform != "win32":
                for owner, group in ((-1, old.st_gid), (old.st_uid, -1)):
                    with suppress(OSError):  # Only root may give a file away.
                        os.chown(self._temporary, owner, group)
            self._temporary.chmod(stat.S_IMODE(old.st_mode))
        self._temporary.replace(self._target)

    def _take_free_name(self) -> None:
        try:
            try:
                os.link(self._temporary, self._target)
            except OSError:  # The name is taken, or this file system has no hard links.
                self._target.touch(exist_ok=False)
                self._temporary.replace(self._target)
        except FileExistsError:
            raise self._taken() from None

    def _taken(self) -> LevadaError:
        return LevadaError(
            f"{self._path} already exists. To replace it, use `--mode replace` "
            "(`overwrite: true` in a job)."
        )


def _missing(folder: Path) -> list[Path]:
    """The folder and those above it, as far as they do not exist."""
    return list(takewhile(lambda each: not each.exists(), chain([folder], folder.parents)))


def _above_partitions(folder: Path) -> Path:
    """Thousands of folders like `day=1` share one staging folder, since each holds a lock open."""
    while "=" in folder.name:
        parent = folder.parent
        with suppress(FileNotFoundError):
            is_mounted = folder.stat().st_dev != parent.stat().st_dev
            if is_mounted or not os.access(parent, os.W_OK):
                break
        folder = parent
    return folder


def _sync(folder: Path) -> None:
    """Or a power cut could take the name back after a job's state has moved past its records."""
    with suppress(OSError):  # Not every system can.
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextmanager
def _staging(folder: Path, notes: Path) -> Iterator[Path]:
    """A private folder within `folder`. A lock tells it from one that a killed run left.

    A note of the same name says where it is, so that it goes with a killed run's spool.
    """
    names: list[str] = []
    with suppress(OSError):
        names = os.listdir(folder)
    for left in (folder / n for n in names if n.startswith(_PREFIX) and n.endswith(_SUFFIX)):
        with suppress(OSError):
            if not left.is_symlink() and (lock := Lock(left / _LOCK)).acquire():
                _remove(left, lock)
    missing = _missing(folder)
    with ExitStack() as stack:
        for path in reversed(missing):
            stack.callback(_remove_if_empty, path)
        while True:
            folder.mkdir(parents=True, exist_ok=True)
            staging = folder / f"{_PREFIX}{os.urandom(8).hex()}{_SUFFIX}"
            stack.callback((note := notes / staging.name).unlink, missing_ok=True)
            note.write_text(str(folder), "utf-8", "surrogateescape")
            staging.mkdir(0o700)
            stack.callback(_remove, staging, lock := Lock(staging / _LOCK))
            with suppress(OSError):  # Where it cannot be locked, no other run can lock it either.
                lock.acquire(_SWEEP_SECONDS)
            if staging.exists():  # Else another run took it for a leftover before it was locked.
                break
        yield staging


def _remove(staging: Path, lock: Lock) -> None:
    if sys.platform == "win32":  # There an open file cannot be removed.
        lock.release()
    shutil.rmtree(staging, ignore_errors=True)
    lock.release()


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
