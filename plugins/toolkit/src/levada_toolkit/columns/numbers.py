"""How numbers are spelt, and which readings a column of them allows."""

import re
from collections.abc import Iterable
from functools import lru_cache

import pyarrow as pa
import pyarrow.compute as pc

from levada_toolkit.columns import Profile
from levada_toolkit.columns.exponents import examples, sizes, without_exponents
from levada_toolkit.patterns import lazy
from levada_toolkit.strings import concatenated, content, each, only, shapes, translated, where

PADDING = " \t\xa0"
DECLARED: dict[str | None, str] = {".": "point", ",": "comma"}
_GAPS = " \xa0\u202f'\u2019"
_MARKS = {"point": (".", ","), "comma": (",", ".")}
_PLAIN = lazy(r"-?(0|9+)(\.9+)?")
_SPELLINGS = {
    reading: lazy(
        rf"-?(?=.*[09])(0|9*|9{{1,3}}(?P<gap>[{group}{_GAPS}])999(?:(?P=gap)999)*)(?:[{mark}](9+))?"
    )
    for reading, (mark, group) in _MARKS.items()
}
_ADDRESS = lazy(r"9{1,3}(\.999){3}")
# As programs print floats. `1E5` and `2E-1` are as likely codes.
_SCIENTIFIC = lazy(r"-?9((\.9+[eE]|e)[-+]9{1,3}|E\+99)")
MINUS = "\N{MINUS SIGN}"  # Several locales write it for the hyphen.
_CODES = "USD|EUR|GBP|JPY|CHF|CAD|AUD|NZD|CNY|INR|BRL|MXN|SEK|NOK|DKK|PLN|CZK|ZAR|SGD|HKD"
CURRENCY = rf"[A-Z]{{0,2}}\$|[€£¥₹₩₽₺₪₫฿₴₦₱]|kr\.?|zł|Kč|{_CODES}"
_SPACE = "[ \xa0\u202f]*"
_FIGURE = rf"[\d.,]*\d(?:[.,{_GAPS}]\d+)*"
# A figure with a currency or a sign on either side, or in an accountant's brackets.
_AMOUNT = _SPACE.join(
    (
        rf"^(?P<before>[-+({MINUS}]?{_SPACE}(?:{CURRENCY})?{_SPACE}[-+({MINUS}]?)",
        rf"(?P<figure>{_FIGURE})",
        rf"(?P<after>[-)]?{_SPACE}(?:{CURRENCY})?{_SPACE}[-)]?)$",
    )
)
_SIGNS = {"": "", "+ ": "", "- ": "-", f"{MINUS} ": "-", " -": "-", "( )": "-"}


def _with_zeros(texts: pa.Array, found: list[str]) -> list[str]:
    """Adds the shapes of values that start with a zero, since `007` and `0,125` read otherwise."""
    for sign in {"-" if shape.startswith("-") else "" for shape in found}:
        led = texts.filter(pc.starts_with(texts, f"{sign}0"))
        found = found + [f"{sign}0{s[len(sign) + 1 :]}" for s in shapes(led).to_pylist()]
    return found


@lru_cache(maxsize=1024)
def could_be_number(shape: str) -> bool:
    return any(pattern.fullmatch(shape) for pattern in (*_SPELLINGS.values(), _SCIENTIFIC))


def could_be_amount(shape: str) -> bool:
    """Whether it is a number to which only a declared type may give a sign, or take a currency."""
    marked = "9" in shape and (not shape.isascii() or re.search(rf"[-)]$|\$|kr|{_CODES}", shape))
    found = marked and not could_be_number(shape) and re.match(_AMOUNT, shape)
    return bool(found and could_be_number(found["figure"]))


def currencies(found: list[str]) -> set[str]:
    return {sign for s in found if could_be_amount(s) for sign in re.findall(CURRENCY, s)}


