"""Finds the type of a text or JSON column from all of its values."""

import re
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from levada.shape import Kind
from levada_toolkit import dates
from levada_toolkit.columns import UNLIKE_JSON, Meta, Profile, numbers
from levada_toolkit.columns.numbers import MINUS
from levada_toolkit.json.text import begins, unquote, without_nulls
from levada_toolkit.strings import (
    as_shapes,
    byte_string,
    each,
    first_bytes,
    only,
    shapes,
    translated,
)

TEXT = Profile(frozenset({"text"}))
_BLANK = Profile(frozenset({"blank"}), traits=frozenset({"blanks"}))  # Nothing but empty cells.
_JSON_KINDS = {'"': "string", "{": "object", "[": "array", "t": "boolean", "f": "boolean"}
_NO_NUMBER = "".join(_JSON_KINDS) + "n"
_MOMENTS = {"date", "naive", "instant"}
_NONFINITE = ('"NaN"', '"Infinity"', '"-Infinity"')  # As JSON holds such floats.
_FLOATS = {"number", "nonfinite"}
_MAX_SHAPES = 2000
_LONGEST_FIGURE = 200
_PROBE = 1000
_ZEROS_AND_NINES = bytes.maketrans(b"12345678", b"9" * 8)  # Only a zero changes how one is read.
_BESIDE_DIGITS = rf"([-+(){MINUS}.,/:'\x{{2019}}\pZ\s]|{numbers.CURRENCY}|{dates.WORDS})"
# Every number, amount and date fits it, and little else does.
_FIGURE = rf"^{_BESIDE_DIGITS}*\d(\d|[eE]|{_BESIDE_DIGITS})*$"
_AMOUNTS = Profile(frozenset({"number"}), traits=frozenset({"amounts"}))
CURRENCY = "currency "  # Begins the trait for each that a column has.


class Verdict(NamedTuple):
    """A settled column's kind and Arrow type. `doubt` names the option that would type it."""

    kind: Kind
    type: pa.DataType = pa.string()
    reading: str = ""
    digits: int = 0
    doubt: str = ""


def merge(one: Profile, other: Profile) -> Profile:
    if not one.kinds or not other.kinds:
        return one if one.kinds else other
    if _BLANK in (one, other):
        kept = other if one == _BLANK else one
        return Profile(kept.kinds, kept.readings, kept.traits | _BLANK.traits)
    ours, theirs = one.readings, other.readings
    if {*ours, *theirs} == {"iso", "ymd"}:  # ISO is one of the spellings with the year first.
        ours, theirs = ({"ymd": max(each.values())} for each in (ours, theirs))
    readings = {
        name: (max(whole, theirs[name][0]), max(scale, theirs[name][1]))
        for name, (whole, scale) in ours.items()
        if name in theirs
    }
    return Profile(one.kinds | other.kinds, readings, one.traits | other.traits)


def inspect(values: pa.Array, meta: Meta, so_far: Profile) -> Profile:
    """The profile of one batch of a column; `so_far` only saves looking at a lost cause."""
    if values.null_count == len(values):
        return Profile()
    if meta.blanks and pc.equal(values, "").true_count:
        return merge(inspect(without_blanks(values), meta, so_far), _BLANK)
    lost = len(so_far.kinds - {"nonfinite"}) > 1 or "text" in so_far.kinds
    if meta.form == "json":
        profile = _inspect_json(values, lost or meta.kind == "json")
        if not meta.typed_in or profile.readings:
            return profile
        proofs = _proofs(unquote(values.filter(begins(values, '"'))), meta, TEXT, probing=False)
        return Profile(profile.kinds, profile.readings, profile.traits | proofs)
    profile = TEXT if lost else _inspect_text(values, meta, so_far)
    # Cells that all allow a reading can prove no other.
    if "no proof" in so_far.traits or (
        profile.readings and profile.readings.keys() <= so_far.traits
    ):
        return profile
    return Profile(profile.kinds, profile.readings, profile.traits | _proofs(values, meta, profile))


def without_blanks(texts: pa.Array) -> pa.Array:
    return only(pc.not_equal(texts, ""), texts)


def _proofs(texts: pa.Array, meta: Meta, profile: Profile, probing: bool = True) -> set[str]:
    """The local readings that cells prove, for fitting a column that also holds other things."""
    if profile.readings and "exponent" not in profile.traits:
        sure = "marked" in profile.traits and (
            numbers.reading_of(profile) or numbers.is_contested(profile)
        )
        single = sure or (profile.kinds != {"number"} and len(profile.readings) == 1)
        return set(profile.readings) if single else set()
    if profile.kinds == {"boolean"}:
        return set()
    if probing and len(texts) - texts.null_count > _PROBE:
        # Ordinary text is not searched. Its column then has no local reading, so none is wrong.
        probe = texts.drop_null().slice(0, _PROBE)
        if not pc.match_substring_regex(probe, _FIGURE).true_count:
            return {"no proof"}
    short = pc.less(pc.binary_length(texts), _LONGEST_FIGURE)
    texts = texts.filter(short) if short.false_count else texts
    figures, padded = _figures(texts)
    found = [shape.strip(numbers.PADDING) for shape in padded]
    if found != padded:
        texts, figures = (pc.utf8_trim(each, numbers.PADDING) for each in (texts, figures))
    proofs = dates.proven(texts, found) | {CURRENCY + sign for sign in numbers.currencies(found)}
    if any(map(numbers.could_be_amount, found)):
        figures = numbers.bare_amounts(translated(figures, _ZEROS_AND_NINES).unique())
        found = shapes(figures).to_pylist()
    return proofs | numbers.proven(figures, found, meta.decimal)


