"""An XLSX file being written: openpyxl makes its frame and styles, Arrow the rows of its sheets."""

import datetime as dt
import re
import shutil
from collections import Counter
from contextlib import suppress
from io import BytesIO
from tempfile import TemporaryFile
from typing import IO
from zipfile import ZIP64_LIMIT, ZIP_DEFLATED, ZipFile

import openpyxl
import pyarrow as pa
from openpyxl.cell import Cell
from openpyxl.styles import Font
from openpyxl.writer.excel import ExcelWriter

from levada.contract import Context, Stream
from levada.errors import LevadaError
from levada_excel.cell_xml import NUMBER_FORMATS, Cells, cells_of, text_cells
from levada_excel.grid import MAX_CHARACTERS, MAX_COLUMNS, MAX_ROWS
from levada_toolkit.columns import columns_of
from levada_toolkit.strings import concatenated, joined, side_by_side
from levada_toolkit.table_reader import letters_of

_NARROWEST, _WIDEST = 8, 60
_SLICE_CELLS = 200_000
# One date for every workbook, so that the same records give the same bytes.
_MADE = dt.datetime(2000, 1, 1)
_LOOKS_ESCAPED = re.compile(rb"_(?=x[0-9A-Fa-f]{4}_)")
_HEAD = (
    '<?xml version="1.0" encoding="UTF-8" standalone="yes"?>\n'
    # A reader learns from it that no row is a title or mere spacing. Saving again drops a comment.
    "<!--levada records: {records}-->{instants}"
    '<worksheet xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main">'
    '<dimension ref="A1:{end}"/><sheetViews><sheetView workbookViewId="0">'
    '<pane ySplit="1" topLeftCell="A2" activePane="bottomLeft" state="frozen"/>'
    "</sheetView></sheetViews>{columns}<sheetData>"
)


