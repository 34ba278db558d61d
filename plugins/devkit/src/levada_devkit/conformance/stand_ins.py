"""The kit's own components: the other end of each job, and the faults."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
from attrs import frozen

from levada.contract import Context, Entry, Item, Reader, Split, Storage, Stream, Writer
from levada.errors import LevadaError
from levada.options import option
from levada_devkit.conformance.samples import Record
from levada_toolkit.streams import file_of

NAME = "levada-kit"  # Of the reader, the writer and the URL scheme.
BREAKING = "breaking"  # The host whose files break off.
FAULT = "a fault injected by the conformance kit"


class Fault(LevadaError):
    def __init__(self, message: str = FAULT) -> None:
        super().__init__(message)


def fail() -> None:
    raise Fault


def source(items: Callable[[Context], Iterable[Item]], fixed: bool = False) -> dict[str, Any]:
    return {"name": "source", "read": NAME, "items": items, "fixed": fixed}


def sink(into: list[Record] | None, target: str = "") -> dict[str, Any]:
    """A step that fills `into` as it commits. With None it fails instead, before any commit."""
    # The engine would copy a list.
    return {"name": "sink", "write": NAME, "into": lambda: into, "target": target}


def last_target(fails: bool) -> dict[str, Any]:
    """A second target of `source`, whose commit may fail once the first one has committed."""
    return sink([]) | {"from": "source", "before_commit": fail if fails else lambda: None}


@frozen
class Source(Reader):
    items: Any = option(help="Makes the items to yield, given the context.")
    fixed: bool = option(help="Whether they have one schema.")
    topic: str = option("", help="Another one is another selection.")
    version: str | None = option(None, help="Of its one split.")

    @property
    def fixed_schema(self) -> bool:
        return self.fixed

    def splits(self, context: Context) -> Sequence[Split]:
        return [Split(version=self.version)]

    def read(self, context: Context, split: Split) -> Iterator[Item]:
        yield from self.items(context)


class _Staged:
    def __init__(self, into: list[Record] | None, before_commit: Callable[[], None] | None) -> None:
        self.into, self.records, self._before_commit = into, list[Record](), before_commit

    def commit(self) -> None:
        if self._before_commit:
            self._before_commit()
        if self.into is not None:
            self.into[:] = self.records

    def abort(self) -> None:
        pass


@frozen
class Sink(Writer):
    into: Any = option(help="Gives the list to fill.")
    target: str = option("", help="Tells its state from that of other sinks.")
    before_write: Any = option(None, help="A function, which may fail.")
    before_commit: Any = option(None, help="A function, which may fail.")

    def begin(self, context: Context) -> _Staged:
        return _Staged(self.into(), self.before_commit)

    def write(self, transaction: _Staged, stream: Stream) -> None:
        if self.before_write:
            self.before_write()
        if transaction.into is None:
            raise Fault
        for batch in stream:
            transaction.records += batch.to_pylist()


@frozen
class Remote(Storage):
    """A local file by another scheme, which cannot seek, and may break off half way."""

    def find(self, context: Context, pattern: str) -> Sequence[Entry]:
        folder = Path(pattern.partition("://")[2].partition("/")[2])
        if not (pattern.endswith("/") and folder.is_dir()):
            return [Entry(pattern, version="1")]
        names = (path.relative_to(folder) for path in sorted(folder.rglob("*")) if path.is_file())
        return [Entry(pattern + name.as_posix(), version="1") for name in names]

    def open(self, context: Context, entry: Entry) -> IO[bytes]:
        host, _, path = entry.path.partition("://")[2].partition("/")
        content = Path(path).read_bytes()

        def chunks() -> Generator[bytes, None, None]:
            yield content[: len(content) // 2]
            if host == BREAKING:
                raise ConnectionResetError(FAULT)
            yield content[len(content) // 2 :]

        return file_of(chunks())


def in_pieces(
    batches: Iterable[pa.RecordBatch],
    rows: int,
    fail_after: int | None = None,
    fail: Callable[[], None] = fail,
) -> Iterator[pa.RecordBatch]:
    """Small slices, as the engine would gather the kit's few records into one batch."""
    count = 0
    for batch in batches:
        for start in range(0, batch.num_rows or 1, rows):
            if count == fail_after:
                fail()
            count += 1
            yield batch.slice(start, rows)


STAND_INS: dict[str, type] = {"reader": Source, "writer": Sink, "storage": Remote}
