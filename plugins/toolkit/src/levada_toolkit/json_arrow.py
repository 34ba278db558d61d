"""JSON and Python records to Arrow, with every digit and every late key kept."""

import datetime as dt
import math
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from itertools import chain
from typing import Any

import msgspec
import pyarrow as pa

from levada.contract import Batch, Reject
from levada.errors import LevadaError
from levada_toolkit.columns import MAX_COLUMNS, Column, batch_of, json_field
from levada_toolkit.json_text import encode, from_pieces

_ABSENT = msgspec.Raw(b"")
_OPEN = {b"levada.open": b""}
_Object = dict[str, msgspec.Raw]


class TooManyKeys(LevadaError):
    pass


def is_open(batch: pa.RecordBatch) -> bool:
    """Whether records may simply lack a field, as JSON ones may and a file's rows may not."""
    return b"levada.open" in (batch.schema.metadata or {})


def _open_batch(columns: Sequence[Column], rows: int) -> pa.RecordBatch:
    return batch_of(columns, rows).replace_schema_metadata(_OPEN)


class Shredder:
    """Cuts JSON objects into a column for each key. Keep one for a source: it learns the keys."""

    def __init__(self, max_keys: int = MAX_COLUMNS) -> None:
        self._max_keys = max_keys
        self._known: tuple[list[str], Any, Any] = ([], None, None)

    def columns(self, data: Any, lines: bool = False) -> tuple[int, dict[str, pa.Array]]:
        """From the bytes of an array of objects, or of JSON Lines. Raises ValueError if not."""
        keys, array_decoder, line_decoder = self._known
        try:
            if array_decoder is None:
                return self._learn(data, lines)
            rows = line_decoder.decode_lines(data) if lines else array_decoder.decode(data)
        except msgspec.ValidationError:
            return self._learn(data, lines)
        pieces = zip(*map(msgspec.structs.astuple, rows), strict=True)
        found = zip(keys, map(from_pieces, pieces), strict=False)
        return len(rows), {key: raw for key, raw in found if raw.null_count < len(rows)}

    def _learn(self, data: Any, lines: bool) -> tuple[int, dict[str, pa.Array]]:
        if lines:
            rows = msgspec.json.Decoder(_Object).decode_lines(data)
        else:
            rows = msgspec.json.decode(data, type=list[_Object])
        present = list(dict.fromkeys(chain.from_iterable(rows)))
        if len(present) > self._max_keys:
            raise TooManyKeys(f"the records have more than {self._max_keys:,} different keys.")
        keys = list(dict.fromkeys(self._known[0] + present))[-self._max_keys :]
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
        return len(rows), {k: from_pieces([r.get(k, _ABSENT) for r in rows]) for k in present}

    def batch(self, data: Any, lines: bool = False) -> pa.RecordBatch:
        """The quick way, for input that is all good. Raises ValueError if any of it is not."""
        try:
            rows, found = self.columns(data, lines)
        except RecursionError:
            raise ValueError("it is nested too deeply") from None
        return _open_batch([Column(json_field(key), raw) for key, raw in found.items()], rows)

    def records(
        self, pieces: Sequence[bytes | msgspec.Raw], origin: str, numbers: Sequence[int]
    ) -> Iterator[Batch | Reject]:
        """The careful way: each piece that is not a JSON object is a reject."""
        good = {}
        for number, piece in zip(numbers, pieces, strict=True):
            try:
                msgspec.json.decode(bytes(piece).decode(), type=_Object)
                good[number] = piece
            except (ValueError, RecursionError) as error:
                raw = bytes(piece).decode(errors="backslashreplace")
                yield Reject(raw, f"not a JSON object ({error})", f"{origin} {number}")
        yield Batch(self.batch(b"[" + b",".join(good.values()) + b"]"), origin, list(good))


def _finite(value: Any) -> Any:
    """JSON has no NaN or infinity, and an encoder would make them null."""
    if isinstance(value, float | Decimal) and (value != value or value in (math.inf, -math.inf)):
        return str(Decimal(value))
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    return [_finite(item) for item in value] if isinstance(value, list | tuple) else value


def python_column(name: str, values: Sequence[Any]) -> Column:
    """Python values as a column. Mixed or very large ones travel as exact JSON."""
    types = set(map(type, values)) - {type(None)}
    native = len(types) == 1 and types <= {bool, float, bytes, dt.date, dt.datetime, dt.time}
    if native and types & {dt.datetime, dt.time}:
        zoned = {value.utcoffset() is not None for value in values if value is not None}
        if zoned == {True} and dt.datetime in types:
            instants = pa.array(values, pa.timestamp("us", "UTC"))
            return Column(pa.field(name, instants.type), instants)
        native = zoned == {False}
    if native:
        array = pa.array(values)
        return Column(pa.field(name, array.type), array)
    plain = values if types <= {int, str, bool} else map(_finite, values)
    try:
        return Column(json_field(name), pa.array(list(map(encode, plain)), pa.string()))
    except (NotImplementedError, TypeError, ValueError) as error:
        raise LevadaError(f'field "{name}": {error}.') from None


def python_batch(records: Sequence[Mapping[str, Any]]) -> pa.RecordBatch:
    columns = []
    for key in dict.fromkeys(chain.from_iterable(records)):
        field, values = python_column(str(key), [record.get(key) for record in records])
        if field.metadata and not all(present := [key in record for record in records]):
            values = values.take(pa.array([i if has else None for i, has in enumerate(present)]))
        columns.append(Column(field, values))
    return _open_batch(columns, len(records))
