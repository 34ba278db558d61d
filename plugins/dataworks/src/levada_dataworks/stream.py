"""`read: stream` makes up records, and `write: stream` prints them."""

import random
import re
import string
from collections.abc import Callable, Iterator
from datetime import timedelta
from functools import reduce
from typing import IO, ClassVar

import pyarrow as pa
import pyarrow.compute as pc
from attrs import frozen

from levada.contract import Context, Form, Item, Reader, Split, Stream, Writer
from levada.errors import JobError, Problem
from levada.hooks import hookimpl
from levada.options import option
from levada_dataworks import moments
from levada_dataworks.conversion import convert, plain
from levada_dataworks.pairing import Typed
from levada_toolkit.columns import Column, batch_of
from levada_toolkit.file_writer import STANDARD_OUTPUT, FileWriter
from levada_toolkit.strings import content
from levada_toolkit.values import Location

_BATCH_ROWS, _BATCH_BYTES, _MAX_LENGTH = 16_384, 4 << 20, 1 << 20
_ALPHABET = string.ascii_letters + string.digits
Maker = Callable[[random.Random, int], Column]


@frozen
class MadeColumn(Typed):
    value: str | None = option(None, help="A constant.")
    random: str | None = option(
        None, help="`a,b`: a range of numbers, dates or lengths, or the weights of false and true."
    )

    def __attrs_post_init__(self) -> None:
        super().__attrs_post_init__()
        if (self.value is None) == (self.random is None):
            raise JobError("give exactly one of `value` and `random`.")
        self.maker()

    def maker(self) -> tuple[Maker, int]:
        """What makes the values, and the most bytes that one has."""
        if self.value is not None:
            field, one = self._typed(self.value, "value")
            return lambda _, rows: Column(field, pa.repeat(one[0], rows)), len(self.value)
        low, _, high = (text.strip() for text in (self.random or "").partition(","))
        if self.type == "date":
            first, last = sorted(self._typed(t, "random").values[0].as_py() for t in (low, high))
            span = int((last - first).total_seconds())
            return _random_column(
                lambda r: first + timedelta(seconds=r.randint(0, span)), moments.CLOCK
            ), 8
        if not all(re.fullmatch("[0-9]{1,19}", n) and int(n) < 2**63 for n in (low, high)):
            message = f'expected two whole numbers from 0, such as "1,10"; found "{self.random}".'
            raise JobError(Problem(message, ("random",)))
        if self.type == "boolean":
            share = int(high) / (int(low) + int(high)) if int(low) + int(high) else 0.5
            return _random_column(lambda r: r.random() < share, pa.bool_()), 1
        least, most = sorted((int(low), int(high)))
        if self.type == "long":
            return _random_column(lambda r: r.randint(least, most), pa.int64()), 8
        if self.type == "double":
            return _random_column(lambda r: r.uniform(least, most + 1), pa.float64()), 8
        if most > _MAX_LENGTH:
            raise JobError(Problem(f"a length may be at most {_MAX_LENGTH:,}.", ("random",)))
        kind = pa.binary() if self.type == "bytes" else pa.string()
        return _random_column(
            lambda r: "".join(r.choices(_ALPHABET, k=r.randint(least, most))), kind
        ), most

    def _typed(self, text: str, key: str) -> Column:
        column = convert(plain(pa.array([text])), self.type or "string", self.format, "UTC")
        # A stream has no zone of its own in which to show an instant.
        zoned = self.type == "date" and re.search(r":\d\d(\.\d+)?(Z|[-+][\d:]+)$", text)
        if column.values.null_count or zoned:
            expected = f"a {self.type}" + (" without an offset" if zoned else "")
            raise JobError(Problem(f'expected {expected}, found "{text}".', (key,)))
        return column


def _random_column(draw: Callable[[random.Random], object], kind: pa.DataType) -> Maker:
    return lambda source, rows: plain(pa.array([draw(source) for _ in range(rows)], kind))


@frozen
class StreamReader(Reader):
    """Make up records of constants and random values, as DataX's stream reader does."""

    columns: list[MadeColumn] = option([], help="Each has a `type`, and a `value` or `random`.")
    count: int = option(1, help="The number of records.", minimum=0)

    @property
    def fixed_schema(self) -> bool:
        return True

    def identity(self) -> str:
        return "made-up records"

    def read(self, context: Context, split: Split) -> Iterator[Item]:
        if not self.columns:
            context.warn("The stream reader has no columns, so it gives no records.")
            return
        makers, sizes = zip(*(column.maker() for column in self.columns), strict=True)
        step = max(min(_BATCH_ROWS, _BATCH_BYTES // (sum(sizes) + 1)), 1)
        source = random.Random(context.run)  # A resumed run makes the same records.
        for start in range(0, self.count or 1, step):
            rows = min(step, self.count - start)
            made = enumerate((make(source, rows) for make in makers), 1)
            yield batch_of([Column(f.with_name(f"column_{n}"), v) for n, (f, v) in made], rows)


@frozen
class StreamWriter(FileWriter):
    """Print each record's values with a delimiter between them, and no quotes."""

    form: ClassVar[Form] = "text"
    path: Location = option(
        Location.from_option("-"), help="A file or URL; `-` is standard output."
    )
    delimiter: str = option("\t", help="What stands between values.")
    line_delimiter: str = option("\n", help="What ends a record.")
    null_value: str = option("null", help="What stands for null.")
    header: bool = option(False, help="Write the names first.")
    discard: bool = option(False, help="Count the records, and write nothing.")

    def encode(self, context: Context, stream: Stream, file: IO[bytes]) -> None:
        if self.header:
            file.write((self.delimiter.join(stream.schema.names) + self.line_delimiter).encode())
        first = 0
        for batch in stream:
            if self.discard or not batch.num_columns:
                continue
            cells = [column.fill_null(self.null_value) for column in batch.columns]
            lines = pc.binary_join_element_wise(*cells, self.delimiter)
            if self.path != STANDARD_OUTPUT:  # A file is read back, where a screen is looked at.
                marks = (self.delimiter, self.line_delimiter)
                torn = reduce(pc.or_, (pc.match_substring(c, m) for c in cells for m in marks))
                rows = pc.indices_nonzero(torn).to_pylist()
                reason = "a value holds the delimiter or the line end, and there are no quotes"
                stream.reject({first + row: reason for row in rows})
                lines = lines.filter(pc.invert(torn))
            file.write(content(pc.binary_join_element_wise(lines, "", self.line_delimiter)))
            first += batch.num_rows


@hookimpl
def levada_readers() -> dict[str, type[Reader]]:
    return {"stream": StreamReader}


@hookimpl
def levada_writers() -> dict[str, type[Writer]]:
    return {"stream": StreamWriter}
