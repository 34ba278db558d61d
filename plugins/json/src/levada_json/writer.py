"""Writes JSON from the exact text of each value."""

from collections.abc import Iterator
from typing import IO, ClassVar

import msgspec
import pyarrow as pa
from attrs import frozen

from levada.contract import Context, Form, Stream, Writer
from levada.errors import JobError, Problem
from levada.hooks import hookimpl
from levada.options import option
from levada_json import LINES_EXTENSIONS
from levada_toolkit.file_reader import extension_of
from levada_toolkit.file_writer import FileWriter
from levada_toolkit.json import objects
from levada_toolkit.strings import joined
from levada_toolkit.threads import ordered_map

_NAME_BYTES = 16 << 20


@frozen
class JsonWriter(FileWriter):
    """Write a JSON array or JSON Lines, with every digit and all nesting kept."""

    form: ClassVar[Form] = "json"
    extensions: ClassVar[tuple[str, ...]] = ("jsonl", "ndjson", "json")
    lines: bool | None = option(
        None, help="One object a line; unset, for .jsonl, .ndjson, `-` and data sets."
    )
    pretty: bool = option(False, help="Indent the array.")
    keep_nulls: bool = option(True, help="Write every column; if false, leave out null fields.")

    def __attrs_post_init__(self) -> None:
        if self.pretty and self._as_lines:
            message = "JSON Lines has one record a line. Set `lines: false` for an indented array."
            raise JobError(Problem(message, ("pretty",)))

    @property
    def _as_lines(self) -> bool:
        if self.lines is not None:
            return self.lines
        is_stream = self.path == "-" or self.is_dataset
        return extension_of(self.path) in LINES_EXTENSIONS or (is_stream and not self.pretty)

    @property
    def part_format(self) -> str:
        return super().part_format if self._as_lines else "json"

    def encode(self, context: Context, stream: Stream, file: IO[bytes]) -> None:
        texts = ordered_map(self._records, _slices(stream))
        if self._as_lines:
            for text in texts:
                file.write(text)
                file.write(b"\n")
            return
        written = False
        for text in texts:
            file.write(b",\n" if written else b"[\n")
            file.write(text)
            written = True
        file.write(b"\n]\n" if written else b"[]\n")

    def _records(self, batch: pa.RecordBatch) -> memoryview:
        records = objects(batch.schema.names, batch.columns, batch.num_rows, self.keep_nulls)
        text = memoryview(joined(records, "\n" if self._as_lines else ",\n")).cast("B")
        if self.pretty:
            return memoryview(msgspec.json.format(b"".join((b"[", text, b"]")), indent=2))[2:-2]
        return text


def _slices(stream: Stream) -> Iterator[pa.RecordBatch]:
    """Every record repeats the names, which may take far more room than the values."""
    rows = _NAME_BYTES // max(sum(map(len, stream.schema.names)), 1) or 1
    for batch in stream:
        yield from (batch.slice(start, rows) for start in range(0, batch.num_rows, rows))


@hookimpl
def levada_writers() -> dict[str, type[Writer]]:
    return {"json": JsonWriter}
