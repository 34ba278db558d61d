"""Looks into a sheet's XML for what calamine would pass over, change or run out of memory on.

A quick search clears an ordinary sheet. Only one that it cannot clear is parsed cell by cell.
"""

import re
from collections import deque
from collections.abc import Iterator
from contextlib import closing
from functools import cached_property
from xml.parsers import expat
from zipfile import ZipFile

import pyarrow as pa
import pyarrow.compute as pc
from attrs import Factory, define

from levada.errors import LevadaError
from levada_toolkit.table_reader import column_of, letters_of
from levada_toolkit.threads import ahead

# calamine holds every cell of the rectangle around a sheet's values, filled or not. A sheet may
# span this many cells, and one more for each byte of its XML.
FREE_CELLS = 10_000_000
MAX_CELLS = 100_000_000
_CHUNK_BYTES = 2 << 20
_LONG_INTEGER = re.compile(r"-?[1-9]\d{15,}")
_RECORDS = re.compile(rb"<!--levada records: (\d{1,7})-->")
_INSTANTS = re.compile(rb"--><!--levada instants: ([\d ]+)-->")
# calamine passes over a value's CDATA, and ends a number at a comment or a character reference.
_MARKED_UP_VALUE = r"[<:]v(\s[^>/]*)?>([^<]*<[!?]|[-+.:\dEeT\s]*&#)"
Place = tuple[int, int]  # The row and the column, from 0.


def check_area(label: str, rows: int, columns: int, allowed: int) -> None:
    if rows * columns > allowed:
        raise LevadaError(
            f"{label}: its values reach to column {letters_of(columns - 1)} and row {rows}, an "
            f"area of {rows * columns:,} cells; the limit for this sheet is {allowed:,}. "
            "Delete the stray cells, or split the sheet."
        )


@define
class SheetScan:
    """An expat handler that notes where the values end, and the cells that need care."""

    zero_is_placeholder: bool
    last_row: int = -1
    last_column: int = -1
    uncalculated: list[Place] = Factory(list)
    negative: dict[Place, float] = Factory(dict)
    long_integers: dict[Place, int] = Factory(dict)
    _row: int = -1
    _column: int = -1
    _is_text: bool = False
    _formula: bool = False
    _value: str | None = None
    _texts: list[str] = Factory(list)

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        tag = tag.rpartition(":")[2]
        self._texts.clear()
        if tag == "c":
            self._column += 1
            if address := attributes.get("r"):
                letters = address.rstrip("0123456789")
                self._row, self._column = int(address[len(letters) :]) - 1, column_of(letters)
            self._is_text = attributes.get("t") in ("str", "inlineStr")
            self._formula, self._value = False, None
        elif tag == "row":
            self._row, self._column = int(attributes.get("r", self._row + 2)) - 1, -1

    def text(self, text: str) -> None:
        self._texts.append(text)

    def end(self, tag: str) -> None:
        tag = tag.rpartition(":")[2]
        if tag in ("v", "is"):
            self._value = "".join(self._texts).strip()
        elif tag == "f":
            self._formula = True
        elif tag == "c" and (self._formula or self._value is not None):
            self._note((self._row, self._column), self._value)

    def _note(self, place: Place, value: str | None) -> None:
        self.last_row = max(self.last_row, place[0])
        self.last_column = max(self.last_column, place[1])
        placeholder = value == "" or (value == "0" and self.zero_is_placeholder)
        if self._formula and (value is None or (placeholder and not self._is_text)):
            self.uncalculated.append(place)
        elif value and not self._is_text:
            if value[0] == "-":
                self.negative[place] = float(value)
            if len(value) > 15 and _LONG_INTEGER.fullmatch(value):
                self.long_integers[place] = int(value)


