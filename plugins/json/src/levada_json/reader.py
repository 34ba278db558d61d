"""Reads JSON without decoding it: each value travels as its own text."""

from collections.abc import Iterator
from functools import cache, partial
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
from levada_json.scanner import Scanner
from levada_toolkit import nonfinite
from levada_toolkit.file_reader import EmptyFile, FileReader, TextWindow, codec_of, extension_of
from levada_toolkit.forms import unexpanded
from levada_toolkit.patterns import lazy

_FIRST_OF_SEVERAL_LINES = lazy(rb"\s*+(\{[^\r\n]*+)\s++\S")
_OPENS_DOCUMENT = lazy(rb"\s*+(\[\s*+[{\]]|\[[ \t]*+[\r\n]|\{[ \t]*+[\r\n]\s*+[^\s{])")
_ROW = lazy(rb"\s*+\[\s*+[^\[\]{]")
_ROW_OF_NAMES = lazy(rb'\s*+\[ *"[^\r\n]*\]\s*[\r\n]\s*\[')
_ARRAY_OF_OBJECTS = lazy(r"\[\s*\{")
_ARRAY_OF_ARRAYS = lazy(r"\[\s*\[")
# The type may follow the features, and so lie beyond the first block.
_FEATURES = lazy(
    rb'"type"\s*:\s*"FeatureCollection"|"features"\s*:\s*\[\s*\{\s*"(type|id|bbox|geometry|properties)"'
)
_NONFINITE_NOTE = "NaN and Infinity, which JSON lacks, are floats among numbers, and else text."


@frozen
class JsonReader(FileReader):
    """Read a JSON array, a single object or JSON Lines, with every digit kept."""

    decodes_quickly: ClassVar[bool] = True
    extensions: ClassVar[tuple[str, ...]] = ("json", "geojson", *LINES_EXTENSIONS)
    records: str = option("", help="The path to the records; unset, the whole document.")
    encoding: str = option("utf-8", help="The text encoding, such as utf-16.")
    columns_path: str | None = option(None, help="Where the document names the rows' columns.")
    field_names: list[str] = option([], help="The names of the columns, for rows that are arrays.")
    header: bool | None = option(
        None, help="Whether the first row names the columns; unset, if the rows below show it."
    )

    def __attrs_post_init__(self) -> None:
        super().__attrs_post_init__()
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
        is_named = bool(self.columns_path or self.field_names or self.header)
        note = f"{name}: its first row names the columns. `field_names` would make it a record."
        on_header = None if is_named or self.header is False else partial(context.note, note)
        columns = Columns(self.columns_path, self.field_names, bool(self.header), on_header)
        say_so = cache(partial(context.note, f"{name}: {_NONFINITE_NOTE}"))
        scanner, records = Scanner(window, say_so), self.records
        if not records and extension_of(name) == "geojson" and _FEATURES.search(window.data):
            records = "features"
            context.note(f'{name}: read a record from each of its "features".')
        in_rows = is_named or (on_header and _ROW_OF_NAMES.match(window.data))
        if in_rows and not records and _ROW.match(window.data):
            yield from Document(scanner, "", columns).read_rows()
            return
        if route_of(records) == () and not is_named and _is_lines(window.data, named_lines):
            yield from read_lines(window, say_so)
            return
        count, last = 0, None
        for item in Document(scanner, records, columns).read():
            if isinstance(item, Batch):
                count, last = count + len(item.records), item.records
            yield item
        if count == 1 and not (records or self.fields) and (advice := _advice(last)):
            context.note(f"{name} was read as one record. {advice}")


def _advice(batch: pa.RecordBatch) -> str | None:
    for key, value in unexpanded(batch).to_pylist()[0].items():
        if _ARRAY_OF_OBJECTS.match(value or ""):
            return f'For a record from each object in "{key}", set `records: {key}`.'
        if key in ("data", "rows", "values") and _ARRAY_OF_ARRAYS.match(value or ""):
            names = " and `columns_path: columns`" * ("columns" in batch.schema.names)
            return f'For a record from each row in "{key}", set `records: {key}`{names}.'
    return None


def _is_lines(start: bytes, named_lines: bool) -> bool:
    """The content decides where it can, since both kinds go by both names."""
    if named_lines:
        return not _OPENS_DOCUMENT.match(start)
    if not (first := _FIRST_OF_SEVERAL_LINES.match(start)):
        return False
    try:
        msgspec.json.decode(nonfinite.quoted(first[1]), type=msgspec.Raw)
    except (ValueError, RecursionError):
        return False
    return True


@hookimpl
def levada_readers() -> dict[str, type[Reader]]:
    return {"json": JsonReader}
