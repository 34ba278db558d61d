"""Whole-column conversions give what Python gives for each value."""

import random
import uuid
from decimal import Decimal

import pyarrow as pa
import pytest

from levada_toolkit.columns import Column, Profile, inference, marked, meta_of, text_field
from levada_toolkit.columns.exponents import sizes
from levada_toolkit.forms import as_typed, native_text, without_exponents
from levada_toolkit.strings import containing


def scientific(rng):
    before, after = ("".join(rng.choices("00123456789", k=rng.randrange(4))) for _ in range(2))
    mantissa = rng.choice([f"{before}.{after}", before]) if before else f".{after or 0}"
    power = rng.choice(["", "-", "+"]) + str(rng.choice([0, 1, 2, 3, 7, 30, 400])).zfill(2)
    return f"{rng.choice(['', '-'])}{mantissa}{rng.choice('eE')}{power}"


@pytest.mark.parametrize("seed", range(5))
def test_exponents_are_spelt_out_as_decimal_does(seed):
    rng = random.Random(seed)
    numbers = [scientific(rng) for _ in range(rng.choice([3, 2000]))]
    others = [None, "", "1.5", "e5", "1e", "1.2.3e4", "tree", "1e401", "1e-99999999999", "1e5 "]
    cells = rng.sample(numbers + others * 9, len(numbers) + len(others) * 9)
    expected = [cell if cell in others else format(Decimal(cell), "f") for cell in cells]
    assert without_exponents(pa.array(["1e1", *cells])[1:]).to_pylist() == expected


@pytest.mark.parametrize("seed", range(5))
def test_a_column_of_exponents_has_the_type_and_values_of_its_plain_digits(seed):
    def typed(cells):
        field, values = text_field("a"), pa.array(cells, pa.string())
        profile = inference.inspect(values, meta_of(field), Profile())
        return as_typed(Column(marked(field, profile=profile), values)).values

    rng = random.Random(seed)
    for _ in range(40):
        most = rng.choice([1, 9, 18, 30])
        cells = [
            rng.choice(["", "-"])
            + f"{rng.randrange(10)}.{rng.randrange(10 ** rng.randint(1, 4))}"
            + f"e{rng.randint(-most, most):+03}"
            for _ in range(rng.choice([1, 300]))
        ] + rng.sample(["0.0e+99", "9.3e+18", "12.5", "0.125", "-0.0e+00", "7"], 2)
        plain = [format(Decimal(cell), "f") for cell in cells]
        assert typed([*cells, None]) == typed([*plain, None])


def test_the_size_of_numbers_counts_their_exponents():
    assert sizes(pa.array(["123456.123456", None, "-12.5e2", "1.25E-3", "7e0"])) == (4, 5)


@pytest.mark.parametrize("share", [0, 0.002, 0.5])
def test_rare_and_common_characters_are_found_in_their_cells(share):
    rng = random.Random(1)
    weights = [1, 1, 1, share, share, share]
    cells = rng.choices(["ab", "", None, "a,,", '"', "é\ufeffx"], weights, k=5000)
    expected = [cell and bool({*cell} & {*',"\ufeff'}) for cell in cells]
    found = containing(pa.array([",", *cells, ","])[1:-1], ',"\ufeff')
    assert found.to_pylist() == [False if each == "" else each for each in expected]


def test_uuids_and_durations_as_text():
    rng = random.Random(1)
    ids = [None, *(uuid.UUID(int=rng.getrandbits(128)) for _ in range(20)), None]
    stored = pa.array([each and each.bytes for each in ids], pa.uuid())
    for rows in (slice(None), slice(3, 9), slice(0, 0), slice(0, 1)):
        assert native_text(stored[rows]).to_pylist() == [each and str(each) for each in ids[rows]]
    ticks = [0, 1, -1, 1500, 2**63 - 1, -(2**63)]
    for unit, places in {"s": 0, "ms": 3, "ns": 9}.items():
        found = native_text(pa.array([*ticks, None], pa.duration(unit))).to_pylist()
        assert found == [*(f"PT{Decimal(n).scaleb(-places):f}S" for n in ticks), None]