class SheetXml:
    def __init__(self, archive: ZipFile, part: str, zero_is_placeholder: bool) -> None:
        self._archive, self.part, self._zero = archive, part, zero_is_placeholder
        self._is_ordinary: bool | None = None
        self.size = archive.getinfo(part).file_size
        self.allowed_cells = min(FREE_CELLS + self.size, MAX_CELLS)

    @cached_property
    def records(self) -> int | None:
        """How many records stand below row 1, if the sheet is as Levada wrote it."""
        with self._archive.open(self.part) as file:
            found = _RECORDS.search(file.read(100))
        return int(found[1]) if found else None

    def _chunks(self) -> Iterator[bytes]:
        """Pieces that end with a cell, so that no search straddles two."""
        rest = b""
        with self._archive.open(self.part) as file:
            while data := file.read(_CHUNK_BYTES):
                cut = data.rfind(b"</c>")
                if cut < 0 and len(rest) < _CHUNK_BYTES:
                    rest += data
                    continue
                cut = cut + 4 if cut >= 0 else len(data)
                yield rest + data[:cut]
                rest = data[cut:]
        yield rest

    @cached_property
    def survey(self) -> SheetScan:
        survey, parser = SheetScan(self._zero), expat.ParserCreate()
        parser.StartElementHandler, parser.EndElementHandler = survey.start, survey.end
        parser.CharacterDataHandler = survey.text
        with self._archive.open(self.part) as file:
            parser.ParseFile(file)
        return survey

    @property
    def is_ordinary(self) -> bool:
        """True if every cell surely lies within the allowed area, and every formula has a value."""
        if self._is_ordinary is None:
            deque(self.ordinary_chunks(), maxlen=0)
        return bool(self._is_ordinary)

    def ordinary_chunks(self) -> Iterator[bytes]:
        """The XML, for as far as it is ordinary."""
        grammar = ""
        with closing(ahead(self._chunks())) as chunks:
            for chunk in chunks:
                grammar = grammar or self._grammar(chunk)
                if not _holds(chunk, grammar) or _marks_up_values(chunk):
                    self._is_ordinary = False
                    return
                yield chunk
        self._is_ordinary = True

    @property
    def marks_up_values(self) -> bool:
        return any(map(_marks_up_values, self._chunks()))

    def _grammar(self, beginning: bytes) -> str:
        """Matches XML that is ordinary from end to end."""
        cell = f'c r="{self._near_addresses(beginning)}"'
        formula = r"f(\s[^>/]*)?(/>|>[^<]*</f>)"
        tags = (
            cell,
            r"c(\s[^>/]*)?/>",  # A cell with only a style takes no room.
            formula + ("<v>([^<0]|0[^<])" if self._zero else "<v>[^<]"),
            f'{cell}[^>]* t="str"[^>]*><{formula}<v/?>',
            r"[/?!]|[^cf][\s/>]|\w\w+[\s/>]|\w+:\w\w|xm:f",  # Neither a cell nor a formula.
        )
        return f"^([^<]|<({'|'.join(tags)}))*$"

    def _near_addresses(self, beginning: bytes) -> str:
        """Matches the addresses in a box of allowed size, about as wide as the first rows."""
        seen = set(re.findall(rb'<c r="([A-Z]{2,3})\d+"[^>/]*>', beginning[: 1 << 17]))
        widest = letters_of(max((column_of(letters.decode()) for letters in seen), default=0))
        lead = widest[:-1][:1]
        edge = lead + "Z" * (len(widest) - len(lead))
        rows = str(self.allowed_cells // (column_of(edge) + 1))
        letters = f"[A-{lead}]?[A-Z]{{1,{len(edge) - 1}}}" if lead else "[A-Z]"
        return rf"{letters}[0-{int(rows[0]) - 1}]?\d{{1,{len(rows) - 1}}}"

    @cached_property
    def instants(self) -> set[int]:
        """The columns whose times are in UTC, if the sheet is as Levada wrote it."""
        with self._archive.open(self.part) as file:
            found = _INSTANTS.search(file.read(100_000))
        return set(map(int, found[1].split())) if found else set()

    def negative_numbers(self, column: int) -> dict[Place, float]:
        """Holds at least the cells of this column that store a number below zero."""
        cell = rf'<c r="{letters_of(column)}\d+"[^>/]*>\s*(<f[^<]*(</f>)?)?<v>-'
        if self.is_ordinary and not any(_holds(chunk, cell) for chunk in ahead(self._chunks())):
            return {}
        return self.survey.negative


def _marks_up_values(chunk: bytes) -> bool:
    return any(mark in chunk for mark in b"!#?") and _holds(chunk, _MARKED_UP_VALUE)


def _holds(chunk: bytes, pattern: str) -> bool:
    # Arrow's search lets go of the GIL, so the next chunk is unpacked meanwhile.
    return bool(pc.match_substring_regex(pa.array([chunk]), pattern).true_count)
