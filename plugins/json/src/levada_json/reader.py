"""Reads JSON without decoding it: each value travels as its own text."""

import re
from collections.abc import Iterator
from typing import IO, ClassVar

import msgspec
import pyarrow as pa
from attrs import frozen

from levada.contract import Batch, Context, Item, Reader
from levada.errors import JobError
from levada.hooks import hookimpl
from levada.options import option
from levada_json import LINES_EXTENSIONS
from levada_json.document import Columns, Document, route_of
from levada_json.lines import read_lines
from levada_toolkit.file_reader import EmptyFile, FileReader, TextWindow, codec_of, extension_of

_FIRST_OF_SEVERAL_LINES = re.compile(rb"\s*+(\{[^\r\n]*+)\s++\S")
_OPENS_DOCUMENT = re.compile(rb"\s*+(\[\s*+[{\]]|\[[ \t]*+[\r\n]|\{[ \t]*+[\r\n]\s*+[^\s{])")
_ROW = re.compile(rb"\s*+\[\s*+[^\[\]{]")
_ARRAY_OF_OBJECTS = re.compile(r"\[\s*\{")


@frozen
class JsonReader(FileReader):
    """Read a JSON array, a single object or JSON Lines, with every digit kept."""

    extensions: ClassVar[tuple[str, ...]] = ("json", *LINES_EXTENSIONS)
    records: str = option("", help="The path to the records; unset, the whole document.")
    encoding: str = option("utf-8", help="The text encoding, such as utf-16.")
    columns_path: str | None = option(None, help="Where the document names the rows' columns.")
    field_names: list[str] = option([], help="The names of the columns, for rows that are arrays.")
    header: bool = option(False, help="Whether the first row names the columns.")

    def __attrs_post_init__(self) -> None:
        codec_of(self.encoding)
        for name, path in (("records", self.records), ("columns_path", self.columns_path)):
            try:
                route_of(path or "")
            except JobError as error:
                raise JobError(*error.under(name)) from None

    def decode(self, context: Context, file: IO[bytes], name: str) -> Iterator[Item]:
        window = TextWindow(file, name, self.encoding)
        named_lines = self.path == "-" or extension_of(name) in LINES_EXTENSIONS
        if window.ended and not window.data.strip():
            if named_lines:
                return
            raise EmptyFile(f"{name} is empty: expected JSON.")
        columns = Columns(self.columns_path, self.field_names, self.header)
        if any(columns) and not self.records and _ROW.match(window.data):
            yield from Document(window, "", columns).read_rows()
            return
        if (
            route_of(self.records) == ()
            and not any(columns)
            and _is_lines(window.data, named_lines)
        ):
            yield from read_lines(window)
            return
        count, last = 0, None
        for item in Document(window, self.records, columns).read():
            if isinstance(item, Batch):
                count, last = count + len(item.records), item.records
            yield item
        if count == 1 and not (self.records or self.fields) and (key := _key_of_records(last)):
            context.note(
                f"{name} was read as one record. "
                f'For a record from each object in "{key}", set `records: {key}`.'
            )


def _key_of_records(batch: pa.RecordBatch) -> str | None:
    values = batch.to_pylist()[0].items()
    return next((key for key, value in values if _ARRAY_OF_OBJECTS.match(value or "")), None)


def _is_lines(start: bytes, named_lines: bool) -> bool:
    """The content decides where it can, since both kinds go by both names."""
    if named_lines:
        return not _OPENS_DOCUMENT.match(start)
    if not (first := _FIRST_OF_SEVERAL_LINES.match(start)):
        return False
    try:
        msgspec.json.decode(first[1], type=msgspec.Raw)
    except (ValueError, RecursionError):
        return False
    return True


@hookimpl
def levada_readers() -> dict[str, type[Reader]]:
    return {"json": JsonReader}
