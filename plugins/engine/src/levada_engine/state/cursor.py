"""The cursor field: how its values are read, compared and counted back from."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from decimal import ROUND_CEILING, Context, Decimal, localcontext
from functools import lru_cache
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from levada.contract import Reader
from levada.errors import JobError, LevadaError, Problem
from levada.shape import Field, FieldType, Incremental
from levada_engine.running.records import without_position
from levada_engine.running.source import declared_types
from levada_engine.state.model import Mark
from levada_toolkit import dates
from levada_toolkit.columns import Column, columns_of, kind_of, match_name
from levada_toolkit.fit import declare, fit
from levada_toolkit.forms import as_text, as_typed, typed_field, value_text
from levada_toolkit.projection import Projection
from levada_toolkit.strings import concatenated, only, rewritten
from levada_toolkit.values import duration_of

_NUMBER = r"-?\d+(\.\d+)?([eE][-+]?\d{1,3})?"
_ID = r"\d*[A-Za-z_]\w*"
_ORDERED = (
    pa.decimal256(76, 24),
    *(pa.timestamp(unit, zone) for unit in ("us", "ns") for zone in ("UTC", None)),
)
_NO_DATE = r"^(0000-\d\d-\d\d|\d{4}-00-\d\d|\d{4}-\d\d-00)( [\d:.]+)?$"  # As MySQL allows.
_ENDS_OF_TIME = {r"^(-infinity|\d.* BC)$": "0001-01-01", r"^infinity$": "9999-12-31"}
_ODD = "|".join([_NO_DATE, *_ENDS_OF_TIME])
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
Point = Decimal | str  # Times are seconds since 1970.


def check_lookback(options: Incremental) -> None:
    lookback = options.lookback
    if lookback and duration_of(lookback) is None and not re.fullmatch(r"\d+(\.\d+)?", lookback):
        message = "must be a number or a time such as 90s, 15m, 2h or 7d."
        raise JobError(Problem(message, ("incremental", "lookback")))


@lru_cache(maxsize=256)
def is_time(text: str) -> bool:
    with suppress(ValueError):
        return bool(re.fullmatch(dates.ISO, text) and datetime.fromisoformat(text))
    return False


@lru_cache(maxsize=256)  # The same few cursors are compared again and again.
def point(value: str) -> Point:
    if is_time(value):
        fraction = re.search(r"\.\d+", value)
        moment = datetime.fromisoformat(re.sub(r"\.\d+", "", value))
        seconds = (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // timedelta(seconds=1)
        return seconds + Decimal(fraction[0] if fraction else 0)
    return Decimal(value) if re.fullmatch(_NUMBER, value) else value


def per_second(unix_time: Decimal) -> int:
    """As seconds, 10^11 is the year 5138; so a larger Unix time is in a smaller unit."""
    return int(1000 ** sum(unix_time >= 10**digits for digits in (11, 14, 17)))


def _earlier(text: str, back: timedelta | Decimal, pattern: str | None = None) -> str | None:
    """In the text's own spelling; None if that cannot be told."""
    if isinstance(back, timedelta) and pattern and not pattern.startswith("unix"):
        return (datetime.strptime(text, pattern) - back).strftime(pattern)
    if isinstance(back, timedelta) and is_time(text):
        clock = re.match(r".{10}([T ]\d\d:\d\d(:\d\d)?)?", text)[0]  # type: ignore[index]
        moment = max(datetime.fromisoformat(clock), datetime.min + back) - back
        return moment.isoformat(clock[10:11] or "T")[: len(clock)] + text[len(clock) :]
    if not re.fullmatch(_NUMBER, text):
        return None
    number = Decimal(text)
    if isinstance(back, timedelta):
        back = Decimal(int(back.total_seconds()) * per_second(number))
    earlier = max(Context(prec=100).subtract(number, back), Decimal(0 if number >= 0 else "-inf"))
    return format(earlier, "f").zfill(len(text) * text.startswith("0"))


def _within_the_calendar(texts: pa.Array) -> pa.Array:
    """A database's times before and after all others become its first and last day."""
    is_zoned = pc.match_substring_regex(texts, r":\d\d(\.\d+)?(Z|[-+][\d:]+)$").true_count
    for pattern, day in _ENDS_OF_TIME.items():
        texts = rewritten(texts, pattern, f"{day}T00:00:00{'Z' * bool(is_zoned)}")
    return texts


class Cursors(NamedTuple):
    """Of one batch."""

    source: Column  # As they came.
    texts: pa.Array  # In a standard spelling.
    values: pa.Array  # These compare.
    misfits: dict[int, str]

    def untyped(self) -> pa.Array:
        """Texts that stay alike when a date becomes a timestamp, or that an instant in UTC."""
        if pa.types.is_date(self.values.type):
            return concatenated(self.texts, "T00:00:00")
        is_instant = pa.types.is_timestamp(self.values.type) and self.values.type.tz
        return pc.ascii_rtrim(self.texts, "Z") if is_instant else self.texts

    def mark(self, row: int) -> Mark:
        one = Column(self.source.field, self.source.values.slice(row, 1))
        return Mark(as_text(one)[0].as_py(), self.texts[row].as_py())


