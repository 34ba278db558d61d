"""What a server does by itself: triggers, rules, policies, cascades, sequences and settings."""

import pytest

from levada_sql.engines.postgres.database import Postgres
from tests import servers
from tests.sql.helper import LENIENT, NOT_DUCKDB, Database, copy, failure, ok, rejected, run

TABLE = "CREATE TABLE t (id integer PRIMARY KEY, name varchar(10))"
OLD = "INSERT INTO t VALUES (1, 'a'), (2, 'b')"


def trigger(event, body):
    return (
        f"CREATE FUNCTION on_{event}() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {body} END $$;"
        f"CREATE TRIGGER {event}s BEFORE {event} ON t FOR EACH ROW EXECUTE FUNCTION on_{event}()"
    )


def as_user(pg, *statements):
    user = f"user_{pg.url.rpartition('/')[2]}"
    pg.sql(
        f"CREATE USER {user} PASSWORD '{servers.PASSWORD}'",
        f"GRANT ALL ON ALL TABLES IN SCHEMA public TO {user}",
        *statements,
    )
    return Database("postgres", pg.url.replace("levada:", f"{user}:"), pg.server)


@pytest.mark.parametrize("way", ["trigger", "rule", "sqlite"])
def test_rows_that_the_table_drops_are_not_written(new_database, way):
    db = new_database("sqlite" if way == "sqlite" else "postgres")
    db.sql(TABLE, OLD)
    for event, row in {"INSERT": "NEW", "UPDATE": "NEW", "DELETE": "OLD"}.items():
        test = f"{row}.name IN ('x', 'a')"
        made = {
            "trigger": trigger(event, f"IF {test} THEN RETURN NULL; END IF; RETURN {row};"),
            "rule": f"CREATE RULE {event}s AS ON {event} TO t WHERE {test} DO INSTEAD NOTHING",
            "sqlite": f"CREATE TRIGGER {event}s BEFORE {event} ON t WHEN {test} "
            "BEGIN SELECT RAISE(IGNORE); END",
        }
        db.sql(made[way])
    report = ok(db.load("id,name\n3,c\n4,x\n", mode="append"))
    assert (report.written, report.filtered, "dropped 1" in report.warnings[0]) == (1, 1, True)
    report = ok(db.load("id,name\n2,x\n3,new\n5,x\n6,f\n", mode="upsert"))
    assert (report.written, report.filtered) == (2, 2)
    many = "id,name\n6,f\n7,x\n" + "".join(f"{n},n\n" for n in range(8, 14))
    report = ok(db.load(many, LENIENT, mode="append"))
    assert (report.written, report.filtered, report.rejected) == (6, 1, 1)
    for options in ({}, {"replace_by": ["name"]}):
        assert "kept 1 rows" in failure(db.load("id,name\n20,a\n", mode="replace", **options))
    assert db.rows()[:4] == [(1, "a"), (2, "b"), (3, "new"), (6, "f")]


@pytest.mark.parametrize("db", NOT_DUCKDB, indirect=True)
def test_a_view_takes_rows(db):
    db.sql(TABLE, OLD, "CREATE VIEW v AS SELECT id, name FROM t")
    if db.engine == "sqlite":
        db.sql(
            "CREATE TRIGGER i INSTEAD OF INSERT ON v "
            "BEGIN INSERT INTO t VALUES (NEW.id, NEW.name); END"
        )
    report = ok(db.load("id,name\n3,c\n1,again\n", LENIENT, table="v", mode="append"))
    assert (report.written, list(rejected(report)), len(db.rows())) == (1, [3], 3)


