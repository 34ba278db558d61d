"""Reads rows as they are written, and marks a file that would not read back as it is."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from io import BytesIO
from itertools import chain
from typing import Any, NamedTuple, cast

import pyarrow as pa
import pyarrow.compute as pc

from levada.errors import LevadaError
from levada_csv.body import Body
from levada_csv.dialect import Dialect
from levada_csv.layout import SAMPLE_LINES, Layout
from levada_csv.mark import MISLEADING, Mark, with_mark
from levada_csv.reader import CsvReader, ditto_marks
from levada_csv.rows import Rows, null_rows
from levada_toolkit.file_reader import TextWindow
from levada_toolkit.strings import joined
from levada_toolkit.table_reader import Table

_FIRST_BYTES = 4 << 20  # A file of up to one block is judged whole, as the reader judges it.


class Lines(NamedTuple):
    """Some rows, as columns of text, as lines, and as those joined."""

    cells: list[pa.Array]
    rows: int
    spell: Callable[[slice], pa.Array]  # The lines are seldom needed, and may have to be made.
    text: bytes | pa.Buffer

    @property
    def lines(self) -> pa.Array:
        return self.spell(slice(None))


class Proofreader:
    """Holds back the last few blocks, as the mark must come no later than a row in question."""

    def __init__(self, path: str, names: list[str], dialect: Dialect, ending: str) -> None:
        is_found = len(names) > 1 and dialect.delimiter in MISLEADING
        delimiter = None if is_found or dialect.delimiter in ",\t" else dialect.delimiter
        self._reader = CsvReader(path=path, delimiter=delimiter)  # type: ignore[arg-type]
        self._names, self._dialect, self._ending = names, dialect, ending
        self._held: deque[Lines] = deque()
        self._first_held = 1  # The number of that row; the header's is 1.
        self._doubt: int | None = None
        self.is_sure = True  # Whether the file reads back as it was written.

    def texts(self, header: Lines, blocks: Iterable[Lines]) -> Iterator[bytes | pa.Buffer]:
        blocks, first, size = iter(blocks), [], 0
        while size < _FIRST_BYTES and (block := next(blocks, None)):
            first.append(block)
            size += len(block.text)
        self._held += [header, *first]
        table = Table(self._reader, cast(Any, self), "", "line", self._question)
        if layout := self._layout(table):
            numbered = self._numbered(chain([first] if first else [], self._holding(blocks)))
            for rows in Body(self._reader, table, layout).records(numbered):
                if self._doubt:
                    break
                # The row above the next block's stays, as a row of nulls cannot bear the mark.
                while size >= _FIRST_BYTES and self._end_of_first() < rows.lines[0]:
                    self._first_held = self._end_of_first()
                    yield self._held.popleft().text
        if self._doubt or not layout:
            self.is_sure = self._mark()
        while self._held:
            yield self._held.popleft().text
        yield from (block.text for block in blocks)

    def note(self, message: str) -> None:
        """What the reader would say is of no use here."""

    def _question(self, number: int) -> bool:
        self._doubt = min(self._doubt or number, number)
        return True

    def _end_of_first(self) -> int:
        return self._first_held + self._held[0].rows

    def _holding(self, blocks: Iterator[Lines]) -> Iterator[list[Lines]]:
        for block in blocks:
            self._held.append(block)
            yield [block]

    def _layout(self, table: Table) -> Layout | None:
        """None if the reader would not begin as the file does."""
        lines: list[bytes] = []
        for block in self._held:
            if wanted := SAMPLE_LINES + 1 - len(lines):
                lines += block.spell(slice(wanted)).cast(pa.binary()).to_pylist()
        try:
            window = TextWindow(BytesIO(b"\n".join([*lines, b""])), self._reader.path, "utf-8")
            layout = self._reader.layout(cast(Any, self), window, table, Mark())
        except LevadaError:
            return None
        is_same = layout.names == self._names and layout.dialect[1:] == self._dialect[1:]
        is_whole = window.data == b"\n".join([*lines[1:], b""])
        return layout if is_same and is_whole and not (layout.trailing or layout.surplus) else None

    def _numbered(self, groups: Iterable[list[Lines]]) -> Iterator[Rows]:
        number, is_null = 2, False
        for group in groups:
            parts = zip(*(block.cells for block in group), strict=True)
            cells = [pa.concat_arrays(part) if len(part) > 1 else part[0] for part in parts]
            rows = Rows(cells, range(number, number := number + len(cells[0])))
            if (null := null_rows(cells)) is not None:
                self._question(rows.lines[pc.index(null, True).as_py()])
            if self._dialect.delimiter == "\t" and (line := ditto_marks(rows, len(cells))):
                self._question(line)
            if self._doubt:
                return
            # In a lone column an empty line is a null, unless only such lines follow.
            if is_null and cells[0].null_count == len(rows.lines):
                break
            is_null = len(cells) == 1 and not cells[0][-1].is_valid
            yield rows
        if is_null:
            self._question(number - 1)

    def _mark(self) -> bool:
        """In the header or, far into a file, in the last row up to the one in question."""
        rows = [(at, i) for at, block in enumerate(self._held) for i in range(block.rows)]
        above = max((self._doubt or 0) - self._first_held, 0)
        sizes = pc.binary_length(pa.chunked_array([block.lines for block in self._held])[:above])
        is_far = self._first_held > 1 or (pc.sum(sizes).as_py() or 0) + above > _FIRST_BYTES
        for at, index in rows[above::-1] if is_far else rows:
            block = self._held[at]
            line = block.spell(slice(index, index + 1))
            if marked := with_mark(line[0].as_py().encode(), self._dialect):
                own, lines = pa.array([marked.decode()], line.type), block.lines
                lines = pa.concat_arrays([lines[:index], own, lines[index + 1 :]])
                self._held[at] = block._replace(text=joined(lines, self._ending))
                return True
        return False
