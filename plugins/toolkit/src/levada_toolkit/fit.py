"""Converts values to a given type one by one. A value that would change is a misfit."""

import math
import re
import struct
from contextlib import suppress
from decimal import Context, Decimal
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from levada.shape import FieldType, Kind
from levada_toolkit import dates
from levada_toolkit.binary import from_base64
from levada_toolkit.columns import (
    Column,
    Meta,
    adjustments,
    inference,
    kind_of,
    kind_of_type,
    marked,
    meta_of,
    numbers,
)
from levada_toolkit.columns.exponents import without_exponents
from levada_toolkit.forms import as_json, as_text, as_typed, typed_field, value_text, whole
from levada_toolkit.json import begins, valid_json
from levada_toolkit.strings import cast_or_null, each, only, rewritten, where, without_final_zeros
from levada_toolkit.values import zone_named

__all__ = ["OWN_TYPE", "Fitted", "declare", "fit"]

OWN_TYPE = pa.null()
"""For `fit`: the type that a column's own values have, though its writer takes text or JSON."""
_NUMBERS = ("integer", "decimal", "float")
_STRICT = r"^-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d{1,3})?$"
_LOOSE = r"^[-+]?\d+(\.\d+)?([eE][-+]?\d{1,3})?$"
_TWO_WAYS = r"^(-?[1-9]\d{0,2}%s\d{3}|\d{1,3}(\.\d{3}){3})$"  # Or an IP address.
_ZONED = r":\d\d(\.\d+)?(Z|[-+][\d:]+)$"
_EXPECTED = {"integer": "an integer", "json": "JSON", "binary": "base64", "text": "text"}


class Fitted(NamedTuple):
    """A column with null for each misfit, and the reason for each by row."""

    column: Column
    misfits: dict[int, str]


def fit(column: Column, to: pa.DataType) -> Fitted:
    """A settled column as the type of an existing one. `pa.json_()` gives JSON text."""
    if to == OWN_TYPE:
        return Fitted(as_typed(column), {})
    kind, name = kind_of_type(to), column.field.name
    natural = typed_field(column.field)
    zone, zoned = meta_of(column.field).zone, bool(getattr(to, "tz", None))
    if zone and getattr(natural.type, "tz", None) and kind in ("timestamp", "date") and not zoned:
        instants = as_typed(column).values.cast(pa.timestamp(natural.type.unit, zone))
        local = pc.local_timestamp(instants)
        return fit(Column(pa.field(name, local.type), local), to)
    if zone and zoned and pa.types.is_timestamp(natural.type) and not natural.type.tz:
        naive = as_typed(column).values
        with suppress(pa.ArrowInvalid):  # A time that a clock change skips or repeats.
            # Arrow's zones know no summer time after 2037.
            if not pc.greater(pc.year(naive), 2037).true_count:
                instants = pc.assume_timezone(naive, zone).cast(to)
                return Fitted(Column(marked(natural.with_type(to), kind=kind), instants), {})
    field = marked(natural.with_type(pa.string() if kind == "json" else to), kind=kind)
    if kind == "text":
        return Fitted(Column(field, as_text(column)), {})
    if kind == "json":
        values = _json(column)
    elif (values := _quick_cast(column, natural.type, to)) is None:
        values = _parsed(_cleaned(column, kind, FieldType(timezone=zone if zoned else None)), to)
    else:
        return Fitted(Column(field, values), {})
    return Fitted(Column(field, values), misfits_of(column, values, name, _describe(to)))


def declare(column: Column, wanted: FieldType) -> Fitted:
    """A settled column as a declared type. The result may need settling again."""
    kind, field = wanted.type, whole(column).field
    if kind is None:
        return Fitted(column, {})
    plain = pa.field(field.name, pa.string(), field.nullable)
    plain = marked(plain, key=meta_of(field).key)
    if kind == "text":
        return Fitted(Column(marked(plain, kind="text"), as_text(column)), {})
    adjusts = wanted.format or wanted.timezone or wanted.round is not None
    if kind != "json" and kind_of(typed := typed_field(field)) == kind and not adjusts:
        field = marked(field, kind=kind) if meta_of(typed).guessed else column.field
        field = marked(field, declared=True) if meta_of(field).form else field
        return Fitted(Column(field, column.values), {})
    if kind == "json":
        declared = Column(marked(plain, form="json", kind="json"), _json(column))
    elif kind in ("integer", "decimal", "timestamp"):
        texts = _cleaned(column, kind, wanted)
        if kind == "timestamp":
            texts = _valid_timestamps(texts)
        else:
            texts = _plain_numbers(texts, 0 if kind == "integer" else None)
        # The scale, or whether there is a zone, is for the whole column to say.
        declared = Column(marked(plain, form="text", kind=kind), texts)
    else:
        types = {"float": pa.float64(), "boolean": pa.bool_(), "date": pa.date32()}
        to = (types | {"time": pa.time64("us"), "binary": pa.binary()})[kind]
        declared = Column(plain.with_type(to), _parsed(_cleaned(column, kind, wanted), to))
    expected = _EXPECTED.get(kind, f"a {kind}") + (f" ({wanted.format})" if wanted.format else "")
    return Fitted(declared, misfits_of(column, declared.values, field.name, expected))