def test_loads_under_row_level_security(pg):
    pg.sql(TABLE, OLD)
    user = as_user(
        pg,
        "CREATE POLICY reads ON t FOR SELECT USING (name <> 'hidden')",
        "CREATE POLICY adds ON t FOR INSERT WITH CHECK (name <> 'no')",
        "CREATE POLICY changes ON t FOR UPDATE USING (id <> 1)",
        "ALTER TABLE t ENABLE ROW LEVEL SECURITY",
    )
    report = ok(user.load("id,name\n3,c\n4,no\n", LENIENT, mode="append"))
    assert (report.written, list(rejected(report))) == (1, [3])
    report = ok(user.load("id,name\n1,new\n2,new\n5,e\n", LENIENT, mode="upsert"))
    assert (report.written, list(rejected(report))) == (2, [2])
    by_name = {"mode": "replace", "replace_by": ["name"]}
    assert "kept 1 rows" in failure(user.load("id,name\n6,e\n", **by_name))
    assert "does not show" in failure(user.load("id,name\n6,hidden\n", **by_name))
    assert pg.rows() == [(1, "a"), (2, "new"), (3, "c"), (5, "e")]


def test_replace_leaves_the_children_of_a_parent_unless_it_passes_its_rows_on(pg):
    pg.sql(TABLE, OLD, "CREATE TABLE child () INHERITS (t)", "INSERT INTO child VALUES (2, 'c')")
    ok(pg.load("id,name\n3,x\n", mode="replace"))
    ok(pg.load("id,name\n2,y\n", mode="upsert"))
    assert pg.sql("SELECT * FROM t ORDER BY 2") == [(2, "c"), (3, "x"), (2, "y")]
    pg.sql(trigger("INSERT", "INSERT INTO child VALUES (NEW.*); RETURN NULL;"))
    for _ in range(2):
        ok(pg.load("id,name\n5,z\n", mode="replace"))
    assert pg.rows() == pg.rows("child") == [(5, "z")]


@pytest.mark.parametrize("db", NOT_DUCKDB, indirect=True)
def test_a_cascade_is_counted_and_named(db):
    link = "(id integer PRIMARY KEY, up integer, FOREIGN KEY (up) REFERENCES {} (id) ON DELETE {})"
    db.sql(
        TABLE,
        OLD,
        "CREATE TABLE c " + link.format("t", "CASCADE"),
        "CREATE TABLE g " + link.format("c", "SET NULL"),
        "INSERT INTO c VALUES (1, 1), (2, 2), (3, 2)",
        "INSERT INTO g VALUES (1, 1), (2, 3)",
    )
    assert not ok(db.load("id,name\n1,x\n2,y\n", mode="replace")).warnings
    first, second = ok(db.load("id,name\n1,x\n", mode="replace")).warnings
    assert "deletes 2 rows of" in first and "c, by" in first and "key of 1 rows of" in second
    assert (db.rows("c"), db.rows("g")) == ([(1, 1)], [(1, 1), (2, None)])


@pytest.mark.parametrize("db", NOT_DUCKDB, indirect=True)
def test_a_cascade_within_a_tree_takes_no_row_that_stays(db):
    link = "FOREIGN KEY (up) REFERENCES t (id) ON DELETE CASCADE"
    db.sql(
        f"CREATE TABLE t (id integer PRIMARY KEY, up integer, {link})",
        "INSERT INTO t VALUES (1, NULL), (2, 1), (3, 2)",
    )
    assert "2 of its own" in failure(db.load("id,up\n1,\n", mode="replace", replace_by=["id"]))
    db.sql(f"CREATE TABLE c (up integer, {link})", "INSERT INTO c VALUES (3)")
    assert not ok(db.load("id,up\n2,\n3,2\n", mode="replace")).warnings
    assert (db.rows(), db.rows("c")) == ([(2, None), (3, 2)], [(3,)])


@pytest.mark.parametrize(
    ("engine", "numbered"),
    [
        ("postgres", "serial"),
        ("postgres", "bigint GENERATED ALWAYS AS IDENTITY"),
        ("mysql", "integer DEFAULT nextval(s)"),
        ("duckdb", "integer DEFAULT nextval('s')"),
    ],
)
def test_a_sequence_moves_past_explicit_ids_and_never_back(new_database, engine, numbered):
    if engine == "mysql" and servers.is_real_mysql():
        pytest.skip("only MariaDB has sequences")
    db = new_database(engine)
    db.sql("CREATE SEQUENCE s", f"CREATE TABLE t (id {numbered} PRIMARY KEY, name text)")
    add = "INSERT INTO t (name) VALUES ('app') RETURNING id"
    ok(db.load("id,name\n1,a\n50,b\n", mode="append"))
    assert db.sql(add) == [(51,)]
    db.sql("DELETE FROM t")
    ok(db.load("id,name\n7,a\n", mode="upsert"))
    assert db.sql(add)[0][0] > 51


