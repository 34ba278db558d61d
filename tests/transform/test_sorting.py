"""A large result is sorted outside DuckDB, and must come in the order that DuckDB gives."""

import random
from types import SimpleNamespace

from levada_toolkit.values import Sql
from levada_transform import database, sorting
from levada_transform.syntax import Query
from tests.transform.jobs import Run, step

TABLES = """
    CREATE TABLE t AS SELECT i AS id, nullif(hash(i) % 7, 0)::INT - 3 AS n,
        ['a', 'B', 'é', '', NULL, 'ab', 'A', 'a' || chr(0), 'a' || chr(1)][i % 9 + 1] AS s,
        ['0', '-0.0', 'nan', '-inf', '-1.5', NULL][i % 6 + 1]::DOUBLE AS f,
        ['30 days', '1 month', '25 hours', '1 day', '-2 days'][i % 5 + 1]::INTERVAL AS span,
        ['10:00:00+02', '09:00:00+00', '08:00:00+00'][i % 3 + 1]::TIMETZ AS clock
    FROM range(40) r(i);
    CREATE TABLE u AS SELECT 20 + hash(id) % 1000 AS n, 60 - id AS id FROM t
"""
APART = [
    *(f"from t order by {term}, id" for term in ("n", "s desc", "f", "n > 0", "-n", "t.n")),
    "from t order by n desc nulls first, 3 nulls first, 1 desc",
    "select id from t order by n * 0.5, date '2026-01-01' + span desc, id::HUGEINT",
    "select id, -n as N from t order by n, id",
    "select id, -n as n from t order by t.n, id",
    "select x.id from (select id, {id: -id} x from t) order by id",
    "select t.* from t join u using (id) order by u.n, id",
    "select s from t group by s order by sum(id), s",
    "select id from t order by rank() over (order by n), (select max(n) from u where id > t.id), 1",
    "select id, n from t union all select n, id from u order by n, 1",
]
LEFT_TO_DUCKDB = [
    *(f"from t order by {term}" for term in ("all", "span", "clock", "[span]", "n limit 3")),
    "select id, s collate nocase as c from t order by c",
    "select distinct on (n) * from t order by id",
    "select id, -n as n from t order by n + 0",
    "select * replace (-n as n) from t order by n",
    "select * rename (n as f, f as n) from t order by n",
    "select t.id, u.n from t join u on t.id = u.id order by n",
    "select u.id from t full join u using (id) order by id",
    "select random() * id from t order by random() * id",
    "select s, count(*) from t group by all order by min(id)",
]


def test_a_key_orders_rows_as_its_terms_do():
    with database.sealed_connection() as connection:
        connection.execute(TABLES)
        known = SimpleNamespace(relation=lambda text, _: connection.sql(text))
        for text in APART + LEFT_TO_DUCKDB:
            query = Query(Sql.from_option(text), ())
            apart = sorting.without_order(known, query, query.node)
            assert bool(apart) == (text in APART), text
            if apart:
                places = range(len(connection.sql(text).columns))
                items = ", ".join(f"#{n + 1}::VARCHAR" for n in places)
                keyed = connection.sql(f"SELECT {apart[1]}, {items} FROM ({query.text(apart[0])})")
                found = [row[1:] for row in sorted(keyed.fetchall(), key=lambda row: row[0])]
                assert found == connection.sql(f"SELECT {items} FROM ({text})").fetchall(), text


def test_runs_are_merged_with_every_row_in_its_source_form(monkeypatch):
    monkeypatch.setattr(database, "LARGE_SHARE", 0)
    monkeypatch.setattr(database, "_BATCH_ROWS", 70)
    monkeypatch.setattr(sorting, "RUN_BYTES", 20_000)
    merges, merged = [], sorting._merged
    monkeypatch.setattr(sorting, "_merged", lambda *given: merges.append(1) or merged(*given))
    draw = random.Random(1)
    rows = [f"{n},{draw.choice(['7.0', '7.00', draw.randrange(500)])}" for n in range(3000)]

    def lines(query):
        return Run("\n".join(["id,p", *rows, ""]), step("sql", query=query)).lines[1:]

    def price(row):
        return float(row.partition(",")[2])

    assert lines("from a order by p desc, id") == sorted(rows, key=price, reverse=True)
    tied = lines("from a order by -p")
    assert sorted(tied) == sorted(rows)
    assert tied == sorted(tied, key=price, reverse=True)
    kinds = lines("select if(id % 2, 'x', 'y')::enum('y', 'x') as e from a order by e")
    assert kinds == ["y"] * 1500 + ["x"] * 1500
    assert lines("from a where id < 0 order by p") == []
    assert len(merges) == 3