def _describe(to: pa.DataType) -> str:
    kind = kind_of_type(to)
    if kind == "integer" and to != pa.int64():
        signed = pa.types.is_signed_integer(to)
        low = -(2 ** (to.bit_width - 1)) if signed else 0
        return f"an integer from {low} to {low + 2**to.bit_width - 1}"
    if kind == "decimal":
        return f"a decimal with at most {to.precision - to.scale} digits and {to.scale} places"
    if kind == "timestamp":
        finest = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}
        return f"a timestamp {'with' if to.tz else 'without'} an offset, in {finest[to.unit]}"
    return (
        "a number that a float holds exactly"
        if kind == "float"
        else _EXPECTED.get(kind, f"a {kind}")
    )


def misfits_of(column: Column, result: pa.Array, name: str, expected: str) -> dict[int, str]:
    if not result.null_count:
        return {}
    texts, meta = as_text(column), meta_of(column.field)
    if meta.profile and "blanks" in meta.profile.traits:
        texts = inference.without_blanks(texts)
    rows = pc.indices_nonzero(pc.and_(texts.is_valid(), result.is_null()))
    return {
        row: f'column "{name}": expected {expected}, found "{_shortened(text)}"{_hint(text, meta)}'
        for row, text in zip(rows.to_pylist(), texts.take(rows).to_pylist(), strict=True)
    }


def _hint(text: str, meta: Meta) -> str:
    """What would let a cell be read."""
    if (meta.form != "text" and not meta.typed_in) or inference.verdict_of(meta).kind != "text":
        return ""
    shape, option = inference.shape_of(text.strip(numbers.PADDING)), ""
    if numbers.currencies([shape]) and len(signs := _currencies(meta)) > 1:
        return f" (the column mixes {' and '.join(signs)})"
    if dates.could_be_date(shape, (*dates.ORDERS, "named")) and not meta.date_format:
        option = "format" if meta.typed_in else "date_format"
    elif numbers.could_be_number(shape) or numbers.could_be_amount(shape):
        has_mark = re.search(r",|\.999(?!9)", shape) and meta.decimal not in numbers.DECLARED
        option = "decimal" if has_mark and not meta.typed_in else ""
    return f" (the option `{option}` says how to read it)" if option else ""


def _shortened(text: str) -> str:
    return text if len(text) <= 200 else f"{text[:200]}..."


def _quick_cast(column: Column, natural: pa.DataType, to: pa.DataType) -> pa.Array:
    """The whole column at once, where Arrow's own check is known to be exact; else None."""
    kinds = {kind_of_type(natural), kind_of_type(to)}
    exact = natural == to or kinds <= {"integer", "decimal"} or kinds in ({"date"}, {"time"})
    if kinds == {"timestamp"}:
        exact = bool(natural.tz) == bool(to.tz)
    if kinds == {"boolean", "integer"} and pa.types.is_boolean(natural):
        exact = meta_of(column.field).form is None
    if exact or kinds == {"binary"} or (natural, to) == (pa.float32(), pa.float64()):
        with suppress(pa.ArrowInvalid):
            return _cast_decimal_checked(as_typed(column).values, to).cast(to)
    return None


def _cast_decimal_checked(values: pa.Array, to: pa.DataType) -> pa.Array:
    """Arrow lets a decimal wrap around unseen when it gains places. Raises ArrowInvalid."""
    own = values.type
    if not (pa.types.is_decimal(own) and pa.types.is_decimal(to)) or to.scale <= own.scale:
        return values
    digits = to.precision - to.scale + own.scale
    if digits < 1:
        raise pa.ArrowInvalid("no digit is left")
    narrow = pa.decimal128 if digits <= 38 else pa.decimal256
    return values.cast(narrow(digits, own.scale))