class Book:
    def __init__(self, context: Context, file: IO[bytes]) -> None:
        self.file, self._context = file, context
        self._archive = ZipFile(file, "w", ZIP_DEFLATED, compresslevel=2)
        self._frame = openpyxl.Workbook()
        self._frame.properties.created = self._frame.properties.modified = _MADE
        self._frame.properties.creator = "Levada"
        spare, self._styles = self._frame.active, {}
        for name, number_format in NUMBER_FORMATS.items():
            cell = Cell(spare)
            cell.number_format = number_format
            self._styles[name] = cell.style_id
        cell = Cell(spare)
        cell.font = Font(name=cell.font.name, size=cell.font.size, bold=True)
        self._bold = cell.style_id
        self._frame.remove(spare)

    @property
    def titles(self) -> list[str]:
        return list(self._frame.sheetnames)

    def add(self, title: str, stream: Stream) -> int:
        """Write a table as the next sheet, and return how many records it holds."""
        label, names = f'sheet "{title}"', stream.schema.names
        if len(names) > MAX_COLUMNS:
            raise LevadaError(
                f"{label}: the table has {len(names):,} columns, and Excel holds {MAX_COLUMNS:,}. "
                "Choose some with `fields`."
            )
        _check_rows(label, stream.rows or 0)
        self._frame.create_sheet(title)
        # Widths come before rows in a sheet, and are known only after them.
        with TemporaryFile(dir=self._context.folder()) as body:
            records, widths = self._write_rows(label, stream, body)
            body.write(b"</sheetData></worksheet>")
            columns = "".join(
                f'<col min="{at}" max="{at}" width="{min(max(width, _NARROWEST), _WIDEST) + 2}"'
                ' customWidth="1"/>'
                for at, width in enumerate(widths, 1)
            )
            end = f"{letters_of(max(len(names) - 1, 0))}{records + 1}"
            columns = columns and f"<cols>{columns}</cols>"
            zoned = [str(at) for at, f in enumerate(stream.schema) if getattr(f.type, "tz", None)]
            instants = f"<!--levada instants: {' '.join(zoned)}-->" * bool(zoned)
            parts = {"records": records, "instants": instants, "end": end, "columns": columns}
            head = _HEAD.format_map(parts).encode()
            is_large = (len(head) + body.tell()) * 1.05 > ZIP64_LIMIT
            body.seek(0)
            name = f"xl/worksheets/sheet{len(self.titles)}.xml"
            with self._archive.open(name, "w", force_zip64=is_large) as part:
                part.write(head)
                shutil.copyfileobj(body, part, 1 << 20)
        return records

    def _write_rows(self, label: str, stream: Stream, body: IO[bytes]) -> tuple[int, list[int]]:
        names = stream.schema.names
        header = [text_cells(pa.array([name]), self._bold) for name in names]
        if any(cells.too_long for cells in header):
            raise LevadaError(f"{label}: a column's name is over {MAX_CHARACTERS:,} characters.")
        body.write(_rows_xml([cells.xml for cells in header], 1, 1))
        widths, as_text = [cells.width for cells in header], Counter[str]()
        read = kept = 0
        size = max(_SLICE_CELLS // (len(names) or 1), 1)
        for batch in (b.slice(at, size) for b in stream for at in range(0, b.num_rows, size)):
            columns = [cells_of(column, self._styles) for column in columns_of(batch)]
            xml = [cells.xml for cells in columns]
            if reasons := _too_long(batch, columns):
                stream.reject({read + row: reason for row, reason in reasons.items()})
                keep = pa.array([row not in reasons for row in range(batch.num_rows)])
                xml = [cells.filter(keep) for cells in xml]
            rows = batch.num_rows - len(reasons)
            _check_rows(label, kept + rows)
            body.write(_rows_xml(xml, kept + 2, rows))
            read, kept = read + batch.num_rows, kept + rows
            for at, cells in enumerate(columns):
                widths[at] = max(widths[at], cells.width)
                as_text[names[at]] += cells.as_text
        for name, count in (+as_text).items():
            self._context.note(
                f'{label}, column "{name}": written as text, since a cell would change them: '
                f"{count:,} of its values."
            )
        return kept, widths

    def close(self) -> None:
        """Add the frame and end the archive. Safe to repeat."""
        if self._archive.fp is None:
            return
        with ZipFile(BytesIO(), "w") as frame:
            ExcelWriter(self._frame, frame).write_data()
            for name in frame.namelist():
                if name not in self._archive.namelist():
                    # `writestr` would stamp the part with the time. Only titles can look escaped.
                    with self._archive.open(name, "w") as part:
                        part.write(_LOOKS_ESCAPED.sub(b"_x005F_", frame.read(name)))
        self._archive.close()

    def abort(self) -> None:
        with suppress(OSError, ValueError):  # The failure that led here matters more.
            self._archive.close()


def _check_rows(label: str, records: int) -> None:
    if records >= MAX_ROWS:
        raise LevadaError(
            f"{label}: Excel holds {MAX_ROWS:,} rows, the header included, and there are at least "
            f"{records:,} records. Filter them, or write CSV or Parquet."
        )


def _too_long(batch: pa.RecordBatch, columns: list[Cells]) -> dict[int, str]:
    return {
        row: f'column "{name}": an Excel cell holds {MAX_CHARACTERS:,} characters, found {length:,}'
        for name, cells in zip(batch.schema.names, columns, strict=True)
        for row, length in cells.too_long.items()
    }


def _rows_xml(columns: list[pa.Array], first: int, rows: int) -> pa.Buffer:
    numbers = concatenated(pa.arange(first, first + rows).cast(pa.string()), '"')
    cells = [
        concatenated(f'<c r="{letters_of(at)}', numbers, xml) for at, xml in enumerate(columns)
    ]
    whole = side_by_side(['<row r="', numbers, ">", *cells, "</row>"], "", null_handling="replace")
    return joined(whole, "")
