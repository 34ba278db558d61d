import datetime as dt

import pytest
from hypothesis import given
from hypothesis import strategies as st

from levada_toolkit.settle import Settler
from tests.toolkit.tables import cells, table

SPELLINGS = [
    "{0:%d/%m/%Y %H:%M:%S}",
    "{0:%m-%d-%Y %H:%M:%S}",
    "{0.day}.{0.month}.{0.year} {0.hour}:{0:%M:%S}",
    "{0.month}/{0.day}/{0.year} {0:%H:%M:%S}",
    "{0:%d/%m/%Y} {0.hour}:{0:%M:%S}",
    "{0.year}/{0.month}/{0.day} {0:%H:%M:%S}",
    "{0.month}/{0.day}/{0.year} {0:%I:%M:%S %p}",
    "{0:%a, %d %b %Y %H:%M:%S}",
    "{0:%B} {0.day}, {0.year} at {0:%I:%M:%S%p}",
]
MOMENTS = st.datetimes(dt.datetime(1000, 1, 1)).map(lambda moment: moment.replace(microsecond=0))


@given(st.lists(st.lists(MOMENTS, min_size=1), max_size=3), st.sampled_from(SPELLINGS), st.data())
def test_one_batch_settles_the_order_of_day_and_month_for_all(batches, spelling, data):
    batches.insert(data.draw(st.integers(0, len(batches))), [dt.datetime(2026, 3, 31, 4, 5, 6)])
    given = [cells([None, *map(spelling.format, batch)]) for batch in batches]
    found = table("typed", *given)["x"].to_pylist()
    assert found == [moment for batch in batches for moment in (None, *batch)]


def test_batches_that_prove_opposite_orders_stay_text():
    settler = Settler()
    for day in ("31/01/2026", "01/31/2026"):
        settler.add(cells([day]))
    settler.settle(list)
    assert "`date_format`" in "".join(settler.notes)


@pytest.mark.parametrize("late", ["30/02/2026", "1/2/2026 25:00"])
def test_a_late_impossible_date_keeps_the_column_as_text(late):
    found = table("typed", cells(["31/01/2026"]), cells([late]))["x"].to_pylist()
    assert found == ["31/01/2026", late]
