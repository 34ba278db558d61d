"""Plain Arrow values as text and as JSON."""

from base64 import b64encode
from contextlib import suppress
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc

from levada_toolkit.binary import to_hex
from levada_toolkit.columns import Column, kind_of_type, marked, type_ids
from levada_toolkit.columns.exponents import without_exponents
from levada_toolkit.json.text import compact, objects, quote
from levada_toolkit.strings import concatenated, containing, content, each, only, translated, where

_FRACTION_DIGITS = {"s": 0, "ms": 3, "us": 6, "ns": 9}
_USUAL = frozenset(type_ids("STRING INT32 INT64 DOUBLE DECIMAL128 BOOL DATE32 TIMESTAMP"))
_ISO_MARK = bytes.maketrans(b" ", b"T")


def is_simple(schema: pa.Schema) -> bool:
    """True only if `simplified` would change nothing."""
    return all(arrow.id in _USUAL for arrow in schema.types)


def simplified(column: Column) -> Column:
    """One Arrow type for each kind of value, so that no writer meets five kinds of string."""
    field, values = column
    arrow, types = field.type, pa.types
    if arrow.id in _USUAL:
        return column
    if types.is_dictionary(arrow):
        plain = values.dictionary_decode()
    elif isinstance(arrow, pa.JsonType):
        field, plain = marked(field, kind="json"), values.storage
    elif isinstance(arrow, pa.BaseExtensionType) and not isinstance(arrow, pa.UuidType):
        plain = values.storage
    elif types.is_large_string(arrow) or types.is_string_view(arrow):
        plain = values.cast(pa.string())
    elif types.is_large_binary(arrow) or types.is_binary_view(arrow):
        plain = values.cast(pa.binary())
    elif types.is_float16(arrow):
        plain = values.cast(pa.float32())
    elif types.is_decimal(arrow) and arrow.bit_width < 128:
        plain = values.cast(pa.decimal128(arrow.precision, arrow.scale))
    else:
        return column
    return simplified(Column(field.with_type(plain.type), plain))


def _plain(values: pa.Array) -> pa.Array:
    return simplified(Column(pa.field("", values.type), values)).values


def as_one_key(values: pa.Array) -> pa.Array:
    """As in SQL, the two zeros of a float are one key, and so are all NaNs."""
    if not pa.types.is_floating(values.type):
        return values
    nan, zero = (pa.scalar(each, values.type) for each in (float("nan"), 0.0))
    return pc.if_else(pc.is_nan(values), nan, pc.add(values, zero))


def native_text(values: pa.Array) -> pa.Array:
    """Numbers in full, times in ISO 8601 (instants in UTC), binary in base64, nesting as JSON."""
    arrow, kind = values.type, kind_of_type(values.type)
    if kind == "json":
        return native_json(values)
    if kind == "binary":
        return each(values, lambda data: b64encode(data).decode())
    if kind == "decimal":
        return without_exponents(values.cast(pa.string()))
    if kind == "timestamp":
        naive = values.view(pa.timestamp(arrow.unit))
        with suppress(pa.ArrowInvalid):  # Most columns have no fraction to spell and cut again.
            naive = naive.cast(pa.timestamp("s"))
        texts = translated(_without_zero_fraction(naive), _ISO_MARK)
        return concatenated(texts, "Z") if arrow.tz else texts
    if kind == "date":
        return _iso_text(values)
    if kind == "time":
        return _without_zero_fraction(values)
    if pa.types.is_duration(arrow):
        ticks = values.view(pa.int64()).cast(pa.decimal128(19, 0))
        seconds = ticks.view(pa.decimal128(19, _FRACTION_DIGITS[arrow.unit]))
        return concatenated("PT", native_text(seconds), "S")
    if pa.types.is_interval(arrow):
        return each(values, lambda v: f"P{v[0]}M{v[1]}DT{Decimal(v[2]).scaleb(-9):f}S")
    if isinstance(arrow, pa.UuidType):
        return _uuid_text(values.storage)
    return values.cast(pa.string())


def _uuid_text(stored: pa.Array) -> pa.Array:
    texts = to_hex(stored.cast(pa.binary()))
    for place in (20, 16, 12, 8):
        texts = pc.binary_replace_slice(texts, place, place, "-")
    return texts


def _iso_text(values: pa.Array) -> pa.Array:
    """Arrow spells a value past the year 32767, or a time of 24:00, as a complaint."""
    texts = values.cast(pa.string())
    if b"<" not in content(texts):
        return texts
    arrow = values.type
    unit = getattr(arrow, "unit", "ms" if pa.types.is_date64(arrow) else None)
    per_day = 86_400 * 10 ** _FRACTION_DIGITS[unit] if unit else 1

    def far(complaint: str) -> str:
        count = int(complaint.rpartition(" ")[2][:-1])
        if pa.types.is_time(arrow):
            hours, rest = divmod(abs(count), per_day // 24)
            text = pa.scalar(rest, arrow).cast(pa.string()).as_py()
            return f"{'-' * (count < 0)}{hours:02}{text[2:]}"
        eras, rest = divmod(count, per_day * 146_097)  # The calendar repeats every 400 years.
        text = pa.scalar(rest, arrow).cast(pa.string()).as_py()
        return f"{int(text[:4]) + 400 * eras}{text[4:]}"

    return where(pc.starts_with(texts, "<"), texts, lambda part: each(part, far))


def _without_zero_fraction(values: pa.Array) -> pa.Array:
    texts, digits = _iso_text(values), _FRACTION_DIGITS[values.type.unit]
    return pc.replace_substring(texts, "." + "0" * digits, "") if digits else texts


def native_json(values: pa.Array) -> pa.Array:
    """The JSON text of each value. NaN and infinity, which JSON lacks, become strings."""
    arrow, kind = values.type, kind_of_type(values.type)
    if pa.types.is_struct(arrow):
        members = [_inner_json(child) for child in values.flatten()]
        return only(values.is_valid(), objects([f.name for f in arrow], members, len(values)))
    if pa.types.is_map(arrow):
        keys = quote(native_text(_plain(values.keys)))
        members = concatenated(keys, ":", _inner_json(values.items).fill_null("null"))
        return _enclosed("{}", values, values.offsets, members)
    if kind == "json":
        lengths = pc.list_value_length(values).fill_null(0).cast(pa.int32())
        offsets = pa.concat_arrays([pa.array([0], pa.int32()), pc.cumulative_sum(lengths)])
        items = _inner_json(values.flatten()).fill_null("null")
        return _enclosed("[]", values, offsets, items)
    texts = native_text(values)
    if kind == "float":
        whole = pc.invert(pc.match_substring_regex(texts, "[.en]"))
        texts = where(whole, texts, lambda part: concatenated(part, ".0"))
    if kind in ("integer", "decimal", "float"):
        return number_json(texts)
    return texts if kind == "boolean" else quote(texts)


def _inner_json(values: pa.Array) -> pa.Array:
    plain = _plain(values)
    if isinstance(values.type, pa.JsonType):
        return compact(pc.utf8_trim(plain, " \t\r\n"))
    return native_json(plain)


def number_json(texts: pa.Array) -> pa.Array:
    """The text of numbers as JSON, in which NaN and infinity are strings."""
    names = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}
    special = containing(texts, "nN")
    return where(special, texts, lambda part: quote(each(part, lambda t: names.get(t, t))))


def _enclosed(brackets: str, values: pa.Array, offsets: pa.Array, items: pa.Array) -> pa.Array:
    body = pc.binary_join(pa.ListArray.from_arrays(offsets, items), ",")
    return only(values.is_valid(), concatenated(brackets[0], body, brackets[1]))