def _json(column: Column) -> pa.Array:
    meta = meta_of(column.field)
    if meta.form == "json" or kind_of(typed_field(column.field)) != "text":
        return as_json(column)
    return valid_json(as_text(column))


def _cleaned(column: Column, kind: Kind, wanted: FieldType) -> pa.Array:
    """The values in the standard spelling of `kind`; null where they have none."""
    meta = meta_of(column.field)
    own = kind_of(typed_field(column.field))
    # Base64 may look like a number, as 1234 does, but a typed value is never the one for the other.
    if meta.form != "text" and "binary" in (own, kind) and own not in (kind, "text"):
        return pa.nulls(len(column.values), pa.string())
    if kind == "binary":
        texts = as_text(column)
        return only(begins(whole(column).values, '"'), texts) if meta.form == "json" else texts
    if wanted.format and kind in ("date", "timestamp", "time"):
        cells = pc.utf8_trim(as_text(column), numbers.PADDING)
        texts = adjustments.by_format(cells, wanted.format, kind)
        if meta.typed_in and kind != "time":  # The format is for the cells that are no dates yet.
            texts = pc.coalesce(texts, cells)
    elif own != "text":
        texts = value_text(column)
    else:
        texts = pc.utf8_trim(as_text(column), numbers.PADDING)
        if (meta.form == "text" or meta.typed_in) and kind in (*_NUMBERS, "date", "timestamp"):
            read = _local_numbers if kind in _NUMBERS else _local_dates
            # A JSON number has one reading, whatever the strings beside it are.
            is_cell = begins(whole(column).values, '"') if meta.form == "json" else texts.is_valid()
            texts = where(is_cell, texts, lambda part: read(part, meta, bool(wanted.type)))
        elif kind == "time" and wanted.type:
            texts = dates.in_24_hours(texts)
    if kind in _NUMBERS:
        # Only a type that the user wrote may drop the zeros of 007.
        pattern = _LOOSE if wanted.type else _STRICT
        pattern += r"|^(?i:nan|-?inf(inity)?)$" if kind == "float" else ""
        texts = only(pc.match_substring_regex(texts, pattern), texts)
        if wanted.type:
            texts = rewritten(texts, r"^\+0*(\d)|^(-?)0+(\d)", r"\1\2\3")
        if wanted.round is not None:
            texts = adjustments.rounded(texts, wanted.round)
    elif kind in ("date", "timestamp"):
        texts = only(pc.match_substring_regex(texts, f"^{dates.ISO}$"), texts)
        texts = only(pc.greater_equal(texts, "0001"), texts)
        if wanted.timezone and kind == "timestamp":
            texts = adjustments.zoned(texts, zone_named(wanted.timezone))
    return texts


def _local_numbers(texts: pa.Array, meta: Meta, declared: bool) -> pa.Array:
    """Reads the numbers in a column that also holds other things.

    Under a declared type, a cell that allows one reading has it whatever the others are.
    """
    profile, marks = meta.profile or inference.TEXT, {"point", "comma"}
    chosen = numbers.DECLARED.get(meta.decimal)
    reading = chosen or inference.proven_reading(meta, marks)
    if declared:
        texts = numbers.bare_amounts(texts, with_currency=len(_currencies(meta)) < 2)
    elif numbers.is_contested(profile):
        reading = None
    readings = [reading] if reading else []
    readings += sorted(marks - {reading}) if declared and not chosen else []
    if reading is None:
        doubtful = "[.,]" if meta.decimal == "either" or "comma" in profile.traits else ","
        texts = only(pc.invert(pc.match_substring_regex(texts, _TWO_WAYS % doubtful)), texts)
        readings.reverse()
    others = texts
    if reading == "comma":  # A point is then no decimal mark.
        others = only(pc.invert(pc.match_substring(texts, ".")), texts)
    return pc.coalesce(numbers.read_each(texts, readings), others)


def _currencies(meta: Meta) -> list[str]:
    traits, start = (meta.profile or inference.TEXT).traits, inference.CURRENCY
    return sorted(trait.removeprefix(start) for trait in traits if trait.startswith(start))


def _local_dates(texts: pa.Array, meta: Meta, declared: bool) -> pa.Array:
    if meta.date_format:
        return pc.coalesce(dates.canonical(texts, "format", meta.date_format), texts)
    orders = [inference.proven_reading(meta, rivals) for rivals in (dates.ORDERS, {"named"})]
    return dates.read_each(texts, orders, declared)