def bare_amounts(texts: pa.Array, with_currency: bool = True) -> pa.Array:
    """With `-1,250.00` for `($1,250.00)`. Other cells stay as they are."""

    def sign(around: str) -> str | None:
        around, count = re.subn(CURRENCY, "", around)
        before, after = ("".join(side.split()) for side in around.split("|"))
        return _SIGNS.get(f"{before} {after}" if before or after else "") if count <= most else None

    def bare(part: pa.Array) -> pa.Array:
        before, figure, after = pc.extract_regex(part, _AMOUNT).flatten()
        return pc.coalesce(concatenated(each(concatenated(before, "|", after), sign), figure), part)

    most = int(with_currency)
    return where(pc.match_substring_regex(texts, r"[^-\d.,]|-$"), texts, bare)


def _matches(shape: str, decimal: str | None) -> dict[str, re.Match[str] | None]:
    matches = {reading: _SPELLINGS[reading].fullmatch(shape) for reading in _MARKS}
    is_plain_decimal = "." in shape and _PLAIN.fullmatch(shape) and decimal is None
    return matches | {"comma": None} if is_plain_decimal else matches


def text_profile(texts: pa.Array, found: list[str], decimal: str | None) -> Profile | None:
    """For cells without padding whose shapes are `found`; None if one is not a number."""
    shown, exponent = texts, decimal != "," and any(map(_SCIENTIFIC.fullmatch, found))
    if exponent:
        shown, decimal = without_exponents(examples(texts)), "."
        found = shapes(shown).to_pylist()
    profile = _profile_of(frozenset(_with_zeros(shown, found)), decimal, exponent)
    if profile and decimal is None and list(profile.readings) == ["comma"] and _merges(texts):
        profile = contested(profile)
    return profile and _sized(texts, profile)


def _merges(texts: pa.Array) -> bool:
    """Whether it has both `3,1` and `3,10`, as lists and numbered sections do."""
    if len({len(s.partition(",")[2]) for s in shapes(texts).to_pylist()} - {0}) < 2:
        return False
    distinct = texts.filter(pc.match_substring(texts, ",")).unique()
    return len(pc.utf8_rtrim(distinct, "0").unique()) < len(distinct)


@lru_cache(maxsize=256)  # Most batches, and many columns, have the same few shapes.
def _profile_of(found: frozenset[str], decimal: str | None, exponent: bool) -> Profile | None:
    traits = {"exponent"} if exponent else set()
    allowed = [DECLARED[decimal]] if decimal in DECLARED else list(_MARKS)
    readings = dict.fromkeys(allowed, (0, 0))
    for shape in found:
        matches = _matches(shape, decimal)
        if not any(matches.values()):
            return None
        traits.update([] if _PLAIN.fullmatch(shape) else ["local"])
        traits.update(["marked"] if "." in shape or "," in shape else [])
        traits.update(["spaced"] if " " in shape else [])
        traits.update(["grouped"] if re.search(r"9\D999[.,]", shape) else [])
        traits.update([] if _ADDRESS.fullmatch(shape) and decimal != "," else ["no address"])
        for reading, (whole, scale) in list(readings.items()):
            if match := matches[reading]:
                digits = match[1].count("9")
                readings[reading] = max(whole, digits), max(scale, len(match[3] or ""))
            else:
                del readings[reading]
    return Profile(frozenset({"number"}), readings, frozenset(traits))


def proven(texts: pa.Array, found: list[str], decimal: str | None) -> set[str]:
    """The readings that some of these cells, which may be anything, allow alone."""
    proofs = set()
    for shape in _with_zeros(texts, found):
        readings = [reading for reading, match in _matches(shape, decimal).items() if match]
        proofs.update(readings if len(readings) == 1 and not _ADDRESS.fullmatch(shape) else [])
    return proofs


def matches_reading(texts: pa.Array, reading: str) -> pa.Array:
    """Which cells are numbers by this reading."""
    mark, group = _MARKS[reading]
    grouped = "|".join(rf"[1-9]\d{{0,2}}([{gap}]\d{{3}})+" for gap in group + _GAPS)
    grouped += r"|[1-9]\d?(,\d\d)+,\d{3}" if reading == "point" else ""  # As in India.
    return pc.match_substring_regex(
        texts, rf"^-?((0|[1-9]\d*|{grouped})([{mark}]\d+)?|[{mark}]\d+)$"
    )


