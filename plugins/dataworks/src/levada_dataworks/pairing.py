"""`transform: datax`: what lies between a script's reader and its writer."""

from collections.abc import Iterable, Iterator, Mapping
from typing import ClassVar, Literal

import pyarrow as pa
import pyarrow.compute as pc
from attrs import frozen

from levada.contract import Context, Dropped, Need, Transform
from levada.errors import JobError, Problem
from levada.hooks import hookimpl
from levada.options import option
from levada_dataworks.conversion import (
    Type,
    as_written,
    convert,
    is_already,
    is_moment,
    misfits_of,
    plain,
    text_of,
)
from levada_dataworks.moments import pieces_of
from levada_toolkit.columns import POSITION, Column, batch_of, columns_of, marked
from levada_toolkit.forms import whole
from levada_toolkit.projection import split_rows
from levada_toolkit.strings import only
from levada_toolkit.threads import ordered_map


@frozen
class Typed:
    type: Type | None = option(None, help="The script's type; unset, the value stays as it is.")
    format: str | None = option(None, help="A date's Java pattern, such as yyyy/MM/dd.")

    def __attrs_post_init__(self) -> None:
        pieces_of(self.format or "")


@frozen
class ReadColumn(Typed):
    position: int | None = option(None, help="The field to take; unset, this one's.", minimum=1)
    value: str | None = option(None, help="A constant, in place of a field.")


@frozen
class WrittenColumn(Typed):
    shorthand: ClassVar[str] = "name"
    name: str = option(help="The field's name in the output.")


@frozen
class Pairing(Transform):
    """Convert columns by DataX's rules, and pair them with a writer's by position."""

    columns: list[ReadColumn] = option([], help="The reader's columns; unset, every field.")
    into: list[WrittenColumn] = option([], help="The writer's columns; unset, column_1 and so on.")
    cells: bool = option(False, help="The fields are a text file's cells, so an empty one is text.")
    null_format: str | None = option(None, help="The cell that stands for null.")
    to: Literal["text", "json", "sql", "sqlite"] = option("sql", help="What the writer takes.")
    date_format: str | None = option(None, help="The Java pattern of dates that become text.")
    empty_as_null: bool = option(False, help="Give null for empty text.")
    timezone: str = option("Etc/GMT-8", help="The zone of times that have none.")

    def __attrs_post_init__(self) -> None:
        pieces_of(self.date_format or "")
        names = [column.name for column in self.into]
        if repeated := {name for name in names if names.count(name) > 1}:
            raise JobError(Problem(f'names "{min(repeated)}" twice.', ("into",)))

    @property
    def depends_on(self) -> Need:
        return "row"

    def apply(
        self, context: Context, inputs: Mapping[str, Iterable[pa.RecordBatch]]
    ) -> Iterator[pa.RecordBatch | Dropped]:
        for items in ordered_map(self._batch, next(iter(inputs.values()))):
            yield from items

    def _batch(self, batch: pa.RecordBatch) -> list[pa.RecordBatch | Dropped]:
        *fields, position = map(whole, columns_of(batch))
        assert position.field.name == POSITION
        rows, reasons = batch.num_rows, dict[int, str]()
        read = self.columns or [ReadColumn()] * (len(fields) or (0 if rows else len(self.into)))
        into = self.into or [WrittenColumn(name=f"column_{n}") for n in range(1, len(read) + 1)]
        if len(read) != len(into):
            raise JobError(
                f"the reader gives {len(read)} columns, and the writer has {len(into)}. "
                "They pair by position."
            )
        columns = []
        for index, (source, target) in enumerate(zip(read, into, strict=True)):
            given = self._given(source, index, fields, rows)
            column, misfits = self._paired(given, source, target)
            columns.append(Column(column.field.with_name(target.name), column.values))
            reasons = misfits | reasons
        paired = batch_of([*columns, position], rows)
        if not reasons:
            return [paired]
        dirty = sorted(reasons)
        dropped = Dropped(split_rows(batch, dirty)[1], [reasons[row] for row in dirty])
        return [dropped, split_rows(paired, dirty)[0]]

    def _given(self, source: ReadColumn, index: int, fields: list[Column], rows: int) -> Column:
        if source.value is not None:
            return Column(
                pa.field(f"column_{index + 1}", pa.string()), pa.repeat(source.value, rows)
            )
        number = source.position or index + 1
        if number <= len(fields):
            return fields[number - 1]
        if rows:
            raise JobError(f"there is no column {number}; the records have {len(fields)}.")
        return plain(pa.nulls(0, pa.string()))  # A source without records may declare none.

    def _paired(
        self, given: Column, source: ReadColumn, target: WrittenColumn
    ) -> tuple[Column, dict[int, str]]:
        name, zone, misfits = given.field.name, self.timezone, dict[int, str]()
        column, kind = given, source.type
        if self.cells:
            given, kind = plain(self._nulled(given.values.fill_null(""))), kind or "string"
            # Nulls in place of empty cells keep what the engine has learnt of the column true.
            column = (
                given if kind == "string" else column._replace(values=self._nulled(column.values))
            )
        if kind:
            column = self._converted(column, kind, source.format, target)
            expected = f"a {kind}" + (f" ({source.format})" if source.format else "")
            misfits = misfits_of(given, column.values, name, expected)
        if target.type:
            before, column = column, convert(column, target.type, None, zone)
            misfits = misfits_of(before, column.values, target.name, f"a {target.type}") | misfits
        if self._becomes_text(column, kind):
            before, column = column, plain(text_of(column, zone, target.format or self.date_format))
            misfits = misfits_of(before, column.values, name, "text in UTF-8") | misfits
        if self.empty_as_null and column.field.type == pa.string():
            column = column._replace(values=only(pc.not_equal(column.values, ""), column.values))
        # The target's keys are its own, whatever the source's were.
        typed = self.to in ("sql", "sqlite")
        field = marked(column.field, key=0, zone=zone) if typed else column.field
        return Column(field.with_nullable(True), column.values), misfits

    def _converted(
        self, column: Column, kind: Type, pattern: str | None, target: WrittenColumn
    ) -> Column:
        """As `convert`, without the work where the writer would get the same."""
        if not target.type and is_already(column, kind, pattern):
            if self.to == "sql" or (self.to == "sqlite" and kind != "date"):
                return column
            usual = self.to == "text" and not (target.format or self.date_format)
            if usual and (texts := as_written(column, kind)) is not None:
                return plain(texts)
        return convert(column, kind, pattern, self.timezone)

    def _nulled(self, cells: pa.Array) -> pa.Array:
        return (
            cells
            if self.null_format is None
            else only(pc.not_equal(cells, self.null_format), cells)
        )

    def _becomes_text(self, column: Column, kind: Type | None) -> bool:
        if self.to == "json":
            return is_moment(column) or column.field.type == pa.binary()
        # SQLite keeps dates as text, so there the script's format shows.
        return self.to == "text" or (self.to == "sqlite" and kind == "date")


@hookimpl
def levada_transforms() -> dict[str, type[Transform]]:
    return {"datax": Pairing}
