"""A column of cells is typed only if every value allows the same reading."""

from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from levada_toolkit.columns import text_field
from levada_toolkit.forms import present
from levada_toolkit.settle import Settler
from tests.toolkit.tables import table

DAY = date(2026, 1, 31)


def typed(cells, size=None, **meta):
    """The values and the notes, with the cells in batches of `size`."""
    schema, settler = pa.schema([text_field("c", **meta)]), Settler()
    whole = pa.table([pa.array(cells, pa.string())], schema=schema)
    added = [settler.add(batch) for batch in whole.to_batches(size)]
    settler.settle(lambda: added)
    batches = (present(settler.conform(batch), "typed") for batch in added)
    return [value for batch in batches for value in batch["c"].to_pylist()], " ".join(settler.notes)


def decimals(*texts):
    return list(map(Decimal, texts))


@pytest.mark.parametrize("size", [1, None])
@pytest.mark.parametrize(
    ("cells", "meta", "values"),
    [
        ([" 1 ", None, "-2", "−3"], {}, [1, None, -2, -3]),
        (["8", "8.6", ".5"], {}, decimals("8", "8.6", "0.5")),
        (["9223372036854775808", "1"], {}, decimals("9223372036854775808", "1")),
        (["1e-05", "-1.25E+03", "1,000.5"], {}, decimals(".00001", "-1250", "1000.5")),
        (["4.125"], {}, decimals("4.125")),
        (["1,234.50", "1,234"], {}, decimals("1234.5", "1234")),
        (["1.234,50", "0,99", "1.234"], {"decimal": "either"}, decimals("1234.5", ".99", "1234")),
        (["1\xa0234,5", "−0,125"], {}, decimals("1234.5", "-0.125")),
        (["1'234.5"], {}, decimals("1234.5")),
        (["1.234"], {"decimal": ","}, [1234]),
        (["TRUE", "false"], {}, [True, False]),
        (["1/2/2026", "31/12/2026"], {}, [date(2026, 2, 1), date(2026, 12, 31)]),
        (["1/2/2026", "12/31/2026"], {}, [date(2026, 1, 2), date(2026, 12, 31)]),
        (["2026/1/2"], {}, [date(2026, 1, 2)]),
        (["31.12.2026 9:05"], {}, [datetime(2026, 12, 31, 9, 5)]),
        (["2026-01-02 10:00+0530"], {}, [datetime(2026, 1, 2, 4, 30, tzinfo=UTC)]),
        (["01/02/2026"], {"date_format": "%m/%d/%Y"}, [date(2026, 1, 2)]),
        (["31 Jan 2026", "31-JAN-26", "Sat, January 31st, 2026", "31Jan2026"], {}, [DAY] * 4),
        (["31-Jan-26", "2-Jan-26"], {}, [DAY, date(2026, 1, 2)]),
        (["31-Jan-26", "02-Jan-99"], {}, [DAY, date(1999, 1, 2)]),
        (["1/31/26", "1/2/99"], {}, [DAY, date(1999, 1, 2)]),
        (["01.02.99", "31.01.99"], {}, [date(1999, 2, 1), date(1999, 1, 31)]),
        (["2026-01-31", "2026-1-31", "2026.01.31"], {}, [DAY] * 3),
        (
            ["1/31/2026 3:04 PM", "1/2/26 12:00:01\u202fam", "1/2/2026, 12:30 p.m."],
            {},
            [datetime(2026, 1, *at) for at in ((31, 15, 4), (2, 0, 0, 1), (2, 12, 30))],
        ),
        (["2026-01-02 9:00:00 UTC"], {}, [datetime(2026, 1, 2, 9, tzinfo=UTC)]),
        (["3,10", "4,5"], {}, decimals("3.1", "4.5")),
        (["Jan 2, 2026"], {"date_format": "%b %d, %Y"}, [date(2026, 1, 2)]),
    ],
)
def test_one_reading(cells, meta, values, size):
    assert typed(cells, size, **meta) == (values, "")


@pytest.mark.parametrize("size", [1, None])
@pytest.mark.parametrize(
    ("cells", "meta", "option"),
    [
        *(
            (["1", odd], {}, "")
            for odd in ("007", "+55", "1E5", "2E-1", "1.5e+999", "NA", "0x1F", "５", "-")
        ),
        (["612 345 678"], {}, ""),
        (["2026-02-30"], {}, ""),
        (["2026-01-02T10:00Z", "2026-01-02T10:00"], {}, ""),
        (["1,234"], {}, "`decimal`"),
        (["0,5", "1.234E+00"], {"decimal": "either"}, "`decimal`"),
        (["1,5", "2.5"], {}, "`decimal`"),
        (["4.125"], {"decimal": "either"}, "`decimal`"),
        (["192.168.100.200"], {"decimal": "either"}, "`decimal`"),
        (["01/02/2026", "03/04/2026"], {}, "`date_format`"),
        (["31/01/2026", "01/31/2026"], {}, "`date_format`"),
        (["1/2/26"], {}, "`date_format`"),
        (["26/01/15", "25/12/24"], {}, "`date_format`"),
        (["31/01/26"], {}, "`date_format`"),
        (["26-Jan-15", "25-Dec-24"], {}, "`date_format`"),
        (["26-Jan-15", "99-Dec-24"], {}, "`date_format`"),
        (["26/1/15", "26/2/20"], {}, "`date_format`"),
        (["1/31/26", "1/31/55"], {}, "`date_format`"),
        (["1/31/2026 13:04 AM"], {}, "`date_format`"),
        (["1.13.10", "10.15.20"], {}, ""),
        (["Mar 2026", "Marketing 1, 2026"], {}, ""),
        (["1", "(5)", "$5", "12.50-"], {}, "`types`"),
    ],
)
def test_anything_else_stays_text(cells, meta, option, size):
    values, notes = typed(cells, size, **meta)
    assert values == cells
    assert option in notes if option else not notes


def test_commas_that_may_be_lists_stay_text():
    assert typed(["3,10", "3,1"])[0] == ["3,10", "3,1"]
    cells = {"price": "2.50", "items": "3,10", "sum": "1.234,50"}
    batch = pa.record_batch([[c] for c in cells.values()], pa.schema(map(text_field, cells)))
    assert table("typed", batch).to_pylist() == [
        {"price": Decimal("2.5"), "items": "3,10", "sum": Decimal("1234.5")}
    ]


@given(st.lists(st.decimals(-(10**12), 10**12, places=2), min_size=1), st.booleans())
def test_grouped_amounts_keep_their_value(amounts, european):
    marks = str.maketrans(",.", ".," if european else ",.")
    assert typed([f"{amount:,}".translate(marks) for amount in amounts], 2)[0] == amounts
