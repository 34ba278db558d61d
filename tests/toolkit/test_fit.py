import datetime as dt
from decimal import Decimal

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from levada.shape import FieldType
from levada_toolkit.columns import batch_of
from levada_toolkit.fit import declare, fit
from levada_toolkit.forms import as_text, value_text
from tests.toolkit.tables import cells, column

NOON = dt.datetime(2026, 1, 2, 12)


@pytest.mark.parametrize(
    ("to", "fitting", "misfits"),
    [
        (pa.int8(), {"1.0": 1, " -5": -5}, ["128", "1.5", "007", "0x1F", "twelve", ""]),
        (pa.uint64(), {str(2**64 - 1): 2**64 - 1}, ["-1"]),
        (pa.decimal128(10, 2), {"4.120": Decimal("4.12")}, ["4.125", "1" * 9, "1" * 60, "nan"]),
        (pa.float64(), {"0.1": 0.1, "1e3": 1000.0}, ["9007199254740993", "1e999"]),
        (pa.float32(), {"0.5": 0.5}, ["16777217"]),
        (pa.bool_(), {"TRUE": True, "0": False}, ["2", "yes"]),
        (pa.date32(), {"2026-01-02 00:00:00": NOON.date()}, ["2026-02-30", "2026-01-02T12:00"]),
        (
            pa.timestamp("s"),
            {"2026-01-02 12:00:00.0": NOON},
            ["2026-01-02T12:00:00.5", "2026-01-02T12:00Z"],
        ),
        (
            pa.timestamp("us", "UTC"),
            {"2026-01-02T14:00+02:00": NOON.replace(tzinfo=dt.UTC)},
            ["2026-01-02T12:00"],
        ),
        (pa.time64("us"), {"9:30": dt.time(9, 30)}, ["25:00"]),
        (pa.json_(), {'{"a": 1.10}': '{"a":1.10}'}, ["{a}"]),
    ],
)
def test_a_value_fits_unchanged_or_is_a_misfit(to, fitting, misfits):
    together = fit(column(cells([*fitting, None, *misfits])), to)
    assert together.column.values.to_pylist() == [*fitting.values(), None] + [None] * len(misfits)
    assert sorted(together.misfits) == [len(fitting) + 1 + row for row in range(len(misfits))]
    for text in misfits:
        assert fit(column(cells([text])), to).misfits, text


@given(st.lists(st.decimals(-(10**12), 10**12, places=4).map(Decimal.normalize), min_size=1))
def test_no_number_is_ever_rounded(numbers):
    source = column(cells([f"{number:f}" for number in numbers]))
    for to in (pa.int32(), pa.decimal128(9, 2), pa.decimal128(38, 6)):
        fitted = fit(source, to)
        for row, value in enumerate(fitted.column.values.to_pylist()):
            assert row in fitted.misfits or value == numbers[row]
    assert not fitted.misfits


@pytest.mark.parametrize(
    ("wanted", "texts", "expected"),
    [
        ({"type": "text"}, ["1.50"], ["1.50"]),
        ({"type": "integer"}, ["007", "+5", "1.9"], ["7", "5", None]),
        ({"type": "decimal", "round": 2}, ["4.125", "x"], ["4.13", None]),
        ({"type": "decimal"}, ["1.234,50", "n/a"], ["1234.50", None]),
        ({"type": "date", "format": "%d%m%Y"}, ["01022026", "31022026"], ["2026-02-01", None]),
        (
            {"type": "time"},
            ["3:04 PM", "12:00 am", "9:30", "13:00 AM", "9:30 UTC"],
            ["15:04:00", "00:00:00", "09:30:00", None, None],
        ),
        ({"type": "date"}, ["01/02/2026"], [None]),
        (
            {"type": "timestamp", "format": "unix_ms"},
            ["1500"],
            ["1970-01-01T00:00:01.500000+00:00"],
        ),
        (
            {"type": "timestamp", "timezone": "Europe/Lisbon"},
            ["2026-07-01 12:00", "2026-10-25 01:30"],
            ["2026-07-01 12:00+01:00", None],
        ),
    ],
)
def test_declared_types(wanted, texts, expected):
    declared, misfits = declare(column(cells(texts)), FieldType(**wanted))
    assert as_text(declared).to_pylist() == expected
    assert list(misfits) == [row for row, value in enumerate(expected) if value is None]


AMOUNTS = {
    "$1,234.50": "1234.50",
    "(1,250.00)": "-1250.00",
    "12.50-": "-12.50",
    "-$5": "-5",
    "$ (0.50)": "-0.50",
    "1.234,50": "1234.50",
    "\N{MINUS SIGN}3,5": "-3.5",
    "1,23,456.00": "123456.00",
    "2.5": "2.5",
    **dict.fromkeys(["(-5)", "-5-", "(5", "12%", "$5$", "1,2,3", "5 kg", "$", "1,23.45"]),
}
DAYS = {
    **dict.fromkeys(["15/11/2026", "11/15/26", "15 Nov 2026", "2026/11/15"], "2026-11-15"),
    "2/2/2026": "2026-02-02",
    **dict.fromkeys(["31/11/2026", "15/11/26", "15/11/2026 3:04 PM", "N/A"]),
}


def declared_texts(texts, kind, **meta):
    declared = declare(column(cells(texts, **meta)), FieldType(type=kind)).column
    return value_text(column(batch_of([declared], len(texts)))).to_pylist()


@pytest.mark.parametrize(("kind", "spellings"), [("decimal", AMOUNTS), ("date", DAYS)])
def test_a_declared_type_reads_a_cell_alike_alone_and_among_others(kind, spellings):
    expected = list(spellings.values())
    assert [declared_texts([text], kind)[0] for text in spellings] == expected
    late = declared_texts(["N/A"] * 1001 + list(spellings), kind)
    assert declared_texts(list(spellings), kind) == late[1001:] == expected


@pytest.mark.parametrize(
    ("texts", "meta", "expected"),
    [
        (["$1,234", "$2.50"], {}, ["1234", "2.50"]),
        (["1.234 €", "2,50 €"], {"decimal": "either"}, ["1234", "2.50"]),
        (["$1,234"], {}, [None]),
        (["$1,234", "1,5"], {"decimal": "."}, ["1234", None]),
        (["4.125", "1,5", "2.5"], {}, [None, "1.5", "2.5"]),
        (["$5", "€5", "(5)"], {}, [None, None, "-5"]),
    ],
)
def test_an_amount_with_two_readings_takes_its_column_s(texts, meta, expected):
    assert declared_texts(texts, "decimal", **meta) == expected


def test_an_existing_column_drops_no_currency_and_merges_no_lists():
    for texts in (["$5"], ["(5)"], ["3,10", "3,1"]):
        assert len(fit(column(cells(texts)), pa.decimal128(9, 2)).misfits) == len(texts)
