"""`old-storage://`."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, ClassVar

from attrs import frozen
from levada.contract import Condition, Context, Entry, Json, Storage, Upload
from levada.errors import LevadaError
from levada.hooks import hookimpl
from levada.options import option
from levada_toolkit.globs import Glob
from levada_toolkit.values import Location


class StagedFile:
    """Written under a hidden name, which no glob matches, and renamed when it is whole."""

    def __init__(self, target: Path, replace: bool) -> None:
        target.parent.mkdir(parents=True, exist_ok=True)
        self._target, self._replace, self._published = target, replace, False
        self._hidden = target.with_name(f".{os.urandom(8).hex()}.tmp")
        self.file: IO[bytes] = self._hidden.open("xb")

    def publish(self) -> Mapping[str, Json]:
        if not self._published:
            self.file.close()
            try:
                (os.replace if self._replace else os.link)(self._hidden, self._target)
            except FileExistsError:
                raise LevadaError(f"{self._target} already exists.") from None
            self._published = True
            self.discard()
        return {"bytes": self._target.stat().st_size}

    def discard(self) -> None:
        self.file.close()
        self._hidden.unlink(missing_ok=True)


@frozen
class OldStorageStorage(Storage):
    """Files under one folder of this machine."""

    conditions: ClassVar[frozenset[str]] = frozenset({"if_absent", "overwrite"})
    root: Location | None = option(None, help="The folder; unset, the working folder.")

    def find(self, context: Context, pattern: str) -> Sequence[Entry]:
        if self._local(pattern).is_file():
            return [self._entry(pattern)]
        glob = Glob.of(pattern)
        folder = self._local(glob.prefix)
        files = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
        urls = sorted(glob.prefix + path.as_posix() for path in files)
        return [self._entry(url) for url in urls if glob.matches(url)]

    def open(self, context: Context, entry: Entry) -> IO[bytes]:
        return self._local(entry.path).open("rb")

    def create(self, context: Context, path: str, condition: Condition) -> Upload:
        return StagedFile(self._local(path), replace=condition.kind != "if_absent")

    def remove(self, context: Context, entry: Entry) -> None:
        self._local(entry.path).unlink(missing_ok=True)

    def _entry(self, url: str) -> Entry:
        status = self._local(url).stat()
        return Entry(url, status.st_size, f"{status.st_size}-{status.st_mtime_ns}")

    def _local(self, url: str) -> Path:
        root = Path(self.root or ".").resolve()
        path = (root / url.partition("://")[2]).resolve()
        if not path.is_relative_to(root):
            raise LevadaError(f"{url} lies outside {root}.")
        return path


@hookimpl
def levada_storages() -> dict[str, type[Storage]]:
    return {"old-storage": OldStorageStorage}