class Cursor:
    def __init__(self, reader: Reader, options: Incremental) -> None:
        self.options = options
        named = (field.name for field in reader.fields or () if options.field == field.path)
        self.name = next(named, options.field)
        types = declared_types(reader)
        self.declared = types.get(match_name(self.name, list(types)) or "", FieldType())
        self._projection = Projection([Field(name=self.name)])
        self._lengths: set[int] = set()
        self._has_ids = False

    def beside(self, saved: Mark) -> None:
        """Text must be of one length with the saved cursor: "A10" is not older than "A9"."""
        self._lengths.add(len(saved.value.encode()))
        self._has_ids |= bool(re.fullmatch(_ID, saved.value))

    def mark(self, text: str) -> Mark:
        """Of a cursor that a user gives."""
        if not (self.declared.format or self.declared.timezone):
            return Mark(text, text)
        column, misfits = declare(
            Column(pa.field("", pa.string()), pa.array([text])), self.declared
        )
        return Mark(text, text if misfits else as_text(column)[0].as_py())

    def earlier(self, mark: Mark, back: timedelta | Decimal) -> Mark:
        if not back:
            return mark
        if (value := _earlier(mark.value, back)) is None:
            message = f'"{self.options.lookback}" cannot be taken from the cursor "{mark.value}".'
            raise JobError(Problem(message, ("incremental", "lookback")))
        return Mark(_earlier(mark.cursor, back, self.declared.format) or value, value)

    def earliest_asked(self, wanted: Mark | None) -> Mark | None:
        return wanted and self.earlier(wanted, timedelta(self.options.days_early))

    def of(self, batch: pa.RecordBatch) -> Cursors:
        try:
            source = columns_of(self._projection.apply(without_position(batch))[0])[0]
        except LevadaError as error:
            raise LevadaError(f"incremental: {error}") from None
        column, misfits = declare(source, self.declared)
        kind = self.declared.type or kind_of(typed_field(column.field))
        texts = value_text(column) if column is source else as_text(column)
        if kind == "float" and (values := as_typed(column).values).type != pa.string():
            odd = pc.indices_nonzero(pc.invert(pc.is_finite(values))).to_pylist()
            misfits |= dict.fromkeys(odd, f'the cursor "{self.name}" is not a finite number')
            return Cursors(source, texts, only(pc.is_finite(values), values), misfits)
        if kind in ("date", "timestamp", "integer", "decimal") and column is source:
            values = as_typed(column).values
            if values.type != pa.string():
                return Cursors(source, texts, values, misfits)
        if self.declared.type != "text" and pc.match_substring_regex(texts, _ODD).true_count:
            is_none = pc.match_substring_regex(texts, _NO_DATE)
            for row in pc.indices_nonzero(is_none).to_pylist():
                misfits[row] = f'the cursor "{self.name}" is "{texts[row]}", which is no date'
            texts = _within_the_calendar(only(pc.invert(is_none), texts))
        if self.declared.type == "text" or texts.null_count == len(texts):
            return Cursors(source, texts, texts, misfits)
        return Cursors(source, texts, self._in_order(texts), misfits)

    def _in_order(self, texts: pa.Array) -> pa.Array:
        """Text as values that compare: numbers, ISO times, or ids of one length."""
        self._lengths.update(pc.binary_length(texts).unique().drop_null().to_pylist())
        self._has_ids |= bool(pc.match_substring_regex(texts, f"^{_ID}$").true_count)
        if not self._has_ids:
            plain = pc.replace_substring_regex(texts, r"^0+(\d+)$", r"\1")
            for to in _ORDERED:
                fitted = fit(Column(pa.field(self.name, pa.string()), plain), to)
                if not fitted.misfits:
                    return fitted.column.values
        elif len(self._lengths) == 1 and not pc.match_substring_regex(texts, r"\W").true_count:
            return texts
        example = texts.drop_null()[0].as_py()[:60]
        raise LevadaError(
            f'incremental: the order of "{self.name}" is unclear, as its values are not all '
            f'numbers, ISO times or ids of one length (one is "{example}"). '
            "Give its type and format in `types`."
        )

    @property
    def is_text(self) -> bool:
        return self._has_ids or self.declared.type == "text"

    def order(self, value: str) -> Any:
        """A key to compare by; one cursor's keys are all text or all numbers."""
        return value if self.is_text else point(value)

    def reaches(self, values: pa.Array, value: str | None, above: bool = False) -> pa.Array:
        """Which values are at least `value`, or else above it. All reach None, but for nulls."""
        if value is None or values.null_count == len(values):
            return values.is_valid()
        if values.type == pa.string():
            return (pc.greater if above else pc.greater_equal)(values, value).fill_null(False)
        at = point(value)
        if isinstance(at, str) or is_time(value) != pa.types.is_temporal(values.type):
            raise LevadaError(
                f'incremental: "{self.name}" cannot be compared with the cursor "{value}".'
            )
        return reaches_point(values, at, above)


def reaches_point(values: pa.Array, at: Decimal, above: bool = False) -> pa.Array:
    arrow = values.type
    if pa.types.is_floating(arrow):
        compare = pc.greater if above else pc.greater_equal
        return compare(values, pa.scalar(float(at), arrow)).fill_null(False)
    with localcontext(prec=200):
        if pa.types.is_date(arrow):
            values, at = values.cast(pa.date32()).view(pa.int32()), at / 86_400
        elif pa.types.is_timestamp(arrow):
            values, at = values.view(pa.int64()), at * 1000 ** "smun".index(arrow.unit[0])
        scale = values.type.scale if pa.types.is_decimal(values.type) else 0
        least = at.quantize(Decimal(1).scaleb(-scale), ROUND_CEILING)
    wide = pa.decimal256(76, scale)
    small = values.type in (pa.int32(), pa.int64()) and abs(least) < 2**63
    bound = pa.scalar(int(least)) if small else pa.scalar(least, wide)
    compare = pc.greater if above and least == at else pc.greater_equal
    return compare(values if small else values.cast(wide), bound).fill_null(False)
