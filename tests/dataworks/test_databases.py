import json
import sqlite3
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st

from levada.errors import JobError
from levada_dataworks.sql_text import statement
from levada_toolkit.text import Value
from tests import servers
from tests.dataworks.scripts import PRINT, constants, dataworks, datax, printed, run


class Database:
    def __init__(self, plugin, server):
        self.plugin, self.server = plugin, server
        self.url = server.database() if server else "sqlite:///shop.db"

    def sql(self, *statements):
        if self.server:
            return [tuple(row) for row in self.server.sql(self.url, *statements) or ()]
        with closing(sqlite3.connect("shop.db", isolation_level=None)) as connection:
            return [connection.execute(each).fetchall() for each in statements][-1]

    def end(self, entry, **parameter):
        url = urlsplit(self.url)
        jdbc = f"jdbc:{self.plugin}://127.0.0.1:{url.port}{url.path}?characterEncoding=utf8"
        login = {"username": url.username, "password": url.password}
        entry = entry | {"jdbcUrl": [jdbc if self.server else "jdbc:sqlite:shop.db"]}
        return self.plugin, {"connection": [entry], **login, **parameter}


@pytest.fixture(scope="module", params=["sqlite", "postgresql", "mysql"])
def engine(request):
    if request.param == "sqlite":
        return "sqlite", None
    start = servers.postgres if request.param == "postgresql" else servers.mariadb
    return request.param, servers.shared(start)


@pytest.fixture
def db(engine):
    database = Database(*engine)
    database.sql(
        "CREATE TABLE t (id int PRIMARY KEY, name varchar(20), ds varchar(8))",
        "INSERT INTO t VALUES (1, 'a', '20260301'), (2, 'o''x', '20260301'), (3, NULL, '20260228')",
    )
    return database


def rows(db):
    return db.sql("SELECT id, name FROM t ORDER BY id")


def test_columns_where_and_split(db):
    options = {"column": ["name", "ID"], "where": "ds='${bizdate}';", "splitPk": "id"}
    script = datax(db.end({"table": ["t"]}, **options), PRINT, speed={"channel": 2})
    run(script, now="2026-03-02")
    assert sorted(printed()) == [["a", "1"], ["o'x", "2"]]
    options = {"column": ["id", "id", "'k'", "null", "upper(name)"], "where": "name = '${n}'"}
    script = datax(db.end({"table": ["t"]}, **options), PRINT)
    run(script, {"n": "o'x"})
    assert printed() == [["2", "2", "k", "null", "O'X"]]
    assert run(script, {"n": "x' OR '1'='1"}).read == 0
    run(datax(db.end({"table": "t"}, column=["*"], where="id < 3 ORDER BY id DESC LIMIT 1"), PRINT))
    assert printed() == [["2", "o'x", "20260301"]]


def test_several_tables_and_queries_pair_by_position(db):
    db.sql(*(f"CREATE TABLE p_{n} AS SELECT {n} AS c{n}" for n in ("09", "10", "20260301")))
    run(datax(db.end({"table": ["p_[09-10]"]}, column=["*"]), PRINT))
    assert printed() == [["9"], ["10"]]
    queries = [
        "SELECT * FROM p_${bizdate}",
        "SELECT id\nFROM t WHERE ds = ${bizdate} AND id > ${n};",
    ]
    run(
        datax(db.end({"querySql": queries}, column=["ignored"]), PRINT),
        {"n": "1"},
        now="2026-03-02",
    )
    assert printed() == [["20260301"], ["2"]]


def test_a_datasource_with_pre_and_post_statements(db):
    Path("connections.yaml").write_text(json.dumps({"shop": {"url": db.url}}))
    writer = {"datasource": "shop", "table": "t", "column": ["name", "id"], "writeMode": "insert"}
    writer["preSql"] = ["DELETE FROM @table WHERE ds = '${bizdate}'", ""]
    writer["postSql"] = ["UPDATE t SET name = 'post' WHERE id = 3"]
    reader = {"datasource": "shop", "table": "t", "querySql": "SELECT 'new', 9", "splitPk": ""}
    run(dataworks((db.plugin, reader), (db.plugin, writer)), now="2026-03-02")
    assert rows(db) == [(3, "post"), (9, "new")]