def json_profile(raw: pa.Array) -> Profile:
    whole = scale = 0
    traits = {"no address"}
    found = shapes(raw).to_pylist()
    for shape in found:
        if "e" in shape.lower():
            traits.add("exponent")
        else:
            before, _, after = shape.lstrip("-").partition(".")
            whole, scale = max(whole, len(before)), max(scale, len(after))
    if "exponent" in traits:
        whole, scale = map(max, (whole, scale), sizes(raw))
    if whole > 308 or scale > 323 or _is_beyond_floats(raw, found):
        traits.add("beyond floats")
    return _sized(raw, Profile(frozenset({"number"}), {"point": (whole, scale)}, frozenset(traits)))


def _is_beyond_floats(raw: pa.Array, found: list[str]) -> bool:
    """Whether a JSON number has more digits than a float is ever written with."""
    if any(re.match(r"-?(\d{16,}$|\d\d\.?(\d\.?){16})", shape) for shape in found):
        return True
    if not any(re.match(r"-?\d\.\d{17}", shape) for shape in found):
        return False
    digits = pc.ascii_ltrim(raw, "-0.")  # Leading zeros do not count.
    are_long = (pc.greater(pc.binary_length(each), n) for each, n in ((raw, 18), (digits, 17)))
    long = digits.filter(pc.and_(*are_long))
    return bool(pc.match_substring_regex(long, r"[1-9](\.?\d){17}").true_count)


def _sized(texts: pa.Array, profile: Profile) -> Profile:
    """Marks whole numbers that int64 cannot hold."""
    for reading, (whole, _) in profile.readings.items():
        if whole > 19 or (whole == 19 and not _fits_int64(canonical(texts, reading, profile))):
            return Profile(profile.kinds, profile.readings, profile.traits | {"big"})
    return profile


def _fits_int64(texts: pa.Array) -> bool:
    try:
        texts.cast(pa.int64())
    except pa.ArrowInvalid:
        return False
    return True


def reading_of(profile: Profile) -> str | None:
    """The one way to read the whole column, if there is one."""
    if "marked" not in profile.traits:  # 612 345 678 is as likely a telephone number.
        return None if "spaced" in profile.traits else next(iter(profile.readings), None)
    single = len(profile.readings) == 1 and "no address" in profile.traits
    return next(iter(profile.readings)) if single and not is_contested(profile) else None


def is_ambiguous(profile: Profile) -> bool:
    return "marked" in profile.traits and len(profile.readings) > 1


def contested(profile: Profile) -> Profile:
    return Profile(profile.kinds, profile.readings, profile.traits | {"contested"})


def is_contested(profile: Profile) -> bool:
    """Whether there is reason to think that its commas are no decimal marks."""
    return "contested" in profile.traits and "grouped" not in profile.traits


def read_each(texts: pa.Array, readings: Iterable[str]) -> pa.Array:
    """Each cell by the first of these readings that it allows; null if it allows none."""
    local = Profile(traits=frozenset({"local"}))
    read = [canonical(only(matches_reading(texts, name), texts), name, local) for name in readings]
    return pc.coalesce(pa.nulls(len(texts), pa.string()), *read)


def canonical(texts: pa.Array, reading: str, profile: Profile) -> pa.Array:
    """The numbers as JSON spells them, without an exponent."""
    if "exponent" in profile.traits:
        texts = without_exponents(texts)
    if "local" not in profile.traits and (reading == "point" or "marked" not in profile.traits):
        return texts
    mark, group = _MARKS[reading]
    present = content(texts)
    for gap in group + _GAPS:
        if gap.encode() in present:
            texts = pc.replace_substring(texts, gap, "")
    if mark == ",":
        texts = translated(texts, bytes.maketrans(b",", b"."))
    for bare, whole in ((".", "0."), ("-.", "-0.")):
        texts = where(
            pc.starts_with(texts, bare),
            texts,
            lambda part: concatenated(whole, pc.utf8_slice_codeunits(part, len(bare))),  # noqa: B023
        )
    return texts
