"""calamine parses a sheet on one core. So a long sheet is cut between rows, and each piece is
parsed as the sheet of a workbook of its own."""

import re
from collections.abc import Iterable, Iterator, Mapping
from tempfile import TemporaryFile
from typing import IO, Any, NamedTuple
from zipfile import ZipFile

from python_calamine import CalamineWorkbook

from levada_excel.sheet_xml import Place, SheetXml
from levada_toolkit.threads import ordered_map, usual_workers

OPEN_FILES = "/dev/fd"
_HEAD_START = 1.15  # The last piece is unpacked last, so it is made the shortest.
_OPENING, _CLOSING = b"<sheetData>", b"</sheetData></worksheet>"
_BETWEEN_ROWS = re.compile(rb"</row>(?=\s*<row )")
Parts = Mapping[str, Iterable[bytes]]


class Piece(NamedTuple):
    start: Place  # Of the rectangle around its values, which `rows` fill.
    rows: list[list[Any]]
    merged: list[tuple[Place, Place]]


def pack(parts: Parts, file: IO[bytes]) -> IO[bytes]:
    with ZipFile(file, "w") as archive:
        for name, chunks in parts.items():
            with archive.open(name, "w") as part:
                part.writelines(chunks)
    file.seek(0)
    return file


def read_in_pieces(frame: Parts, xml: SheetXml, position: int, with_merged: bool) -> Piece | None:
    """The whole sheet, from A1. None if it is not ordinary, or its pieces might not add up to it.

    A cut within a comment leaves that open, which calamine refuses.
    """

    def parsed(chunks: list[bytes]) -> Piece:
        with TemporaryFile() as file:  # Of bytes in memory, calamine would make three copies.
            pack({**frame, xml.part: chunks}, file)
            chunks.clear()
            with CalamineWorkbook.from_path(f"{OPEN_FILES}/{file.fileno()}") as book:
                sheet = book.get_sheet_by_index(position, load_merged_cells=with_merged)
        rows = sheet.to_python(True, preserve_errors=True, empty_as_none=True)
        return Piece(sheet.start or (0, 0), rows, sheet.merged_cell_ranges if with_merged else [])

    pieces = list(ordered_map(parsed, _cut(xml, xml.size * _HEAD_START / usual_workers())))
    return _joined(pieces) if xml.is_ordinary else None


def _cut(xml: SheetXml, size: float) -> Iterator[list[bytes]]:
    """Sheets with the same head. The last has the tail, which lists the merged cells."""
    head, sheet = b"", list[bytes]()
    for chunk in xml.ordinary_chunks():
        if not sheet and _OPENING in chunk:
            head = chunk[: chunk.index(_OPENING)] + _OPENING
        sheet.append(chunk)
        if head and sum(map(len, sheet)) > size and (gap := _BETWEEN_ROWS.search(chunk)):
            yield [*sheet[:-1], chunk[: gap.end()], _CLOSING]
            sheet = [head, chunk[gap.end() :]]
    if xml.is_ordinary:
        yield sheet


def _joined(pieces: list[Piece]) -> Piece | None:
    filled = [piece for piece in pieces if piece.rows]
    width = max((piece.start[1] + len(piece.rows[0]) for piece in filled), default=0)
    whole: list[list[Any]] = []
    for (top, left), rows, _ in filled:
        if top < len(whole):  # The file has its rows out of order.
            return None
        whole += ([None] * width for _ in range(len(whole), top))
        before, after = [None] * left, [None] * (width - left - len(rows[0]))
        whole += ([*before, *row, *after] for row in rows) if before or after else rows
    return Piece((0, 0), whole, pieces[-1].merged)