def test_a_sequence_moves_for_a_user_who_may_only_use_it(pg):
    pg.sql("CREATE TABLE t (id serial PRIMARY KEY)")
    user = as_user(pg)
    assert "t_id_seq" in failure(user.load("id\n5\n", mode="append")) and not pg.rows()
    ok(user.load("id\n5\n", mode="append", move_sequences=False))
    pg.sql("GRANT USAGE ON t_id_seq TO PUBLIC")
    ok(user.load("id\n9\n", mode="append"))
    assert pg.sql("SELECT nextval('t_id_seq')") == [(10,)]


@pytest.mark.parametrize("db", ["postgres", "mysql"], indirect=True)
def test_a_sequence_moves_through_views(db):
    if db.engine == "mysql" and servers.is_real_mysql():
        pytest.skip("only MariaDB has sequences")
    numbered = "serial" if db.engine == "postgres" else "integer DEFAULT nextval(s)"
    db.sql(
        "CREATE SEQUENCE s",
        "CREATE TABLE o (id serial)",
        f"CREATE TABLE b (name text, id {numbered} PRIMARY KEY)",
        'CREATE VIEW v AS SELECT id AS "a :b", name FROM b WHERE id NOT IN (SELECT id FROM o)',
        'CREATE VIEW t AS SELECT name, "a :b" AS n FROM v',
    )
    ok(db.load("n,name\n50,a\n", mode="append"))
    assert db.sql("INSERT INTO b (name) VALUES ('app') RETURNING id") == [(51,)]


def test_values_that_only_the_server_can_judge(pg, monkeypatch):
    attempts, attempt = [], Postgres.attempt
    monkeypatch.setattr(Postgres, "attempt", lambda db: attempts.append(1) or attempt(db))
    pg.sql("CREATE EXTENSION seg", "CREATE TABLE t (id char(4) PRIMARY KEY, u uuid, s seg)")
    cases = [("0" * 32, "1.50 .. 2"), ("no", "1"), ("0" * 32, "1.23456789")]
    records = [{"id": str(n), "u": u, "s": s} for n, (u, s) in enumerate(cases * 100)]
    report = ok(pg.load([*records, records[0] | {"id": "0 "}], LENIENT, mode="upsert"))
    reasons = rejected(report)
    assert (report.written, len(reasons), len(attempts) < 30) == (100, 201, True)
    assert "uuid" in reasons[2] and "unchanged" in reasons[3] and "one key" in reasons[301]


def test_many_refused_rows_take_few_statements(pg, monkeypatch):
    attempts, attempt = [], Postgres.attempt
    monkeypatch.setattr(Postgres, "attempt", lambda db: attempts.append(1) or attempt(db))
    pg.sql(
        "CREATE TABLE t (id integer PRIMARY KEY, n integer UNIQUE CHECK (n <> 5))",
        "INSERT INTO t SELECT n, n FROM generate_series(0, 4999, 2) AS n",
    )
    records = "id,n\n" + "".join(f"{n},{n}\n" for n in range(5000))
    report = ok(pg.load(records, LENIENT, mode="append"))
    reasons = rejected(report)
    assert set(reasons) == {7, *range(2, 5002, 2)} and "(id)=(4) already" in reasons[6]
    assert report.written == 2499 == len(pg.rows()) - 2500
    records = "id,n\n" + "".join(f"{n},{n if n % 2 else 0}\n" for n in range(4900, 5100))
    report = ok(pg.load(records, LENIENT, mode="upsert", keys=["id"]))
    assert (report.written, report.rejected, len(attempts) < 60) == (100, 100, True)