def _figures(texts: pa.Array) -> tuple[pa.Array, list[str]]:
    """The cells that may be numbers, amounts or dates, and their shapes."""
    if _are_figures(shapes(texts[:_PROBE])) and _are_figures(distinct := shapes(texts)):
        return texts, distinct.to_pylist()
    figures = texts.filter(pc.match_substring_regex(texts, _FIGURE))
    return figures, shapes(figures).to_pylist()


def _are_figures(distinct: pa.Array) -> bool:
    return not pc.match_substring_regex(distinct, _FIGURE).false_count


def proven_reading(meta: Meta, readings: set[str]) -> str | None:
    """The only one of these readings that the whole column's cells prove."""
    traits = (meta.profile or TEXT).traits
    found = readings & traits
    return found.pop() if len(found) == 1 and "no proof" not in traits else None


def _first(texts: pa.Array) -> str:
    """The first value that is not null."""
    index = 0 if texts[0].is_valid else pc.index(texts.is_valid(), True).as_py()
    return str(texts[index].as_py())


def _inspect_json(raw: pa.Array, lost: bool) -> Profile:
    starts = byte_string(first_bytes(raw))
    firsts = {first for first in _NO_NUMBER if ord(first) in starts}
    firsts.update("0" if starts.translate(None, _NO_NUMBER.encode()) else "")
    kinds = frozenset(_JSON_KINDS.get(first, "number") for first in firsts - {"n"})
    if not lost and kinds == {"number"}:
        return numbers.json_profile(without_nulls(raw) if "n" in firsts else raw)
    if not lost and kinds - {"number"} == {"string"}:
        strings = raw if firsts == {'"'} else raw.filter(begins(raw, '"'))
        first = _first(strings)
        if first in _NONFINITE and {*strings.unique().to_pylist()} <= {*_NONFINITE, None}:
            finite = _inspect_json(raw.filter(pc.invert(begins(raw, '"'))), lost)
            return merge(finite, Profile(frozenset({"nonfinite"}), {"point": (0, 0)}))
        if "number" not in kinds and (dates.could_be_date(first[1:-1], ["iso"]) or "\\" in first):
            texts = unquote(strings)
            return dates.profile_of(texts, shapes(texts).to_pylist(), ["iso"]) or TEXT
    return Profile(frozenset("text" if kind == "string" else kind for kind in kinds))


def _inspect_text(texts: pa.Array, meta: Meta, so_far: Profile) -> Profile:
    first = _first(texts).strip(numbers.PADDING)
    formatted = meta.date_format is not None and dates.parse(first, meta.date_format)
    numeric = first[:1] in f"-{MINUS}.,0123456789"
    if not (formatted or numeric or first.lower() in ("true", "false") or _is_figure(first)):
        return TEXT
    distinct = shapes(texts)
    if len(distinct) > _MAX_SHAPES and not formatted:
        return TEXT
    padded = distinct.to_pylist()
    found = list({shape.strip(numbers.PADDING) for shape in padded})
    traits = frozenset() if set(found) == set(padded) else frozenset({"padded"})
    if traits:
        texts = pc.utf8_trim(texts, numbers.PADDING)
    profile = dates.profile_of(texts, found, ["format"], meta.date_format) if formatted else None
    if profile is None and any(shape.startswith(MINUS) for shape in found):
        found = [shape.replace(MINUS, "-") for shape in found]
        texts, traits = pc.replace_substring(texts, MINUS, "-"), traits | {"minus"}
    if profile is None and all(shape.lower() in ("true", "false") for shape in found):
        profile = Profile(frozenset({"boolean"}))
    if profile is None and all(map(numbers.could_be_number, found)):
        profile = numbers.text_profile(texts, found, meta.decimal)
    if profile is None and all(map(dates.could_be_date, found)):
        # With a `date_format`, another local order would be a guess against the user's word.
        readings = ["iso"] if meta.date_format else list(dates.READINGS)
        # Orders that other batches have ruled out matter only if the remaining one fails.
        left = [reading for reading in readings if reading in (*so_far.readings, "iso")]
        profile = dates.profile_of(texts, found, left) or dates.profile_of(texts, found, readings)
        if profile is None and not meta.date_format:
            is_typed = not any(dates.could_be_date(shape, ["iso"]) for shape in found)
            profile = Profile(frozenset({"date"})) if is_typed else None
    if profile is None and any(amounts := [*map(numbers.could_be_amount, found)]):
        others = (shape for shape, is_amount in zip(found, amounts, strict=True) if not is_amount)
        profile = _AMOUNTS if all(map(numbers.could_be_number, others)) else None
    return Profile(profile.kinds, profile.readings, profile.traits | traits) if profile else TEXT


