"""JSON and Python records to Arrow, with every digit and every late key kept."""

import datetime as dt
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import is_dataclass
from decimal import Decimal
from itertools import chain, islice
from typing import Any

import attrs
import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from levada.contract import Batch, Reject
from levada.errors import LevadaError
from levada_toolkit.columns import (
    MAX_CELLS,
    MAX_COLUMNS,
    UNLIKE_JSON,
    Column,
    batch_of,
    json_field,
    kind_of_type,
    marked,
    native,  # As a module, since it imports this package too.
)
from levada_toolkit.json.faults import (
    duplicate_key_message,
    is_all_there,
    repeated_keys,
    unhidden,
    why_no_object,
)
from levada_toolkit.json.text import as_array, begins, from_pieces, from_values, plain
from levada_toolkit.strings import content, is_utf8, only

_ABSENT = msgspec.Raw(b"")
_OPEN = {b"levada.open": b""}
_LARGE_BYTES, _FIRST_RECORDS = 1 << 18, 10
_SMALL_BYTES = 1 << 18  # Less is not worth the calls of Arrow's that skeletons take.
_FIRST_PAUSE, _LONGEST_PAUSE = 6, 96
_Object = dict[str, msgspec.Raw]
_OBJECT = msgspec.json.Decoder(_Object)
_ANY_OBJECT = msgspec.json.Decoder(msgspec.defstruct("Anything", [], gc=False))
_RAW, _RAWS = msgspec.json.Decoder(msgspec.Raw), msgspec.json.Decoder(list[msgspec.Raw])


class TooManyKeys(LevadaError):
    pass


class RepeatedKeys(TooManyKeys, ValueError):
    """A column has room for only one value of a record."""

    def __init__(self, keys: Sequence[str]) -> None:
        super().__init__(f"{duplicate_key_message(keys)}.")
        self.keys = keys


class TooSparse(ValueError):
    """As columns, these records would take far more room than their text. Take fewer at once."""

    def __init__(self, keys: int) -> None:
        self.keys = keys


def is_open(batch: pa.RecordBatch) -> bool:
    """Whether records may simply lack a field, as JSON ones may and a file's rows may not."""
    return b"levada.open" in (batch.schema.metadata or {})


def _open_batch(columns: Sequence[Column], rows: int) -> pa.RecordBatch:
    return batch_of(columns, rows).replace_schema_metadata(_OPEN)