def _plain_numbers(texts: pa.Array, places: int | None) -> pa.Array:
    """Without exponents, and null where there are more than `places` that are not zero."""
    texts = without_exponents(texts)
    fraction = r"\d+" if places is None else rf"\d{{0,{places}}}0*"
    texts = only(pc.match_substring_regex(texts, rf"^-?\d+(\.{fraction})?$"), texts)
    if places is None:
        return texts
    spare = r"\.0*$" if places == 0 else rf"(\.\d{{{places}}})0+$"
    return rewritten(texts, spare, "" if places == 0 else r"\1")


def _valid_timestamps(texts: pa.Array) -> pa.Array:
    texts = adjustments.with_clock(texts)
    with suppress(pa.ArrowInvalid):
        first = texts.drop_null()[:1]
        zone = "UTC" if pc.match_substring_regex(first, _ZONED).true_count else None
        texts.cast(pa.timestamp("us", zone))
        return texts
    seconds = pc.replace_substring_regex(texts, r"(\.\d+)?(Z|[-+]\d\d(:?\d\d)?)?$", "")
    offset = pc.match_substring_regex(texts, r"^.{10}[^-+]*([-+]([01]\d|2[0-3])(:?[0-5]\d)?)?$")
    return only(pc.and_(offset, cast_or_null(seconds, pa.timestamp("s")).is_valid()), texts)


def _parsed(texts: pa.Array, to: pa.DataType) -> pa.Array:
    kind = kind_of_type(to)
    if kind == "integer":
        texts = _plain_numbers(texts, 0)
    elif kind == "decimal":
        texts = _plain_numbers(texts, max(to.scale, 0))
        room = to.precision - to.scale  # Checked here, as Arrow lets very long numbers overflow.
        whole_part = rf"\d{{1,{room}}}" if room > 0 else "0"
        texts = only(pc.match_substring_regex(texts, rf"^-?{whole_part}(\.|$)"), texts)
    elif kind == "float":
        return _floats(texts, to)
    elif kind == "boolean":
        texts = only(pc.match_substring_regex(texts, r"^(?i:true|false|0|1)$"), texts)
    elif kind == "date":
        texts = rewritten(texts, r"[T ]00:00(:00(\.0+)?)?$", "")
        texts = only(pc.equal(pc.binary_length(texts), 10), texts)
    elif kind == "timestamp":
        places = ("s", "ms", "us", "ns").index(to.unit) * 3
        kept = rf"(\.\d{{{places}}})" if places else r"()\."
        texts = rewritten(texts, rf"{kept}0+($|\D)", r"\1\2")
        zoned = pc.match_substring_regex(texts, _ZONED)
        texts = only(zoned if to.tz else pc.invert(zoned), texts)
        if to.unit == "ns":
            texts = only(pc.and_(pc.greater(texts, "1678"), pc.less(texts, "2262")), texts)
    elif kind == "time":
        clock = rewritten(texts, r"^(\d:)", r"0\1")
        clock = only(pc.match_substring_regex(clock, r"^\d\d:\d\d(:\d\d(\.\d+)?)?$"), clock)
        day = pc.binary_join_element_wise("1970-01-01", clock, "T")
        return _parsed(day, pa.timestamp(to.unit)).cast(to)
    elif kind == "binary":
        texts = from_base64(texts)
    return cast_or_null(texts, to)


def _floats(texts: pa.Array, to: pa.DataType) -> pa.Array:
    """A number fits if the float prints back as the same number, or its double does."""
    values, single = cast_or_null(texts, to), to == pa.float32()
    plain = without_final_zeros(without_exponents(texts))
    sure = pc.match_substring_regex(plain, r"^-?[\d.]{1,%d}$" % (6 if single else 15))  # noqa: UP031
    for width in (to, pa.float64())[: 1 + single]:
        if sure.false_count:
            printed = without_exponents(values.cast(width).cast(pa.string()))
            sure = pc.or_(sure, pc.equal(printed, plain))
    sure = sure.fill_null(True)
    if not sure.false_count:
        return values

    def round_trips(text: str) -> str | None:
        value = float(text)
        if not math.isfinite(value):
            return text if "n" in text.lower() else None
        with suppress(OverflowError):
            held = struct.unpack("f", struct.pack("f", value))[0] if single else value
            digits = len(Decimal(text).normalize(Context(prec=2000)).as_tuple().digits)
            spellings = (
                (f"{held:.{digits - 1}e}",) if digits <= (17 if held == value else 9) else ()
            )
            if Decimal(text) in (Decimal(held), *map(Decimal, spellings)):
                return text
        return None

    return only(where(pc.invert(sure), texts, lambda p: each(p, round_trips)).is_valid(), values)