def shape_of(text: str) -> str:
    return re.sub("[0-8]", "9", text[:_LONGEST_FIGURE])


def _is_figure(text: str) -> bool:
    """Whether a cell that begins with no digit is a date or an amount all the same."""
    shape = shape_of(text)
    return dates.could_be_date(shape, ["named"]) or numbers.could_be_amount(shape)


def figure_kinds(texts: pa.Array, meta: Meta) -> pa.Array:
    """For each text cell, whether it looks like a `number` or a `date`; null if like neither."""

    def kind(shape: str) -> str | None:
        shape = shape.strip(numbers.PADDING).replace(MINUS, "-")
        if "9" not in shape or len(shape) > _LONGEST_FIGURE:
            return None
        is_number = numbers.could_be_number(shape) or numbers.could_be_amount(shape)
        return "number" if is_number else "date" if dates.could_be_date(shape) else None

    kinds = each(only(pc.match_substring_regex(texts, _FIGURE), as_shapes(texts)), kind)
    if meta.date_format:
        formatted = dates.canonical(texts, "format", meta.date_format).is_valid()
        kinds = pc.if_else(formatted, "date", kinds)
    return only(pc.invert(pc.starts_with(texts, "0000-")), kinds)


def guessed_mark(meta: Meta, profile: Profile) -> str | None:
    """The reading of a column of decimals for which nothing but its own cells speak."""
    is_open = meta.form == "text" and meta.decimal is None and meta.kind is None
    return numbers.reading_of(profile) if is_open and "marked" in profile.traits else None


def verdict_of(meta: Meta) -> Verdict:
    profile = meta.profile or TEXT
    if meta.kind == "json" or (profile.kinds and profile.kinds <= {"object", "array"}):
        return Verdict("json")
    if meta.form == "json" and meta.kind in UNLIKE_JSON:
        return Verdict(meta.kind, UNLIKE_JSON[meta.kind], "none")
    if profile.kinds == {"boolean"}:
        return Verdict("boolean", pa.bool_())
    if profile.kinds == {"number"}:
        return _number(profile, meta.kind)
    if profile.kinds == _FLOATS and "beyond floats" not in profile.traits:
        return Verdict("float", pa.float64(), "none")
    if len(profile.kinds) == 1 and profile.kinds <= _MOMENTS:
        if len(profile.readings) != 1 or dates.RIVAL in profile.readings:
            return Verdict("text", doubt="date_format")
        ((reading, (_, fraction)),), (kind,) = profile.readings.items(), profile.kinds
        if fraction <= 6 or "beyond nanoseconds" not in profile.traits:
            arrow = dates.arrow_type(kind, fraction)
            return Verdict("date" if kind == "date" else "timestamp", arrow, reading)
    if not profile.kinds and meta.kind in ("integer", "decimal", "timestamp"):
        types = {"integer": pa.int64(), "decimal": pa.decimal128(18, 0)}
        return Verdict(meta.kind, types.get(meta.kind, pa.timestamp("us")), "none")
    return Verdict("text")


def _number(profile: Profile, declared: Kind | None) -> Verdict:
    reading = numbers.reading_of(profile)
    if reading is None:
        doubt = "decimal" if "marked" in profile.traits else ""
        return Verdict("text", doubt="types" if "amounts" in profile.traits else doubt)
    whole, scale = profile.readings[reading]
    digits = max(whole + scale, 1)
    kind: Kind = "decimal" if scale or declared == "decimal" else "integer"
    if kind == "integer" and "big" not in profile.traits:
        return Verdict(kind, pa.int64(), reading, digits)
    if digits > 38:
        return Verdict(kind, pa.string(), reading, digits)
    return Verdict(kind, pa.decimal128(18 if digits <= 18 else 38, scale), reading, digits)


def canonical(texts: pa.Array, meta: Meta, verdict: Verdict) -> pa.Array:
    """The values of a typed column as Arrow parses them. JSON strings come unquoted."""
    profile = meta.profile or TEXT
    if "blanks" in profile.traits:
        texts = without_blanks(texts)
    if "padded" in profile.traits:
        texts = pc.utf8_trim(texts, numbers.PADDING)
    if "minus" in profile.traits:
        texts = pc.replace_substring(texts, MINUS, "-")
    if verdict.kind == "boolean":
        return pc.ascii_lower(texts)
    if verdict.reading == "none":
        return texts
    if verdict.kind in ("integer", "decimal"):
        return numbers.canonical(texts, verdict.reading, profile)
    return dates.canonical(texts, verdict.reading, meta.date_format)
