"""Wide decimals of different scales keep their places where relations meet."""

from decimal import Decimal

import pyarrow as pa
import pytest

from tests.transform.jobs import Run, source, step


def wide(name, scale, *numbers):
    return source(name, pa.table({"k": pa.array(map(Decimal, numbers), pa.decimal128(38, scale))}))


ALL = ["1.5", "1.54", "2.5"]


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("select * from a where k in (select * from b)", ["2.5"]),
        ("select * from a where k in (select k from b union select k from b)", ["2.5"]),
        ("select * from a union select * from b", ALL),
        ("select k from a union by name select k from b", ALL),
        ("with c as (from b where k > ${n}) from a union (from c union from c)", ALL),
        ("select sum(k) as k from a union all from b", ["1.54", "2.5", "4"]),
        ("from a except from b", ["1.5"]),
        ("select a.k from a join b using (k)", ["2.5"]),
        ("select * from a x natural join b", ["2.5"]),
        ("select k from a full join b using (k) left join a c using (k)", ALL),
    ],
)
def test_no_place_is_lost(query, expected):
    sql = step("sql", from_=["a", "b"], query=query)
    params = {"n": 0} if "${n}" in query else None
    run = Run(wide("a", 1, "1.5", "2.5"), wide("b", 2, "1.54", "2.5"), sql, params=params)
    assert run.lines[0] == "k"
    assert sorted(map(Decimal, run.lines[1:])) == list(map(Decimal, expected))
