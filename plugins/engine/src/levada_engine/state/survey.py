"""One pass over the cursors of a table's records."""

from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc

from levada.shape import Field
from levada_engine.running.records import Spooled, without_position
from levada_engine.running.scratch import Scratch
from levada_engine.state.cursor import Cursor, Cursors, reaches_point
from levada_engine.state.index import Flags
from levada_engine.state.model import Mark, value_of
from levada_engine.state.watermark import LOOKBACK_RECORDS, Clock, highest
from levada_toolkit.columns import POSITION, columns_of
from levada_toolkit.forms import as_json
from levada_toolkit.projection import Projection
from levada_toolkit.strings import concatenated, only, side_by_side

Reject = Callable[[pa.RecordBatch, dict[int, str]], None]


def row_of(values: pa.Array, extreme: Callable[[pa.Array], pa.Scalar]) -> int:
    return int(pc.equal(values, extreme(values)).index(True).as_py())


class Survey:
    """`newest` has the records with the highest cursors that are not in the future, in order."""

    def __init__(self, cursor: Cursor, clock: Clock, per: Sequence[str], scratch: Scratch) -> None:
        self.cursor, self._clock, self._columns = cursor, clock, scratch
        self._per = Projection([Field(name=name) for name in per]) if per else None
        self.newest: pa.RecordBatch = None
        self.tops: dict[str, Mark] = {}
        self.ascending = True
        self._future: Decimal | None = None
        self._least: str | None = None  # Of `newest`, once that is full.
        self._last: str | None = None
        self._reached: tuple[object, Flags] = None, Flags()

    def take(self, records: Spooled, valid: Flags, saved: Mark | None, reject: Reject) -> None:
        cursor = self.cursor
        for batch, wanted in valid.beside(records) if records.rows else ():
            found = cursor.of(batch)
            lacking = pc.indices_nonzero(pc.and_(wanted, found.values.is_null())).to_pylist()
            null = f'the cursor "{cursor.name}" is null'
            reject(batch, {row: found.misfits.get(row, null) for row in lacking})
            values = found.values if wanted.false_count == 0 else only(wanted, found.values)
            columns = {"values": values, "texts": found.texts, "positions": batch[POSITION]}
            self._columns.add(pa.record_batch(columns))
            if values.null_count == len(values):
                continue
            if self._last is None:
                low = found.texts[row_of(values, pc.min)].as_py()
                self._future = self._clock.future(saved.value if saved else low)
            self._follow(values.drop_null(), found.texts.filter(values.is_valid()))
            present = pc.and_not(values.is_valid(), self._in_the_future(values))
            self._keep_newest(batch.filter(pc.and_(present, cursor.reaches(values, self._least))))
            if self._per:
                self._note_tops(batch, found, present)

    def _in_the_future(self, values: pa.Array) -> pa.Array:
        if self._future is None or values.type == pa.string():
            return pa.repeat(False, len(values))
        return reaches_point(values, self._future, above=True)

    def _follow(self, values: pa.Array, texts: pa.Array) -> None:
        if self.ascending:
            goes_on = self.cursor.reaches(values[:1], self._last).true_count
            self.ascending = bool(goes_on and not pc.less(values[1:], values[:-1]).true_count)
        self._last = texts[-1].as_py()

    def _keep_newest(self, batch: pa.RecordBatch) -> None:
        if not batch.num_rows:
            return
        batch = batch if self.newest is None else pa.concat_batches([batch, self.newest])
        found = self.cursor.of(batch)
        rows = pc.array_sort_indices(found.values, order="descending")[:LOOKBACK_RECORDS]
        self.newest = batch.take(rows)
        if len(rows) == LOOKBACK_RECORDS:
            self._least = found.texts[rows[-1].as_py()].as_py()

    def _note_tops(self, batch: pa.RecordBatch, found: Cursors, present: pa.Array) -> None:
        assert self._per
        columns = columns_of(self._per.apply(without_position(batch))[0])
        texts = side_by_side([as_json(column).fill_null("null") for column in columns], ",")
        rows = pc.array_sort_indices(only(present, found.values))[: present.true_count]
        groups = concatenated("[", texts, "]").take(rows).to_pylist()
        for group, row in dict(zip(groups, rows.to_pylist(), strict=True)).items():
            self.tops[group] = highest(self.cursor, [self.tops.get(group), found.mark(row)])  # type: ignore[assignment]

    def check_filtered(self, since: Mark | None, valid: Flags, warn: Callable[[str], None]) -> None:
        """A few older records may come from a parameter that counts in days."""
        if not (asked := self.cursor.earliest_asked(since)):
            return
        rows = valid.count(1)
        if 2 * (older := rows - self.reaching(asked.value).count(1)) >= max(rows, 1):
            warn(
                f"{older:,} of {rows:,} records are older than was asked for, so the source seems "
                f'to ignore "{self.cursor.options.param}" (incremental.param). Check its name.'
            )

    def marks(self) -> tuple[Mark | None, Mark | None]:
        """The highest cursor, and the one LOOKBACK_RECORDS before it."""
        if self.newest is None:
            return None, None
        found = self.cursor.of(self.newest)
        return found.mark(0), found.mark(LOOKBACK_RECORDS - 1) if self._least else None

    def recent(self) -> pa.RecordBatch | None:
        """Those of the `newest` that may have changed during the read."""
        if not (top := self.marks()[0]) or (since := self._clock.lately(top.value)) is None:
            return self.newest
        return self.newest.filter(reaches_point(self.cursor.of(self.newest).values, since, True))

    def oldest(self) -> Mark | None:
        """Of the `newest`."""
        return None if self.newest is None else self.cursor.of(self.newest[-1:]).mark(0)

    def column(self, name: str) -> Iterator[pa.Array]:
        return (batch[name] for batch in self._columns)

    def reaching(self, value: str | None, above: bool = False) -> Flags:
        if self._reached[0] != (value, above):  # Mostly it is asked the same again.
            masks = (self.cursor.reaches(each, value, above) for each in self.column("values"))
            self._reached = (value, above), Flags.of(masks)
        return Flags(self._reached[1])

    def extremes(
        self, rows: Flags, extreme: Callable[[pa.Array], pa.Scalar]
    ) -> Iterator[str | None]:
        """The lowest or highest cursor among these rows, in each batch."""
        for batch in rows.chosen(self._columns):
            yield batch["texts"][row_of(batch["values"], extreme)].as_py() if len(batch) else None

    def postdating(self, mark: Mark | None) -> Flags:
        return self.reaching(value_of(mark), above=True)

    def postdated(self) -> Flags:
        return self.postdating(self.marks()[0])

    def highest(self, rows: Flags) -> str:
        return max(filter(None, self.extremes(rows, pc.max)), key=self.cursor.order)

    def lowest(self, rows: Flags) -> str | None:
        return min(filter(None, self.extremes(rows, pc.min)), key=self.cursor.order, default=None)
