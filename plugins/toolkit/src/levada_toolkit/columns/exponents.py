"""Numbers with an exponent, which a column of small floats has in every cell."""

import pyarrow as pa
import pyarrow.compute as pc

from levada_toolkit.strings import (
    are_empty,
    as_shapes,
    concatenated,
    containing,
    cut_at,
    each,
    where,
)

_SCIENTIFIC = r"^-?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"
_MAX_EXPONENT = 400
_PROBE = 256
_ZERO, _ONE = (pa.scalar(number, pa.int32()) for number in (0, 1))


def without_exponents(texts: pa.Array) -> pa.Array:
    """The text of numbers in plain digits: `1E+3` becomes `1000`."""

    def changed(part: pa.Array) -> pa.Array:
        if len(part[:_PROBE].unique()) > _PROBE // 2:
            return _spelt_out(part)
        encoded = part.dictionary_encode()  # Often all are one zero, such as `0E-8`.
        return _spelt_out(encoded.dictionary).take(encoded.indices)

    return where(containing(texts, "eE"), texts, changed)


def _spelt_out(texts: pa.Array) -> pa.Array:
    shapes = as_shapes(texts).dictionary_encode()
    are_numbers = pc.match_substring_regex(shapes.dictionary, _SCIENTIFIC).take(shapes.indices)
    return where(are_numbers, texts, _in_digits)


def examples(texts: pa.Array) -> pa.Array:
    """A few of these numbers, which have between them the shapes that all have in plain digits."""
    texts = texts.drop_null()
    is_led = pc.or_(pc.starts_with(texts, "0"), pc.starts_with(texts, "-0"))
    led, texts = texts.filter(is_led), texts.filter(pc.invert(is_led))
    shapes, powers = (e.dictionary_encode().indices for e in (as_shapes(texts), _powers(texts)))
    kinds = pc.add(pc.shift_left(shapes.cast(pa.int64()), 32), powers)
    return pa.concat_arrays([led, texts.take(pc.index_in(kinds.unique(), kinds))])


def sizes(texts: pa.Array) -> tuple[int, int]:
    """The most digits before and after the point, of those numbers that have an exponent."""
    mantissas, shifts = _parts(texts.filter(containing(texts, "eE")))
    shapes = as_shapes(mantissas).dictionary_encode()
    halves = [shape.lstrip("-").partition(".") for shape in shapes.dictionary.to_pylist()]
    before, after = (
        pa.array([len(half[side]) for half in halves]).take(shapes.indices) for side in (0, 2)
    )
    return pc.max(pc.add(before, shifts)).as_py(), pc.max(pc.subtract(after, shifts)).as_py()


def _powers(texts: pa.Array) -> pa.Array:
    return pc.ascii_ltrim(texts, "-.0123456789")


def _parts(texts: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Each mantissa, and the places by which its point moves."""
    powers = _powers(texts)
    mantissas = pc.binary_slice(pc.ascii_rtrim(texts, "-+0123456789").view(pa.binary()), 0, -1)
    shifts = each(powers, lambda power: int(power[1:]) if len(power) < 10 else 10**9, pa.int32())
    return mantissas.view(pa.string()), shifts


def _in_digits(texts: pa.Array) -> pa.Array:
    mantissas, shifts = _parts(texts)
    if (is_small := pc.less_equal(pc.abs(shifts), _MAX_EXPONENT)).false_count:
        return where(is_small, texts, _in_digits)
    unsigned = pc.ascii_ltrim(mantissas, "-")
    from_point = pc.ascii_ltrim(unsigned, "0123456789")
    point = pc.subtract(pc.binary_length(unsigned), pc.binary_length(from_point))
    digits = [cut_at(unsigned, point)[0], pc.ascii_ltrim(from_point, ".")]
    point, length = pc.add(point, shifts), pc.add(*map(pc.binary_length, digits))
    lead, tail = _zeros(pc.subtract(_ONE, point)), _zeros(pc.subtract(point, length))
    whole, fraction = cut_at(concatenated(lead, *digits, tail), pc.max_element_wise(point, _ONE))
    return concatenated(
        pc.if_else(pc.starts_with(texts, "-"), "-", ""),
        pc.ascii_lpad(pc.ascii_ltrim(whole, "0"), 1, "0"),
        pc.if_else(are_empty(fraction), "", "."),
        fraction,
    )


def _zeros(counts: pa.Array) -> pa.Array:
    return each(pc.max_element_wise(counts, _ZERO), "0".__mul__)
