"""Files on this machine."""

import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import IO, ClassVar

from attrs import frozen

from levada.contract import Condition, Context, Entry, Storage, Upload
from levada.errors import LevadaError
from levada.hooks import hookimpl
from levada_files.staging import StagedFile, explained, version_of
from levada_files.stdio import HeldOutput
from levada_toolkit.globs import Glob, is_pattern


@frozen
class LocalStorage(Storage):
    """Files on this machine. Output appears by rename, whole or not at all."""

    conditions: ClassVar[frozenset[str]] = frozenset({"if_absent", "overwrite"})

    def find(self, context: Context, pattern: str) -> Sequence[Entry]:
        pattern = pattern.replace(os.sep, "/")
        with explained("read", pattern):
            if os.path.isdir(pattern):
                glob = Glob(pattern.removesuffix("/") + "/", ("**",))
            elif os.path.exists(pattern) or not is_pattern(pattern):
                try:
                    return [_entry(pattern)]
                except (FileNotFoundError, NotADirectoryError):
                    return []
            else:
                glob = _anchored(Glob.of(pattern))
            if not os.path.isdir(glob.prefix):
                return []
            paths = _walk(glob, glob.prefix, [os.path.realpath(glob.prefix)])
            return [_entry(path) for path in sorted(paths)]

    def open(self, context: Context, entry: Entry) -> IO[bytes]:
        with explained("read", entry.path):
            return open(entry.path, "rb")

    def create(self, context: Context, path: str, condition: Condition) -> Upload:
        is_taken = os.path.exists(path)
        if path.endswith("/") or (is_taken and os.path.isdir(path)):
            raise LevadaError(f"{path} is a folder. Name the file to write in it.")
        if is_taken and not os.path.isfile(path):
            return HeldOutput(context, path)  # A rename would take the place of a pipe or device.
        return StagedFile(context, path, replace=condition.kind != "if_absent")

    def coming_version(self, upload: Upload) -> str | None:
        return upload.version() if isinstance(upload, StagedFile) else None

    def remove(self, context: Context, entry: Entry) -> None:
        with explained("remove", entry.path), suppress(FileNotFoundError):
            os.remove(entry.path)
        with suppress(OSError):  # A partition without files would still look like a value.
            folder = os.path.dirname(entry.path)
            while "=" in os.path.basename(folder):
                os.rmdir(folder)
                folder = os.path.dirname(folder)


def _entry(path: str) -> Entry:
    status = os.stat(path)
    if not stat.S_ISREG(status.st_mode):
        return Entry(path)
    # A program can set a file's time back, but not the time of that change.
    return Entry(path, status.st_size, f"{version_of(status)}~{status.st_ctime_ns}")


def _anchored(glob: Glob) -> Glob:
    """A folder that is really named like `[2026] exports` is not a pattern."""
    while len(glob.parts) > 1 and os.path.isdir(glob.prefix + glob.parts[0]):
        glob = Glob(f"{glob.prefix}{glob.parts[0]}/", glob.parts[1:])
    return glob


def _walk(glob: Glob, folder: str, way: list[str]) -> Iterator[str]:
    """Unlike the standard library's glob, this fails on a folder that it may not read.

    `way` has the real paths of the folders that led here, so that a link back is not followed.
    """
    with os.scandir(folder) as listing:
        children = list(listing)
    for child in children:
        path = folder + child.name
        if not child.is_dir():
            if glob.matches(path) and (child.is_file() or child.is_symlink()):
                yield path
        elif glob.enters(path):
            may_be_link = child.is_symlink() or os.name == "nt"  # A junction is no symlink.
            real = os.path.realpath(path) if may_be_link else os.path.join(way[-1], child.name)
            if real not in way:
                yield from _walk(glob, path + "/", [*way, real])


@hookimpl
def levada_storages() -> dict[str, type[Storage]]:
    return {"file": LocalStorage}
