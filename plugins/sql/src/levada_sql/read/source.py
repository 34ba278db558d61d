"""A step's snapshot of its database, opened when it is needed."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Self, cast

import pyarrow as pa

from levada.contract import Context
from levada.errors import LevadaError
from levada_sql import connection
from levada_sql.database import (
    Address,
    ChangeLog,
    Database,
    Definition,
    Name,
    Selection,
    Snapshot,
    Table,
)
from levada_sql.read.timeout import timed
from levada_sql.seats import Seats
from levada_toolkit.machine import cores

CONNECTIONS = 4


class Source:
    def __init__(
        self,
        context: Context,
        address: Address,
        timeout_seconds: float,
        view: Callable[[Database], Snapshot],
    ) -> None:
        self._context, self.address = context, address
        self.timeout_seconds, self._view = timeout_seconds, view
        self._snapshot: Snapshot | None = None
        self._open, self._lock = ExitStack(), threading.Lock()
        self.has_several = self.has_read = False
        # By each table's `schema` and `table`, as its reader has them.
        self.listed: dict[tuple[str | None, str | None], tuple[Name, Table]] = {}
        self.apart: set[Name] = set()  # Those that a pattern found in another schema.
        self.log: ChangeLog  # With `capture`.
        self._definitions: dict[Name, Definition] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._snapshot = None
        self._open.close()

    def snapshot(self) -> Snapshot:
        with self._lock:
            if self._snapshot is None:
                address, engine = self.address, connection.engine_of(self.address.url)
                if engine.is_file and not os.path.isfile(address.database):
                    raise LevadaError(f"there is no database file {address.database}.")
                address = connection.readable(self._context, address, self.timeout_seconds)
                db = Seats.of(self._context).take(address, self.timeout_seconds, False, self._leave)
                self._snapshot = self._open.enter_context(self._view(db))
                self._snapshot.connections = self._context.concurrency or min(cores(), CONNECTIONS)
            return self._snapshot

    def reopened(self) -> Snapshot:
        """A later snapshot, in which the same tables are described anew."""
        self.__exit__()
        with (snapshot := self.snapshot()).lock:
            names = [name for name, _ in self.listed.values()]
            snapshot.db.memo.update(snapshot.db.describe_all(names).items())
        self.has_read = True
        return snapshot

    def batches(self, selection: Selection) -> Iterator[pa.RecordBatch]:
        return timed(snapshot := self.snapshot(), snapshot.batches(selection))

    def definition(self, name: Name, table: Table) -> Definition | None:
        """The first call asks about all the tables."""
        with (snapshot := self.snapshot()).lock:
            structure = cast(Database, snapshot.db).structure
            if self._definitions is None:
                tables = {structure.full(*each): each[1] for each in self.listed.values()}
                self._definitions = {each.name: each for each in structure.definitions(tables)}
            return self._definitions.get(structure.full(name, table))

    def _leave(self) -> None:
        """Not between two tables, which must come from one snapshot."""
        is_busy = self._snapshot and self._snapshot.lock.locked()
        if not (is_busy or (self.has_several and self.has_read)):
            self.__exit__()
