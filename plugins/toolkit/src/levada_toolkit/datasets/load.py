"""The transaction of a writer whose path is a data set."""

import os
import shutil
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from itertools import count
from typing import IO, Protocol

from levada.contract import Context, Json, Receipt
from levada.errors import InDoubt, LevadaError
from levada_toolkit.datasets.encoding import Part
from levada_toolkit.datasets.layout import LAYOUT, Layout
from levada_toolkit.datasets.log import Load, Log
from levada_toolkit.files.destination import Destination
from levada_toolkit.files.publication import Publication
from levada_toolkit.files.staged import Staged
from levada_toolkit.globs import STATE_FOLDER
from levada_toolkit.streams import CHUNK_BYTES, scratch_file

_LISTED = 1000
_ATTEMPTS = 100


class TableChange(Protocol):
    root: str
    number: int  # Of the last load that it has seen.

    def look_again(self) -> None:
        """After another run's commit. Raises if the two do not go together."""

    def outcome(self) -> tuple[Layout | None, list[str]]:
        """The layout if it is new, and the files to remove."""


class DatasetLoad(Publication):
    """Nothing reaches the storage before `commit`."""

    def __init__(self, context: Context, log: Log) -> None:
        super().__init__(context)
        self.log, self.tables = log, dict[str, TableChange]()
        self._token, self._numbers = os.urandom(6).hex(), count(1)
        self._stem = f"part-{datetime.now(UTC):%Y%m%dT%H%M%S}-{self._token}"
        self._stack = ExitStack()
        self._pack: IO[bytes] | None = None
        self._new: list[dict[str, Json]] = []
        self._stored = ""
        self._load: Load | None = None  # Once it is committed.
        self._done: Receipt | None = None

    def stage(self, destination: Destination, table: str, part: int = 1) -> Staged:
        raise LevadaError(
            "this writer makes its files in a way of its own, so it has no data sets."
        )

    @property
    def pack(self) -> IO[bytes]:
        self._pack = self._pack or self._stack.enter_context(scratch_file(self.context))
        return self._pack

    def add(self, root: str, folder: str, suffix: str, part: Part) -> None:
        """Takes a finished file, unless it has no rows."""
        if not part.rows:
            part.discard()
            return
        name = f"{self._stem}-{folder.count('/')}-{next(self._numbers):05}.{suffix}"
        path, start = root + folder + name, self.pack.tell()
        with part.content as file:
            file.seek(0)
            shutil.copyfileobj(file, self.pack, CHUNK_BYTES)
        self._new.append({"path": path, "rows": part.rows, "bytes": self.pack.tell() - start})

    def _planned(self, number: int) -> Load:
        def short(path: str) -> str:
            return path.removeprefix(self.log.base)

        layouts, stale = {}, list(map(short, self.log.orphans(self._stored)))
        for table in self.tables.values():
            layout, gone = table.outcome()
            stale += map(short, gone)
            if layout:
                layouts[f"{short(table.root)}{LAYOUT}{number + 1:010}-{self._token}"] = (
                    layout.dumps()
                )
        return {
            "token": self._token,
            "pack": self._stored,
            "roots": list(map(short, self.tables)),
            "files": {short(file["path"]): file["bytes"] for file in self._new},
            "layouts": layouts,
            "stale": stale,
        }

    def _commit(self) -> None:
        for _ in range(_ATTEMPTS):
            numbers = {table.number for table in self.tables.values()}
            if len(numbers) == 1:
                if not (self._stored and self.log.folder.find(self.log.folder.path + self._stored)):
                    self._stored = self.log.store_pack(self.pack)
                load = self._planned(number := numbers.pop())
                if self.log.commit_load(number, load):
                    self._load = load
                    return
            for table in self.tables.values():
                table.look_again()
        raise LevadaError(f"other runs keep changing {self.log.base}. Run this one again.")

    def commit(self) -> Receipt:
        if self._done:
            return self._done
        if not self.tables:
            if self.log.is_changed:
                self.log.commit_load(0, None)
            self._done = Receipt("unchanged")
        else:
            self._commit()
            assert self._load
            try:
                self.log.carry_out(self._load, self.pack)
            except (LevadaError, OSError) as error:
                raise InDoubt(
                    f"{error} The load is committed, but only partly in place. The next run "
                    f"that writes to {self.log.base} finishes it."
                ) from error
            gone = [
                self.log.base + p for p in self._load["stale"] if STATE_FOLDER not in p.split("/")
            ]
            details = {"files": [each | {"outcome": "written"} for each in self._new[:_LISTED]]}
            counts = {"files_written": len(self._new), "files_removed": len(gone)}
            self._done = Receipt(details=details | counts | {"removed": gone[:_LISTED]})
        self.log.settle({})
        self._stack.close()
        return self._done

    def abort(self) -> Receipt | None:
        with suppress(OSError):
            self._stack.close()
        # A commit that ended in an error may have gone through all the same.
        if self._load or (self._stored and self.log.has(self._token)):
            return Receipt("in doubt", 0, in_doubt_count=sum(file["rows"] for file in self._new))
        if self._stored:
            self.log.folder.remove(self.log.folder.path + self._stored)
        self.log.abort()
        return None