@pytest.mark.parametrize("db", ["sqlite", "mysql"], indirect=True)
def test_taken_keys_are_found_as_a_set(db):
    db.sql(TABLE, OLD)
    records = "id,name\n" + "".join(f"{n},x\n" for n in [*range(50), 7])
    report = ok(db.load(records, LENIENT, mode="append"))
    reasons = rejected(report)
    assert (sorted(reasons), report.written, len(db.rows())) == ([3, 4, 52], 48, 50)
    assert "already has" in reasons[3]


ROUNDED = {
    "timestamp[]": ('["2026-01-01T10:00:00", null, "infinity"]', '["2026-01-01 10:00+05:00"]'),
    "timestamptz(0)[]": ('{"2026-01-01 10:00:00+05"}', '{"2026-01-01 10:00:00.5+05"}'),
    "date[]": ('[["2026-01-01"]]', '[["2026-01-01T10:00:00"]]'),
    "real[]": ("[0.1, 1e10]", "[0.5, 0.123456789012]"),
    "double precision[]": ("[0:1]={0.1,NaN}", "[9007199254740993]"),
    "numeric(4,2)[]": ("[1.50]", "[1.234]"),
    "varchar(3)[]": ('["a,b", "\\""]', '["abc "]'),
    "tsrange": ('["2026-01-01 10:00",)', "[2026-01-01 10:00+05,)"),
    "daterange": ("empty", '["2026-01-01 10:00",2026-02-01)'),
    "interval": ("1.5 years 0.000001 s", "0.0000001 seconds"),
    "interval day": ("48 days", "1 day 5 hours"),
    "interval year": ("3", "P1Y2M"),
    "interval hour to minute[]": ('["01:30"]', '["01:30:15"]'),
    "cents[]": ("[1.25]", "[1.255]"),
    "money[]": ('{"$1,000.25"}', "[1.255]"),
    "circle": ("<(1,0.1),2>", "<(1,0.12345678901234567890),2>"),
    "line_item": ('("a,""b",1.25,,)', "(a,1.255,,)"),
    "line_item[]": ('["(,,\\"{0.1}\\",2 days)"]', '["(,,,49 hours)"]'),
    "timetz": ("10:00:00.123456+05", "10:00:00.1234567+05"),
}


def test_postgres_rounds_nothing_inside_arrays_ranges_and_intervals(pg):
    names = [f"c{n}" for n in range(len(ROUNDED))]
    pg.sql(
        "CREATE DOMAIN cents AS numeric(5,2)",
        "CREATE TYPE line_item AS (name text, price cents, sizes real[], wait interval day)",
    )
    pg.sql(f"CREATE TABLE t ({', '.join(map(' '.join, zip(names, ROUNDED, strict=True)))})")
    records = [
        {name: text} for name, pair in zip(names, ROUNDED.values(), strict=True) for text in pair
    ]
    reasons = rejected(ok(pg.load(records, LENIENT)))
    assert sorted(reasons) == list(range(2, len(records) + 1, 2))
    assert all("unchanged" in reason for reason in reasons.values())


def test_jsonb_drops_no_repeated_key(pg):
    records = ['{"doc": [{"a": 1, "b": {"a": 2}}]}', '{"doc": [{"a": 1, "a": 2}]}']
    assert list(rejected(ok(pg.load(records, LENIENT)))) == [2]


def test_bits_between_mysql_and_postgres(my, pg):
    my.sql("CREATE TABLE t (a bit(16), b bit(16))", "INSERT INTO t VALUES (10, 10), (NULL, 65535)")
    pg.sql("CREATE TABLE t (a varbit, b bit(16))")
    ok(run(my.reader(), pg.writer()))
    assert pg.rows() == [("0000000000001010",) * 2, (None, "1" * 16)]
    ok(run(pg.reader(), my.writer(mode="replace")))
    assert my.rows(columns="b + 0, a + 0") == [(10, 10), (65535, None)]


