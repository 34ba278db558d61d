"""One table's settled records, on disk or passing through."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any

import pyarrow as pa

from levada.contract import Stopped
from levada_engine.running.spool import Piece, Spool
from levada_toolkit.columns import (
    MAX_CELLS,
    POSITION,
    empty_batch,
    is_settled,
)
from levada_toolkit.settle import Settler
from levada_toolkit.threads import ordered_map

BATCH_ROWS = 32_768
BATCH_BYTES = 4 * 2**20
POSITION_FIELD = pa.field(POSITION, pa.int64())
Loader = Callable[[], pa.RecordBatch]
Mask = Callable[[int, int], pa.Array]  # For so many rows from a start, which are wanted.


def without_position(batch: pa.RecordBatch) -> pa.RecordBatch:
    return batch.remove_column(batch.num_columns - 1)


def with_position(batch: pa.RecordBatch, positions: pa.Array) -> pa.RecordBatch:
    return batch.append_column(POSITION_FIELD, positions)


def concatenated(batches: list[pa.RecordBatch]) -> pa.RecordBatch:
    return batches[0] if len(batches) == 1 else pa.concat_batches(batches)


def close_if_idle(reading: Generator[Any, None, None]) -> None:
    """One that another thread is still running cannot be closed."""
    if not reading.gi_running:  # type: ignore[attr-defined]
        reading.close()


class Spooled:
    """Can be read any number of times. Its schema is settled over all that was added."""

    def __init__(self, spool: Spool, flatten_depth: int | None = None) -> None:
        self.spool, self.settler = spool, Settler(flatten_depth)
        self.schema: pa.Schema = None
        self.rows: int | None = None
        self.size = 0  # In bytes, about.
        self._groups: list[list[Piece]] = []
        for split, part in spool.parts.items():
            for number, piece in enumerate(part.pieces):
                self.prepared(spool.load([piece])[0], (split, number))

    def prepared(self, batch: pa.RecordBatch, rank: tuple[int, ...]) -> pa.RecordBatch:
        """The batch as the spool takes it. This is the costly part, and any thread may do it."""
        positions = batch[POSITION]
        return with_position(self.settler.add(without_position(batch), rank, positions), positions)

    def settle(self) -> "Spooled":
        self.spool.close()
        pieces = self.spool.pieces()
        schema = self.settler.settle(
            lambda: (without_position(self.spool.load([piece])[0]) for piece in pieces)
        )
        self.schema, self.rows = schema.append(POSITION_FIELD), sum(p.rows for p in pieces)
        rows = size = self.size = 0
        for piece in (piece for piece in pieces if piece.rows):
            # Conforming adds the columns that a piece lacks, which take room too.
            weight = max(piece.size, piece.rows * self.settler.width * 4)
            if not self._groups or rows + piece.rows > BATCH_ROWS or size + weight > BATCH_BYTES:
                self._groups.append([])
                rows = size = 0
            self._groups[-1].append(piece)
            rows, size, self.size = rows + piece.rows, size + weight, self.size + weight
        return self

    def _load(self, pieces: list[Piece], rows: slice | None = None) -> pa.RecordBatch:
        runs: list[list[pa.RecordBatch]] = []
        for stored in self.spool.load(pieces):
            batch = stored if rows is None else pa.concat_batches([stored[rows]])
            if not runs or not runs[-1][0].schema.equals(batch.schema, check_metadata=True):
                runs.append([])
            runs[-1].append(batch)
        batches = list(map(concatenated, runs))
        positions = pa.concat_arrays([batch[POSITION] for batch in batches])
        return with_position(self.settler.conform(*map(without_position, batches)), positions)

    def sized_loaders(self) -> Iterator[tuple[int, Loader]]:
        if not self._groups:
            yield 0, partial(empty_batch, self.schema)
        most = MAX_CELLS // max(self.settler.width, 1)
        for pieces in self._groups:
            if pieces[0].rows <= most:
                yield sum(piece.rows for piece in pieces), partial(self._load, pieces)
                continue
            # Narrow records of a very wide table. Such a piece is alone in its group.
            for start in range(0, rows := pieces[0].rows, most):
                yield (
                    min(most, rows - start),
                    partial(self._load, pieces, slice(start, start + most)),
                )

    def loaders(self) -> Iterator[Loader]:
        return (load for _, load in self.sized_loaders())

    def _masked(self, mask: Mask) -> Iterator[tuple[Loader, pa.Array]]:
        start = 0
        for rows, load in self.sized_loaders():
            yield load, mask(start, rows)
            start += rows

    def mapped(
        self, mask: Mask, compute: Callable[[pa.RecordBatch, pa.Array], pa.Array], kind: pa.DataType
    ) -> Iterator[pa.Array]:
        """A value for each row; nulls for a batch in which no row is wanted."""

        def one(pair: tuple[Loader, pa.Array]) -> pa.Array:
            load, wanted = pair
            return compute(load(), wanted) if wanted.true_count else pa.nulls(len(wanted), kind)

        return ordered_map(one, self._masked(mask))

    def only(self, mask: Mask, first: Sequence[pa.RecordBatch] = ()) -> "Records":
        """Some of its rows, after the batches `first`."""

        def filtered(load: Loader, wanted: pa.Array) -> pa.RecordBatch:
            return load().filter(wanted) if wanted.false_count else load()

        parts = [(load, wanted) for load, wanted in self._masked(mask) if wanted.true_count]
        loaders: list[Loader] = [partial(concatenated, [batch]) for batch in first]
        loaders += [partial(filtered, *part) for part in parts]
        rows = sum(map(len, first)) + sum(wanted.true_count for _, wanted in parts)
        return Chosen(self.schema, rows, loaders or [partial(empty_batch, self.schema)])

    def chosen(self, mask: Mask) -> Iterator[pa.RecordBatch]:
        return iter(self.only(mask))

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        return (load() for load in self.loaders())


class Chosen:
    def __init__(self, schema: pa.Schema, rows: int, loaders: list[Loader]) -> None:
        self.schema, self.rows, self._loaders = schema, rows, loaders

    def loaders(self) -> Iterator[Loader]:
        return iter(self._loaders)

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        return (load() for load in self._loaders)


class Streamed:
    """Can be read once."""

    rows = None

    def __init__(self, first: pa.RecordBatch, rest: Iterator[pa.RecordBatch]) -> None:
        self.first, self.schema = first, first.schema
        self._batches = chain([first], map(self._checked, rest))

    def _checked(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        if not batch.schema.equals(self.schema):
            found, first = (
                without_position(empty_batch(s)).schema for s in (batch.schema, self.schema)
            )
            raise ValueError(
                f"promised one fixed schema, "
                f"but {found.names} {found.types} followed {first.names} {first.types}"
            )
        return batch

    def loaders(self) -> Iterator[Loader]:
        return (partial(concatenated, [batch]) for batch in self._batches)

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        return self._batches


Records = Spooled | Chosen | Streamed


def records_of(
    batches: Iterator[pa.RecordBatch],
    may_stream: bool,
    spool: Callable[[], Spool],
    flatten_depth: int | None = None,
) -> Records:
    """Streams batches whose schema is fixed and settled; spools any others."""
    first = next(batches, None)
    if first is not None and may_stream and all(map(is_settled, first.schema)):
        return Streamed(first, batches)
    return spooled(chain([] if first is None else [first], batches), spool(), flatten_depth)


def spooled(batches: Iterable[pa.RecordBatch], spool: Spool, flatten_depth: int | None) -> Spooled:
    records = Spooled(spool, flatten_depth)
    # An earlier attempt's rows keep their order, on which a target's own log may rely.
    complete = spool.parts[0].stopped is not None
    for number, batch in enumerate(batches):
        if not complete:
            spool.append(0, records.prepared(batch, (0, number)))
    spool.end(0, Stopped(""))
    return records.settle()
