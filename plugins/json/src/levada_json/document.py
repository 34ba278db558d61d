"""The records at a path in a JSON document, or in each of several that follow one another."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from types import EllipsisType
from typing import NamedTuple

import msgspec
import pyarrow as pa

from levada.contract import Batch
from levada.errors import LevadaError, suggest
from levada_json.blocks import Block, Items, in_order
from levada_json.scanner import Scanner, kind_of_value
from levada_toolkit import paths
from levada_toolkit.json import Shredder, column_names, lone_surrogate, named_rows
from levada_toolkit.strings import is_utf8

Route = tuple[str | int | EllipsisType, ...]  # An ellipsis is `[*]`.
_KEYS_SHOWN = _ROWS_SEEN = 30


def route_of(path: str) -> Route | None:
    """The steps of a path that can be followed while streaming, else None. Raises JobError."""
    pieces = path.split("[*]")
    if len(pieces) > 1 and path.startswith("$"):
        paths.steps_of(path)
        if any(mark in path for mark in ("?", "..", "'", '"')):
            return None
    route: Route = ()
    for index, piece in enumerate(pieces):
        steps = paths.steps_of(piece.removeprefix(".") if index else piece)
        if steps is None or any(
            step == "*" or (isinstance(step, int) and step < 0) for step in steps
        ):
            return None
        route += (..., *steps) if index else steps
    return route


class Columns(NamedTuple):
    """Where rows that are arrays get their names. With `on_header`, the rows may show a header."""

    path: str | None = None
    names: Sequence[str] = ()
    header: bool = False
    on_header: Callable[[], None] | None = None


class Document:
    def __init__(self, scanner: Scanner, path: str, columns: Columns) -> None:
        self._scanner, self._path, self._columns = scanner, path, columns
        self._names, self._awaits_header = columns.names, columns.header
        self._shredder, self._origin = Shredder(), f"{scanner.window.name}, record"
        self._waiting: list[bytes] = []
        self._waiting_bytes = self._count = 0
        self._any_object, self._tried = False, b""

    def read(self) -> Items:
        return in_order(self._documents(), self._scanner.window)

    def read_rows(self) -> Items:
        """Of a file with an array on each line."""
        return in_order(self._rows(), self._scanner.window)

    def _rows(self) -> Iterator[Block]:
        while self._scanner.peek():
            yield from self._add(self._scanner.value())
        yield from self._flush()

    def _documents(self) -> Iterator[Block]:
        # The names may come after the rows.
        scanner, route = self._scanner, None if self._columns.path else route_of(self._path)
        while scanner.peek():
            try:
                yield from self._selected() if route is None else self._follow(route, "")
            except RecursionError:
                raise scanner.invalid("it is nested too deeply", scanner.at) from None
            if scanner.peek() not in (b"", b"{", b"["):
                raise scanner.invalid("something follows the end of the document", scanner.at)
        yield from self._flush()

    def _follow(self, route: Route, passed: str) -> Iterator[Block]:
        scanner, token = self._scanner, self._scanner.peek()
        if token == b"[" and route in ((), (...,)):
            yield from self._array()
        elif token == b"{" and not route:
            yield from self._add(scanner.value())
        elif token in (b"[", b"{") and route[0] is ...:
            for _ in scanner.elements() if token == b"[" else scanner.members():
                yield from self._follow(route[1:], f"{passed}[*]")
        elif token == b"[" and isinstance(route[0], int):
            length = 0
            for length, _ in enumerate(scanner.elements(), 1):
                if length - 1 == route[0]:
                    yield from self._follow(route[1:], f"{passed}[{route[0]}]")
                else:
                    scanner.skip()
            if length <= route[0]:
                raise self._wrong_shape(passed, f"an array of {length:,} values")
        elif token == b"{" and isinstance(route[0], str):
            yield from self._members(route, passed)
        else:
            scanner.skip()
            raise self._wrong_shape(passed, kind_of_value(token))

    def _members(self, route: Route, passed: str) -> Iterator[Block]:
        others: list[str] = []
        found, dotted = False, ".".join(map(str, route))  # A key may hold dots itself.
        for key in self._scanner.members():
            if key in (route[0], dotted):
                found, rest = True, route[1:] if key == route[0] else ()
                yield from self._follow(rest, f"{passed}.{key}".removeprefix("."))
            else:
                others += [key] if len(others) < _KEYS_SHOWN else []
                self._scanner.skip()
        if not found:
            advice = suggest(str(route[0]), others, "Its keys")
            raise self._wrong_shape(passed, f'an object without "{route[0]}"', advice)

    def _selected(self) -> Iterator[Block]:
        """For a path that needs the whole document at hand."""
        document, name = self._scanner.value(), self._scanner.window.name
        if fault := lone_surrogate(document):
            raise LevadaError(
                f"{name}: {fault}. "
                "Set `records` to a path without filters, `..` or negative indexes."
            )
        try:
            found = paths.find_raw(document, self._path)
            if self._columns.path:
                self._name_columns(paths.find(document, self._columns.path), "columns_path")
        except LevadaError as error:
            raise LevadaError(f"{name}: {error}") from None
        if found is None:
            raise self._wrong_shape(self._path, "nothing")
        many = paths.steps_of(self._path) is None
        if many and bytes(found) == b"[]" and "?" not in self._path:
            raise LevadaError(f'{name}: "{self._path}" matches nothing. Check `records`.')
        for match in _elements(bytes(found)) if many else [bytes(found)]:
            if not many and not match.startswith((b"[", b"{")):
                raise self._wrong_shape(self._path, kind_of_value(match))
            for record in _elements(match) if match.startswith(b"[") else [match]:
                yield from self._add(record)

    def _array(self) -> Iterator[Block]:
        scanner, window = self._scanner, self._scanner.window
        for _ in scanner.elements():
            is_plain = scanner.peek() == b"{" and not (self._names or self._awaits_header)
            if is_plain and self._tried is not window.data:  # One try for each window.
                self._tried, end = window.data, scanner.likely_run()
                run = b"".join((b"[", memoryview(window.data)[scanner.at : end], b"]"))
                if count := _count_elements(run):
                    self._any_object = True
                    yield from self._flush()
                    cut = partial(self._shredder.quickly, run, is_valid=True)
                    yield Block(cut, partial(self._finish, run, self._count + 1, None))
                    self._count, scanner.at = self._count + count, end
                    scanner.read_more()
                    continue
            yield from self._add(scanner.value())

    def _finish(
        self, run: bytes, first: int, records: list[bytes] | None, batch: pa.RecordBatch | None
    ) -> Items:
        with suppress(ValueError):
            batch = self._shredder.batch(run, deep=True) if batch is None else batch
        if batch is not None:
            yield Batch(batch, self._origin, first)
            return
        records = records or _elements(run)
        yield from self._shredder.records(records, self._origin, range(first, first + len(records)))

    def _name_columns(self, columns: object, option: str) -> None:
        if (names := self._columns.names or column_names(columns)) is None:
            raise LevadaError(f"`{option}` leads to no list of names.")
        self._names = names

    def _add(self, record: bytes) -> Iterator[Block]:
        if self._awaits_header:
            self._awaits_header = False
            self._name_columns(paths.decode(record), "header")
            return
        if self._names and record.startswith(b"["):
            record, self._any_object = next(named_rows([record], self._names)), True
        self._waiting.append(record)
        self._count += 1
        self._waiting_bytes += len(record) + 32
        self._any_object |= record.startswith(b"{")
        if self._waiting_bytes >= self._scanner.window.block_bytes:
            yield from self._flush()

    def _flush(self) -> Iterator[Block]:
        waiting, self._waiting, self._waiting_bytes = self._waiting, [], 0
        if not waiting:
            return
        if not self._any_object and self._columns.on_header and _has_header(waiting):
            self._columns.on_header()
            self._name_columns(paths.decode(waiting[0]), "header")
            waiting, self._any_object = list(named_rows(waiting[1:], self._names)), True
            self._count -= 1
        if not self._any_object:
            found = f"an array that starts with {kind_of_value(waiting[0])} and has no objects"
            names = "Name the columns with `columns_path`, `field_names` or `header: true`."
            raise self._wrong_shape(self._path, found, names * waiting[0].startswith(b"["))
        run, first = b"[" + b",".join(waiting) + b"]", self._count - len(waiting) + 1
        yield Block(
            partial(self._shredder.quickly, run), partial(self._finish, run, first, waiting)
        )

    def _wrong_shape(self, place: str, found: str, advice: str = "") -> LevadaError:
        wanted = f' at "{self._path}"' if self._path else ""
        holder = f'"{place}"' if place else "the document"
        return LevadaError(
            f"{self._scanner.window.name}: expected an object or an array of objects{wanted}, "
            f"but {holder} is {found}. {advice or 'Set `records` to the path of the records.'}"
        )


def _has_header(records: list[bytes]) -> bool:
    """Whether the first is a row of distinct words, which name values or are usual names."""
    from levada_toolkit.header import Row, names_of_values

    try:
        names = msgspec.json.decode(records[0], type=list[str])
        cells = ([c.strip(b'"').decode() for c in _elements(row)] for row in records[1:_ROWS_SEEN])
        rows = [Row.of(names), *(Row.of(c * (c != "null") for c in row) for row in cells)]
    except ValueError:
        return False
    rows = [rows[0], *(row for row in rows[1:] if row.filled)]
    if not names or len(set(rows[0].filled.values())) < len(names) or not rows[1:]:
        return False
    return bool(names_of_values(rows, 0)) or (rows[0].common_share > 0.5 >= rows[1].common_share)


def _count_elements(array: bytes) -> int:
    """Zero unless it is valid JSON."""
    with suppress(ValueError, RecursionError):
        return len(msgspec.json.decode(array, type=list[msgspec.Raw])) * is_utf8(array)
    return 0


def _elements(array: bytes) -> list[bytes]:
    return list(map(bytes, msgspec.json.decode(array, type=list[msgspec.Raw])))