def test_mysql_is_not_led_by_its_global_settings(my):
    my.sql(
        "CREATE TABLE t (id integer, name char(5) CHARACTER SET latin1)",
        "INSERT INTO t VALUES (1, 'a'), (2, 'b')",
    )
    odd = {
        "sql_select_limit": 1,
        "max_error_count": 0,
        "sql_safe_updates": 1,
        "sql_mode": "'PAD_CHAR_TO_FULL_LENGTH'",
    }
    my.sql("SET " + ", ".join(f"GLOBAL {name} = {value}" for name, value in odd.items()))
    try:
        assert my.read() == [{"id": 1, "name": "a"}, {"id": 2, "name": "b"}]
        report = ok(my.load("id,name\n3,c\n4,日本語\n", LENIENT, mode="replace"))
    finally:
        my.sql("SET " + ", ".join(f"GLOBAL {name} = DEFAULT" for name in odd))
    assert (list(rejected(report)), my.rows()) == ([3], [(3, "c")])


def test_the_key_that_mysql_invents_identifies_nothing(my):
    invented = "my_row_id bigint unsigned NOT NULL AUTO_INCREMENT INVISIBLE PRIMARY KEY"
    for table in ("s", "t"):
        my.sql(
            f"CREATE TABLE {table} ({invented}, name text)",
            f"INSERT INTO {table} VALUES ('{table}')",
        )
    assert "identify a row" in failure(run(my.reader(table="s"), my.writer(mode="upsert")))
    ok(run(my.reader(table="s"), my.writer(mode="append")))
    assert my.rows() == [("s",), ("t",)]


def test_a_json_column_of_mysql_rounds_no_number(my):
    my.sql("CREATE TABLE t (id integer, doc json)")
    texts = ["[12345678901234567.89]", "[18446744073709551616123]", "[18446744073709551615, 0.1]"]
    report = ok(my.load([f'{{"id": {n}, "doc": {t}}}' for n, t in enumerate(texts)], LENIENT))
    assert report.rejected == 2 * servers.is_real_mysql()
    assert [doc.replace(",0", ", 0") for _, doc in my.rows()] == texts[report.rejected :]


def test_hidden_rows_stop_a_read_unless_the_job_accepts_them(pg, lite):
    pg.sql(TABLE, OLD, "ALTER TABLE t ENABLE ROW LEVEL SECURITY")
    user = as_user(pg, "CREATE POLICY reads ON t USING (id = 1)")
    for chosen in ({}, {"tables": "*"}, {"query": "SELECT * FROM t"}, {"split_by": "id"}):
        assert "allow_hidden_rows" in failure(run(user.reader(**chosen), lite.writer()))
    assert (len(user.read(allow_hidden_rows=True)), len(pg.read())) == (1, 2)


def test_each_row_of_a_family_of_tables_is_copied_once(pg, new_database):
    family = {"t": "", "a": "t", "b": "a", "far.c": "t", "far.d": "a"}
    twin = new_database("postgres")
    for db in (pg, twin):
        db.sql("CREATE SCHEMA far", "CREATE TABLE t (n text)")
        db.sql(*(f"CREATE TABLE {name} () INHERITS ({up})" for name, up in family.items() if up))
    pg.sql(*(f"INSERT INTO {name} VALUES ('{name}')" for name in family))
    for mode in (None, "replace"):
        assert copy(pg, twin, mode=mode).written == 5
    held = twin.sql("SELECT tableoid::regclass::text, n FROM t ORDER BY 2")
    assert held == [("a", "a"), ("b", "b"), ("t", "far.c"), ("a", "far.d"), ("t", "t")]
    assert len(pg.read()) == 5


def test_sqlite_text_that_is_not_utf_8_is_a_reject(lite, new_database):
    rows = (
        f"({n}, CAST(x'{'61ff' if n in (1, 20, 21, 40) else '61'}' AS text))" for n in range(1, 41)
    )
    lite.sql(TABLE, f"INSERT INTO t VALUES {', '.join(rows)}")
    target = new_database("sqlite")
    assert 't, row 1: column "name"' in failure(run(lite.reader(), target.writer()))
    report = ok(run(lite.reader(), target.writer(), job=LENIENT))
    assert (list(rejected(report)), len(target.rows())) == ([1, 20, 21, 40], 36)