class Shredder:
    """Cuts JSON objects into a column for each key. Keep one for a source: it learns the keys."""

    def __init__(self, max_keys: int = MAX_COLUMNS) -> None:
        self._max_keys, self._sparse = max_keys, False
        self._known: tuple[list[str], Any, Any] = ([], None, None)
        self._pause = self._last_pause = 0  # How many more times skeletons are not tried.

    def quickly(
        self, data: bytes, lines: bool = False, is_valid: bool = False
    ) -> pa.RecordBatch | None:
        """Like a deep `batch`, for any thread, as it hardly needs the GIL. None if it cannot tell.

        `is_valid` says that a parser has passed this text.
        """
        found = self._by_skeletons(data, lines, True, is_valid)
        return None if found is None else _open_batch(found[1], found[0])

    def _by_skeletons(
        self, data: bytes, lines: bool, deep: bool, is_valid: bool = False
    ) -> tuple[int, list[Column]] | None:
        if len(data) < _SMALL_BYTES or not data.startswith(b"{" if lines else b"["):
            return None
        if self._pause > 0:
            self._pause -= 1
            return None
        from levada_toolkit.json.skeletons import Irregular, cut

        with suppress(ValueError, RecursionError):
            try:
                if (is_valid or _pieces(data, lines)) and is_utf8(data):
                    found, self._last_pause = cut(data, deep, self._max_keys), 0
                    return found
            except Irregular:
                longer = min(4 * self._last_pause, _LONGEST_PAUSE)
                self._pause = self._last_pause = longer or _FIRST_PAUSE
        return None

    def members(self, raw: pa.Array, bounded: bool = False, deep: bool = False) -> list[Column]:
        """A column for each key of the objects in a JSON column; other values have no keys."""
        if not len(raw):
            return []
        if (is_object := begins(raw, "{")).true_count < len(raw):
            raw = pc.if_else(is_object.fill_null(False), raw, "{}")
        return self._fields(as_array(raw), False, bounded, deep)[1]

    def _fields(
        self, data: bytes, lines: bool, bounded: bool, deep: bool
    ) -> tuple[int, list[Column]]:
        if found := self._by_skeletons(data, lines, deep):
            return found
        rows, columns = self.columns(data, lines, bounded)
        return rows, [Column(json_field(key), raw) for key, raw in columns.items()]

    def columns(
        self, data: bytes, lines: bool = False, bounded: bool = False
    ) -> tuple[int, dict[str, pa.Array]]:
        """From the bytes of an array of objects, or of JSON Lines. Raises ValueError if not."""
        rows, found = self._cut(data, lines, bounded)
        absent = sum(raw.null_count for raw in found.values())
        self._sparse = absent > rows * len(found) * 0.9
        suspects = () if is_all_there(data, rows, found) else _pieces(data, lines)
        if keys := [key for piece in suspects for key in repeated_keys(bytes(piece))]:
            raise RepeatedKeys(keys)
        return rows, found

    def _cut(self, data: bytes, lines: bool, bounded: bool) -> tuple[int, dict[str, pa.Array]]:
        if not self._known[0] and len(data) > _LARGE_BYTES:  # Learning takes thrice as long.
            self._learn(b"\n".join(_pieces(data, lines)[:_FIRST_RECORDS]), True, None)
        keys, array_decoder, line_decoder = self._known
        room = max(MAX_CELLS, len(data))
        try:
            vast = len(keys) > 16 and data.count(b"{") * len(keys) > room
            if array_decoder is None or self._sparse or vast:
                return self._learn(data, lines, room if bounded else None)
            rows = line_decoder.decode_lines(data) if lines else array_decoder.decode(data)
        except msgspec.ValidationError:
            return self._learn(data, lines, room if bounded else None)
        # Python walks the values once, in the order of memory; Arrow sorts them into columns.
        cells = from_pieces(list(chain.from_iterable(map(msgspec.structs.astuple, rows))))
        places = (pa.arange(start, len(cells), len(keys)) for start in range(len(keys)))
        found = zip(keys, map(cells.take, places), strict=True) if rows else ()
        present = {key: raw for key, raw in found if raw.null_count < len(rows)}
        if len(rows) > 1000 and len(keys) > 4 * len(present) + 32:
            self._expect(list(present))  # Keys that have become rare would slow every record.
        return len(rows), present

    def _learn(self, data: bytes, lines: bool, room: int | None) -> tuple[int, dict[str, pa.Array]]:
        if lines:
            rows = _OBJECT.decode_lines(data)
        else:
            rows = msgspec.json.decode(data, type=list[_Object])
        present = list(dict.fromkeys(chain.from_iterable(rows)))
        if len(present) > self._max_keys:
            raise TooManyKeys(f"the records have more than {self._max_keys:,} different keys.")
        if room and len(rows) * len(present) > room:
            raise TooSparse(len(present))
        keys = list(dict.fromkeys(self._known[0] + present))[-self._max_keys :]
        if keys != self._known[0]:
            self._expect(keys)
        places: dict[str, list[int]] = {key: [] for key in present}
        for index, row in enumerate(rows):
            for key in row:
                places[key].append(index)

        def column(key: str, filled: list[int]) -> pa.Array:
            raw = from_pieces([rows[index][key] for index in filled])
            if len(filled) == len(rows):
                return raw
            return pc.scatter(raw, pa.array(filled, pa.int32()), max_index=len(rows) - 1)

        return len(rows), {key: column(key, filled) for key, filled in places.items()}

    def _expect(self, keys: list[str]) -> None:
        names = {f"f{index}": key for index, key in enumerate(keys)}
        try:
            row: Any = msgspec.defstruct(
                "Row",
                [(name, msgspec.Raw, _ABSENT) for name in names],
                rename=names,
                forbid_unknown_fields=True,
                gc=False,
            )
            self._known = (keys, msgspec.json.Decoder(list[row]), msgspec.json.Decoder(row))
        except ValueError:  # msgspec takes no quotes or control characters in a field's name.
            self._known = (keys, None, None)

    def batch(self, data: bytes, lines: bool = False, deep: bool = False) -> pa.RecordBatch:
        """The quick way, for input that is all good and not sparse. Else raises ValueError.

        With `deep`, a column of objects may come with the columns of its keys, as when settled.
        """
        try:
            rows, found = self._fields(data, lines, True, deep)
        except RecursionError:
            raise ValueError("it is nested too deeply") from None
        return _open_batch(found, rows)

    def records(
        self, pieces: Sequence[bytes | msgspec.Raw], origin: str, numbers: Sequence[int]
    ) -> Iterator[Batch | Reject]:
        """The careful way: each piece that cannot be a record is a reject."""
        good: dict[int, bytes] = {}
        for number, piece in zip(numbers, map(bytes, pieces), strict=True):
            try:
                _ANY_OBJECT.decode(piece if piece.isascii() else piece.decode())
                good[number] = piece
            except (ValueError, RecursionError) as error:
                piece = unhidden(piece)
                raw = piece.decode(errors="backslashreplace")
                yield Reject(raw, why_no_object(piece, error), f"{origin} {number}")
        yield from self._gathered(good, origin)

    def _gathered(self, objects: dict[int, bytes], origin: str) -> Iterator[Batch | Reject]:
        try:
            yield Batch(
                self.batch(b"[" + b",".join(objects.values()) + b"]"), origin, list(objects)
            )
        except TooSparse as error:
            rest = iter(objects.items())
            while part := dict(islice(rest, MAX_CELLS // error.keys or 1)):
                yield from self._gathered(part, origin)
        except RepeatedKeys:
            for number, piece in list(objects.items()):
                if keys := repeated_keys(piece):
                    del objects[number]
                    yield Reject(piece.decode(), duplicate_key_message(keys), f"{origin} {number}")
            yield from self._gathered(objects, origin)


def _pieces(data: bytes, lines: bool) -> list[msgspec.Raw]:
    return _RAW.decode_lines(data) if lines else _RAWS.decode(data)


def _finite(value: Any) -> Any:
    """JSON has no NaN or infinity, and an encoder would make them null."""
    if isinstance(value, float | Decimal) and not Decimal(value).is_finite():
        return str(Decimal(value))
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [_finite(item) for item in value]
    if is_dataclass(value) or attrs.has(type(value)) or isinstance(value, msgspec.Struct):
        return _finite(msgspec.to_builtins(value, builtin_types=[Decimal], enc_hook=plain))
    return value


def _as_json(values: Sequence[Any], types: set[type]) -> pa.Array:
    with suppress(ValueError):  # As for a Decimal that is not finite.
        raw = from_values(values)
        if types <= {int, str, bool}:
            return raw
        if content(raw).count(b"null") == sum(value is None for value in values):
            return raw
    return from_values(list(map(_finite, values)))


def python_column(name: str, values: Sequence[Any]) -> Column:
    """Python values as a column. Mixed or very large ones travel as exact JSON."""
    types = set(map(type, values)) - {type(None)}
    is_native = len(types) == 1 and types <= {bool, float, bytes, dt.date, dt.datetime, dt.time}
    if is_native and types & {dt.datetime, dt.time}:
        zoned = {value.utcoffset() is not None for value in values if value is not None}
        if zoned == {True} and dt.datetime in types:
            instants = pa.array(values, pa.timestamp("us", "UTC"))
            return Column(pa.field(name, instants.type), instants)
        is_native = zoned == {False}
    if is_native:
        array = pa.array(values)
        return Column(pa.field(name, array.type), array)
    try:
        return Column(json_field(name), _as_json(values, types))
    except (NotImplementedError, TypeError, ValueError) as error:
        raise LevadaError(f'field "{name}": {error}.') from None


def python_batch(records: Sequence[Mapping[str, Any]]) -> pa.RecordBatch:
    """Python records as a batch in source form, with every key of every record."""
    columns = []
    keys = dict.fromkeys(chain.from_iterable(records))
    full = sum(map(len, records)) == len(keys) * len(records)
    for key in keys:
        field, values = python_column(str(key), [record.get(key) for record in records])
        if not full and not all(present := [key in record for record in records]):
            if field.metadata:
                values = only(pa.array(present), values)
            elif values.null_count == present.count(False):
                field = marked(field, sparse=True)
            else:
                kind = kind_of_type(field.type)
                field = json_field(field.name, kind=kind if kind in UNLIKE_JSON else None)
                values = only(pa.array(present), native.native_json(values).fill_null("null"))
        columns.append(Column(field, values))
    return _open_batch(columns, len(records))