@pytest.mark.parametrize(
    ("options", "name", "ds", "rejected"),
    [
        ({}, "a", "20260301", 1),
        ({"writeMode": "insert ignore"}, "a", "20260301", 0),
        ({"writeMode": "replace"}, "new", "d", 0),
        ({"writeMode": "update(id)"}, "new", "d", 0),
        ({"writeMode": "update", "updateColumn": ["name"]}, "new", "20260301", 0),
    ],
)
def test_write_modes(db, options, name, ds, rejected):
    Path("in").write_text("1,new,d\n4,four,d\n")
    writer = db.end({"table": ["t"]}, **{"column": ["*"]} | options)
    assert run(datax(("txtfile", {"path": "in"}), writer)).rejected == rejected
    assert db.sql("SELECT * FROM t WHERE id IN (1, 4) ORDER BY id") == [
        (1, name, ds),
        (4, "four", "d"),
    ]


def test_a_failed_load_changes_nothing(db):
    before = rows(db)
    writer = db.end({"table": ["t"]}, column=["id"], preSql=["DELETE FROM t"])
    assert run(datax(constants("1.5"), writer, errorLimit={"record": 0}), check=False).rejected == 1
    report = run(datax(constants("7", "b"), db.end({"table": ["t"]}, column=["*"])), check=False)
    assert report.status == "failed" and rows(db) == before


def test_types_arrive_and_come_back_in_the_scripts_zone(db):
    moment = {"sqlite": "text", "postgresql": "timestamptz", "mysql": "datetime"}[db.plugin]
    db.sql(f"CREATE TABLE k (at {moment}, day date, price decimal(6,2), ratio float8, n bigint)")
    Path("in").write_text("2026-03-01 02:00:00,20260301,1.25,1e-7,5\n")
    kinds = ("date", "date", "double", "double", "long")
    listed = [{"index": index, "type": kind} for index, kind in enumerate(kinds)]
    writer = db.end({"table": "k"}, column=["at", "day", "price", "ratio", "n"])
    assert run(datax(("txtfile", {"path": "in", "column": listed}), writer)).written == 1
    run(datax(db.end({"table": "k"}, column=["*"]), PRINT))
    assert printed() == [["2026-03-01 02:00:00", "2026-03-01", "1.25", "0.0000001", "5"]]
    if db.plugin == "postgresql":
        assert db.sql("SELECT at = '2026-02-28 18:00Z' FROM k") == [(True,)]


@given(st.text("a'\" -;/*$\n0", max_size=8), st.sampled_from(["'<", "1 AND 'x' <> "]))
def test_no_value_changes_a_statement(value, before):
    quoted = before == "'<"
    parts = [f"SELECT {before}", Value(value, "param", value), ">', 2" if quoted else ", 2"]
    (row,) = sqlite3.connect(":memory:").execute(statement(parts, "sqlite"))
    assert row == (f"<{value}>" if quoted else 1, 2)


@pytest.mark.parametrize(
    ("before", "value"), [("SELECT * FROM t_", "1; DROP TABLE t"), ("WHERE a = '", "\\")]
)
def test_a_value_that_cannot_be_kept_a_value_is_refused(before, value):
    with pytest.raises(JobError):
        statement([before, Value(value, "param", value)], "mysql")


@pytest.mark.parametrize(
    ("url", "options", "named"),
    [
        ("jdbc:oracle:thin:@db:1521:x", {}, "jdbcUrl"),
        ("jdbc:mysql://db/shop?sessionVariables=a", {}, "sessionVariables"),
        ("jdbc:mysql://db/shop", {"nullMode": "skipNull"}, "skipNull"),
    ],
)
def test_unsupported_database_settings(url, options, named):
    writer = {"connection": {"jdbcUrl": url, "table": "t"}, "column": ["a"], **options}
    with pytest.raises(JobError, match=named):
        run(datax(constants("a"), ("mysql", writer)), action="check")


def test_a_bare_date_meets_a_number_and_a_text_key_may_split(db):
    options = {"column": ["id"], "where": "id < ${bizdate}", "splitPk": "name"}
    run(datax(db.end({"table": "t"}, **options), PRINT, speed={"channel": 3}))
    assert sorted(printed()) == [["1"], ["2"], ["3"]]


@pytest.mark.parametrize("engine", ["postgresql"], indirect=True)
def test_a_schema_from_the_name_or_the_url(db):
    db.sql("CREATE SCHEMA s", 'CREATE TABLE s.t ("Id" int)')
    run(datax(constants("5"), db.end({"table": "S.T"}, column=['"Id"'])))
    reader = db.end({"querySql": "SELECT * FROM t"})
    reader[1]["connection"][0]["jdbcUrl"][0] += "&currentSchema=s"
    run(datax(reader, PRINT))
    assert printed() == [["5"]]
