"""Writes CSV a column at a time."""

import codecs
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain
from operator import is_
from typing import IO, ClassVar, Literal

import pyarrow as pa
import pyarrow.compute as pc
from attrs import frozen
from pyarrow import csv

from levada.contract import Context, Form, Stream, Writer
from levada.errors import JobError, LevadaError, Problem
from levada.hooks import hookimpl
from levada.options import option
from levada_csv.dialect import Dialect, usual_delimiter
from levada_csv.mark import MISLEADING
from levada_csv.proofreading import Lines, Proofreader
from levada_toolkit.columns import kind_of
from levada_toolkit.direct import CSV, Blocks
from levada_toolkit.file_reader import codec_of
from levada_toolkit.file_writer import FileWriter
from levada_toolkit.server_csv import cells_of
from levada_toolkit.strings import (
    FORMULA,
    are_empty,
    concatenated,
    containing,
    content,
    joined,
    side_by_side,
    where,
)
from levada_toolkit.threads import ordered_map

_NUMBERS = ("integer", "decimal", "float")


@frozen
class CsvWriter(FileWriter):
    """Write CSV or TSV, keeping null apart from empty text."""

    form: ClassVar[Form] = "text"
    extensions: ClassVar[tuple[str, ...]] = ("csv", "tsv", "tab", "psv")
    delimiter: str | None = option(None, help="Unset: a tab for .tsv, else a comma.")
    header: bool = option(True, help="Write the names on the first line.")
    quote: str = option('"', help="The character around a cell.")
    quoting: Literal["minimal", "all", "non_numeric", "none"] = option(
        "minimal", help="Which cells get quotes. A null never does."
    )
    escape: str | None = option(None, help="The character before a quote; unset, it is doubled.")
    line_ending: Literal["lf", "crlf"] = option("lf", help="What ends a line.")
    encoding: str = option("utf-8", help="The text encoding; utf-8-sig writes a BOM.")
    null_value: str = option("", help="What stands for null. Text that equals it gets quotes.")
    for_excel: bool = option(False, help="Write a BOM and CRLF, and keep text from being formulas.")

    def __attrs_post_init__(self) -> None:
        codec_of(self.encoding)
        dialect = self._dialect
        if set(self.null_value) & {dialect.delimiter, dialect.quote, "\r", "\n"}:
            message = "cannot hold the delimiter, the quote or a line end."
            raise JobError(Problem(message, ("null_value",)))

    @property
    def _dialect(self) -> Dialect:
        quote = "" if self.quoting == "none" else self.quote
        return Dialect.of(self.delimiter or usual_delimiter(self.path), quote, self.escape)

    @property
    def _ending(self) -> str:
        return "\r\n" if self.for_excel or self.line_ending == "crlf" else "\n"

    @property
    def _is_proofread(self) -> bool:
        is_usual = self.quoting == "minimal" and self._dialect[1:3] == ('"', "")
        return self.header and is_usual and not (self.null_value or self.for_excel)

    def direct_formats(self, context: Context) -> Sequence[str]:
        formats = super().direct_formats(context)
        is_default = (self._dialect[:3], self._ending) == ((",", '"', ""), "\n")
        is_default &= self.header and self.quoting == "minimal" and not self.null_value
        is_one_file = not (self.is_dataset or self.max_file_mb)
        is_plain = is_default and is_one_file and codec_of(self.encoding) == "utf-8"
        return [*formats, CSV] if formats and is_plain else formats

    def encode(self, context: Context, stream: Stream, file: IO[bytes]) -> None:
        kinds = [kind_of(field) for field in stream.schema]
        self._encode(context, stream.schema.names, self._blocks(stream, kinds), file)

    def encode_blocks(
        self, context: Context, stream: Stream, blocks: Blocks, file: IO[bytes]
    ) -> int:
        names, kinds = stream.schema.names, [kind_of(field) for field in stream.schema]
        sizes = []

        def judged(block: tuple[int, bytes]) -> Lines:
            cells, text = cells_of(block[1], [pa.string()] * len(names)), memoryview(block[1])[:-1]
            sizes.append(block[0])
            return Lines(cells, block[0], partial(self._some, cells, kinds), pa.py_buffer(text))

        self._encode(context, names, ordered_map(judged, (b for b in blocks if b[0])), file)
        return sum(sizes)

    def _encode(
        self, context: Context, names: list[str], blocks: Iterator[Lines], file: IO[bytes]
    ) -> None:
        codec = codec_of(self.encoding)
        codec = "utf-8-sig" if self.for_excel and codec == "utf-8" else codec
        encoder, ending = codecs.getincrementalencoder(codec)(), self._ending
        is_utf8 = codec in ("utf-8", "utf-8-sig")
        file.write(encoder.encode(""))

        def write(data: bytes | pa.Buffer) -> None:
            for part in (data, ending.encode()):
                file.write(part if is_utf8 else encoder.encode(str(part, "utf-8")))

        header = None
        if self.header and names:
            cells, refused = self._spelt(
                [pa.array([n]) for n in names], names, ["text"] * len(names), is_header=True
            )
            if refused:
                raise LevadaError(f"the header cannot be written: {refused[0]}.")
            line = self._lines(cells)
            header = Lines([], 1, line.__getitem__, content(line))
        is_sure = True
        if header and self._is_proofread:
            proofreader = Proofreader(self.path, names, self._dialect, ending)
            for text in proofreader.texts(header, blocks):
                write(text)
            if not proofreader.is_sure:
                context.warn(
                    "Every cell needs quotes or is null, so the file cannot show that its first "
                    "line is the header and all others are records. Reading it may take options."
                )
        else:
            blank = self._dialect.delimiter * (len(names) - 1)
            for block in chain([header] if header else [], blocks):
                write(block.text)
                lines = block.lines
                # A lone column's empty line reads back as a null, except at the end.
                if len(names) > 1:
                    is_sure = is_sure and not pc.equal(lines, blank).true_count
                else:
                    is_sure = lines[-1].as_py() != blank
        if not is_utf8:
            file.write(encoder.encode("", final=True))
        if not is_sure:
            context.warn(
                "A record of nothing but nulls was written as a blank row, which a reader may "
                "skip. To tell it from one, set `null_value`."
            )

    def _blocks(self, stream: Stream, kinds: Sequence[str]) -> Iterator[Lines]:
        """The rows that can be written; the others are rejected."""
        names, first = stream.schema.names, 0
        may_be_bare = self._is_proofread and len(names) > 1 and self._ending == "\n"

        def format_batch(batch: pa.RecordBatch) -> tuple[Lines, dict[int, str]]:
            if not names:
                raise LevadaError("the records have no fields, so they cannot be written as CSV.")
            columns = batch.columns
            cells, refused = self._spelt(columns, names, kinds)
            is_bare = may_be_bare and not refused and all(map(is_, cells, columns))
            if is_bare and (text := _bare_rows(batch, self._dialect.delimiter)):
                return Lines(columns, len(batch), partial(self._some, columns, kinds), text), {}
            lines = self._lines(cells)
            if refused:
                kept = pa.array([row not in refused for row in range(len(lines))])
                lines, batch = lines.filter(kept), batch.filter(kept)
            return Lines(
                batch.columns, len(lines), lines.__getitem__, joined(lines, self._ending)
            ), refused

        for block, refused in ordered_map(format_batch, filter(len, stream)):
            if refused:
                stream.reject({first + row: reason for row, reason in sorted(refused.items())})
            first += block.rows + len(refused)
            if block.rows:
                yield block

    def _some(self, columns: Sequence[pa.Array], kinds: Sequence[str], rows: slice) -> pa.Array:
        return self._lines(self._spelt([c[rows] for c in columns], [""] * len(kinds), kinds)[0])

    def _lines(self, cells: Sequence[pa.Array]) -> pa.Array:
        nulls = {"null_handling": "replace", "null_replacement": self.null_value}
        return side_by_side(cells, self._dialect.delimiter, **nulls)

    def _spelt(
        self,
        columns: Sequence[pa.Array],
        names: Sequence[str],
        kinds: Sequence[str],
        is_header: bool = False,
    ) -> tuple[list[pa.Array], dict[int, str]]:
        """The cells as they are written, and why some rows cannot be written with these options."""
        dialect, cells, refused = self._dialect, [], {}
        telling = len(columns) == 1 or (is_header and dialect.delimiter == ",")
        misleading = MISLEADING if telling else "\ufeff" * is_header
        for texts, name, kind in zip(columns, names, kinds, strict=True):
            for mask, why in self._unwritable(texts, dialect):
                rows = pc.indices_nonzero(mask).to_pylist()
                refused.update(dict.fromkeys(rows, f'column "{name}": {why}'))
            cells.append(self._cells(texts, kind, dialect, misleading))
        return cells, refused

    def _cells(self, texts: pa.Array, kind: str, dialect: Dialect, misleading: str) -> pa.Array:
        quote, escape = dialect.quote, dialect.escape
        if self.for_excel and kind not in _NUMBERS:
            formulas = pc.match_substring_regex(texts, f"^{FORMULA}")
            texts = where(formulas, texts, lambda part: concatenated("'", part))
        data = content(texts)
        present = [char for char in dialect.escapable if char != escape and char.encode() in data]
        if escape and escape.encode() in data:
            texts = pc.replace_substring(texts, escape, escape * 2)
        for char in present if escape and not quote else ():
            texts = pc.replace_substring(texts, char, escape + char)
        if not quote:
            return texts

        def quoted(part: pa.Array) -> pa.Array:
            if quote in present:
                part = pc.replace_substring(part, quote, (escape or quote) + quote)
            return concatenated(quote, part, quote)

        if self.quoting == "all" or (self.quoting == "non_numeric" and kind not in _NUMBERS):
            return quoted(texts)
        is_null = pc.equal(texts, self.null_value) if self.null_value else are_empty(texts)
        telling = "".join([*present, *(char for char in misleading if char.encode() in data)])
        needs = pc.or_(is_null, containing(texts, telling)) if telling else is_null
        return where(needs, texts, quoted)

    def _unwritable(self, texts: pa.Array, dialect: Dialect) -> Iterator[tuple[pa.Array, str]]:
        if not dialect.quote:
            why = f'without quotes, the text "{self.null_value}" would be read as null'
            yield pc.equal(texts, self.null_value), f"{why}; set another `null_value`"
            for char in "" if dialect.escape else f"{dialect.delimiter}\r\n":
                why = f"the text holds {char!r}, which needs `escape` or another `quoting`"
                yield pc.match_substring(texts, char), why
        if not codec_of(self.encoding).startswith("utf"):
            for char in sorted(set(content(texts).decode())):
                # Some codecs give a look-alike, as shift_jis gives a backslash for the yen sign.
                if char.encode(self.encoding, "ignore").decode(self.encoding, "ignore") != char:
                    why = f'{self.encoding} has no "{char}"; set `encoding: utf-8`'
                    yield pc.match_substring(texts, char), why


def _bare_rows(batch: pa.RecordBatch, delimiter: str) -> pa.Buffer | None:
    """Of cells that need no quotes, for which Arrow's writer is twice as quick as a join."""
    options = csv.WriteOptions(
        include_header=False, batch_size=len(batch), delimiter=delimiter, quoting_style="none"
    )
    try:
        csv.write_csv(batch, sink := pa.BufferOutputStream(), options)
    except pa.ArrowInvalid:  # It may object to a cell beyond the edge of a slice.
        return None
    return sink.getvalue()[:-1]


@hookimpl
def levada_writers() -> dict[str, type[Writer]]:
    return {"csv": CsvWriter}
