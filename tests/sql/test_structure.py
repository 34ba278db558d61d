"""A copied database can be used: its indexes, constraints, defaults and sequences come along."""

import pytest

from levada_sql.database import ddl
from tests.sql.helper import copy, failure, ok, run

SHOP = [
    "CREATE TABLE users (id bigint PRIMARY KEY, email varchar(40) UNIQUE, boss bigint, "
    "age integer DEFAULT 7 CHECK (age > 0), FOREIGN KEY (boss) REFERENCES users (id))",
    "CREATE TABLE tags (tag varchar(9) PRIMARY KEY)",
    "CREATE TABLE orders (id integer PRIMARY KEY, buyer bigint, tag varchar(9), note varchar(99), "
    "FOREIGN KEY (buyer) REFERENCES users (id), FOREIGN KEY (tag) REFERENCES tags (tag))",
    "CREATE TABLE unused (id integer)",
    "CREATE INDEX by_note ON orders (note, id)",
    "CREATE VIEW adults AS SELECT * FROM users",
    "INSERT INTO users VALUES (2, 'b', NULL, 1)",
    "INSERT INTO users VALUES (1, 'a', 2, 1), (3, 'c', 2, 1)",
    "INSERT INTO tags VALUES ('new')",
    "INSERT INTO orders VALUES (1, 1, 'new', 'x'), (2, 3, NULL, 'y')",
]
INDEXES = {
    "sqlite": "SELECT name FROM sqlite_master",
    "postgres": "SELECT indexname FROM pg_indexes",
    "mysql": "SELECT index_name FROM information_schema.statistics WHERE table_schema = database()",
    "duckdb": "SELECT index_name FROM duckdb_indexes()",
}


def refuses(db, statement):
    try:
        db.sql(*["PRAGMA foreign_keys = ON"] * (db.engine == "sqlite"), statement)
    except Exception as error:
        return any(word in str(error).lower() for word in ("constraint", "duplicate"))
    return False


def left(report):
    return report.steps[-1].details.get("left_behind", {})


@pytest.mark.parametrize(
    "engines", ["sqlite postgres", "postgres mysql", "mysql duckdb", "duckdb sqlite"]
)
def test_keys_and_indexes_reach_another_engine_and_outlast_a_replace(new_database, engines):
    source, target = map(new_database, engines.split())
    source.sql(*SHOP)
    report = copy(source, target)
    assert not report.warnings and left(report)["default"] == ["users.age"]
    assert len(left(report)["check"]) == 1 and "(view): adults" in str(report.notes)
    source.sql(
        "DELETE FROM orders WHERE id = 1",
        "DELETE FROM users WHERE id = 1",
        "INSERT INTO users VALUES (9, 'z', 2, 1)",
        "INSERT INTO users VALUES (0, 'a', 9, 1)",  # It takes the address of a row that goes.
        "INSERT INTO orders VALUES (3, 0, 'new', 'z')",
        "ALTER TABLE orders ADD COLUMN extra integer",
    )
    report = copy(source, target, mode="replace")
    assert report.steps[-1].details["tables"]["users"]["deleted"] == 3 and not report.warnings
    assert all(
        target.rows(name) == source.rows(name) for name in source.tables() if name != "adults"
    )
    assert ("by_note",) in target.sql(INDEXES[target.engine])
    assert refuses(target, "INSERT INTO users (id, email) VALUES (20, 'b')")
    assert refuses(target, "INSERT INTO users (id, boss) VALUES (20, 99)")
    assert refuses(target, "INSERT INTO orders (id, buyer) VALUES (20, 99)")
    assert refuses(target, "INSERT INTO orders (id, tag) VALUES (20, 'old')")


OWN = {
    "sqlite": [
        """CREATE TABLE p (id INTEGER PRIMARY KEY AUTOINCREMENT, -- a, (b
            [na,me] TEXT COLLATE NOCASE UNIQUE DEFAULT 'it''s 5%', at TEXT DEFAULT (date('now')),
            n REAL DEFAULT -1.5 CONSTRAINT small CHECK(n<10), CHECK (n <> 3))""",
        "CREATE TABLE c (p INTEGER REFERENCES P ON DELETE CASCADE DEFERRABLE INITIALLY DEFERRED)",
        "CREATE UNIQUE INDEX part ON p (abs(n) DESC) WHERE n > 5",
        "CREATE TRIGGER audit AFTER DELETE ON c BEGIN SELECT 1; END",
    ],
    "postgres": [
        "CREATE TYPE mood AS ENUM ('z', 'it''s')",
        "CREATE SEQUENCE shared START 100",
        """CREATE TABLE p (id serial PRIMARY KEY, "na,me" text UNIQUE DEFAULT 'it''s 5%',
            n real DEFAULT -1.5 CONSTRAINT small CHECK (n < 10), m mood DEFAULT 'z', ms mood[],
            code text DEFAULT 'A' || nextval('shared'), r int4range,
            EXCLUDE USING gist (r WITH &&))""",
        "CREATE TABLE c (p int REFERENCES p ON DELETE CASCADE DEFERRABLE INITIALLY DEFERRED, "
        "id bigint GENERATED ALWAYS AS IDENTITY (START -5 INCREMENT -2) PRIMARY KEY)",
        "CREATE UNIQUE INDEX part ON p (abs(n) DESC) INCLUDE (m) WHERE n > 5",
        "CREATE TRIGGER audit BEFORE UPDATE ON c FOR EACH ROW "
        "EXECUTE FUNCTION suppress_redundant_updates_trigger()",
    ],
    "mysql": [
        """CREATE TABLE p (id int AUTO_INCREMENT PRIMARY KEY, m enum('z', 'a') DEFAULT 'z',
            "na,me" varchar(9) COLLATE utf8mb4_general_ci DEFAULT 'it''s 5%' UNIQUE,
            at datetime(3) DEFAULT CURRENT_TIMESTAMP(3) ON UPDATE CURRENT_TIMESTAMP(3),
            n double DEFAULT -1.5, t text, CONSTRAINT small CHECK (n < 10),
            KEY part (t(5), n), FULLTEXT words (t))""",
        "CREATE TABLE c (p int, CONSTRAINT up FOREIGN KEY (p) REFERENCES p (id) ON DELETE CASCADE)",
        "CREATE TRIGGER audit AFTER DELETE ON c FOR EACH ROW SET @n = 1",
    ],
    "duckdb": [
        "CREATE SEQUENCE ids",
        """CREATE TABLE p (id int PRIMARY KEY DEFAULT nextval('ids'), m enum('z', 'a') DEFAULT 'z',
            "na,me" text COLLATE nocase UNIQUE DEFAULT 'it''s 5%',
            n real DEFAULT -1.5 CHECK (n < 10))""",
        "CREATE TABLE c (p int REFERENCES p (id))",
        "CREATE INDEX part ON p (abs(n))",
    ],
}
CATALOGUE = {
    "sqlite": [
        "SELECT name, type, dflt_value FROM pragma_table_info('p')",
        "SELECT \"from\", on_delete FROM pragma_foreign_key_list('c')",
        "SELECT sql LIKE '%DEFERRED%' FROM sqlite_master WHERE name = 'c'",
        "SELECT * FROM pragma_index_xinfo('part')",
        "SELECT count(*) FROM p WHERE \"na,me\" = 'ONE'",
        "PRAGMA integrity_check",
    ],
    "postgres": [
        "SELECT conname, pg_get_constraintdef(oid) FROM pg_constraint WHERE contype <> 'n' "
        "AND conrelid IN ('p'::regclass, 'c'::regclass) ORDER BY 1",
        "SELECT indexdef FROM pg_indexes WHERE tablename IN ('p', 'c') ORDER BY 1",
        "SELECT column_name, column_default, udt_name, identity_generation, identity_increment "
        "FROM information_schema.columns WHERE table_name IN ('p', 'c') ORDER BY table_name, 1",
        "SELECT sequencename, last_value FROM pg_sequences "
        "WHERE sequencename <> 'p_id_seq' ORDER BY 1",
        "SELECT enum_range(NULL::mood)::text, pg_get_serial_sequence('p', 'id')",
    ],
    "mysql": [
        "SELECT column_name, column_type, column_default, extra, collation_name FROM "
        "information_schema.columns WHERE (table_schema, table_name) = (database(), 'p') "
        "ORDER BY 1",
        "SELECT index_name, column_name, sub_part, non_unique, index_type FROM "
        "information_schema.statistics WHERE table_schema = database() "
        "AND table_name IN ('p', 'c') ORDER BY 1, 2",
        "SELECT constraint_name, delete_rule, referenced_table_name FROM "
        "information_schema.referential_constraints WHERE constraint_schema = database()",
    ],
    "duckdb": [
        "SELECT column_name, data_type FROM duckdb_columns() WHERE table_name = 'p'",
        "SELECT constraint_text FROM duckdb_constraints() WHERE table_name > 'b' ORDER BY 1",
        "SELECT sql FROM duckdb_indexes()",
        "SELECT count(*) FROM p WHERE \"na,me\" = 'ONE'",
    ],
}


def test_a_like_engine_gets_the_whole_definition(db, new_database):
    target = new_database(db.engine)
    db.sql(
        *OWN[db.engine],
        """INSERT INTO p (id, "na,me") VALUES (1, 'one'), (40, 'two')""",
        "INSERT INTO c (p) VALUES (1), (40)",
    )
    for mode in (None, "replace"):
        report = copy(db, target, mode=mode)
        triggers = {"trigger": ["c.audit"]} if db.engine != "duckdb" and not mode else {}
        assert (report.warnings, left(report)) == ([], triggers)
        for query in CATALOGUE[db.engine]:
            assert target.sql(query) == db.sql(query)
    target.sql("INSERT INTO p (n) VALUES (1)")
    number, name = target.rows("p", 'id, "na,me"')[-1]
    assert number in (41, 42) and name == "it's 5%"
    assert refuses(target, """INSERT INTO p ("na,me", n) VALUES ('big', 11)""")


@pytest.mark.parametrize("engine", ["sqlite", "postgres", "mysql", "duckdb"])
def test_a_ring_of_tables_is_replaced_and_a_broken_key_is_named(lite, new_database, engine):
    target = new_database(engine)
    lite.sql(
        "CREATE TABLE a (id INTEGER PRIMARY KEY, b INTEGER REFERENCES b)",
        "CREATE TABLE b (id INTEGER PRIMARY KEY, a INTEGER REFERENCES a)",
        "CREATE TABLE stray (a INTEGER REFERENCES a, gone INTEGER REFERENCES gone (id))",
        "INSERT INTO a VALUES (1, 1)",
        "INSERT INTO b VALUES (1, 1)",
        "INSERT INTO stray VALUES (1, NULL), (7, NULL)",
    )
    report = copy(lite, target)
    assert {"stray (a)", "stray (gone)"} <= {*left(report)["foreign key"]}
    assert len(left(report)["foreign key"]) == 2 + (engine == "duckdb")
    assert "no row of a matches 1" in str(report.warnings) or "(a)=(7)" in str(report.warnings)
    lite.sql("UPDATE a SET id = 2, b = 3", "UPDATE b SET id = 3, a = 2")
    copy(lite, target, mode="replace")
    expected = [[(2, 3)], [(3, 2)], [(1, None), (7, None)]]
    assert [target.rows(name) for name in ("a", "b", "stray")] == expected
    lite.sql("UPDATE a SET b = 8", "UPDATE b SET a = 8")
    assert failure(run(lite.reader(tables="*"), target.writer(table=None, mode="replace")))
    assert [target.rows(name) for name in ("a", "b", "stray")] == expected


def test_constraints_are_only_for_the_very_rows_of_the_source(pg):
    pg.sql(*SHOP)

    def made(schema, reader={}, between=(), **options):  # noqa: B006
        writer = pg.writer(table=None, schema=schema, **options)
        ok(run(pg.reader(tables="*", **reader), *between, writer))
        return pg.sql(
            "SELECT count(*) FILTER (WHERE contype = 'u'), count(*) FILTER (WHERE contype = 'f'), "
            f"to_regclass('{schema}.by_note') IS NOT NULL FROM pg_constraint "
            f"WHERE connamespace = '{schema}'::regnamespace"
        )[0]

    assert made("whole") == (1, 3, True)
    assert made("some", {"where": "true"}) == (1, 0, True)
    assert made("narrow", {"exclude_tables": "tags"}) == (1, 2, True)
    assert made("versions", mode="append", loaded_at_field="at") == (0, 0, True)
    assert made("bare", structure="none") == (0, 0, False)
    assert made("changed", between=[{"transform": "filter", "where": "true"}]) == (0, 0, False)
    ok(run(pg.reader(table="orders"), pg.writer(table="again")))  # The index's name is taken.
    assert len(pg.sql("SELECT 1 FROM pg_indexes WHERE tablename = 'again'")) == 2
    report = ok(run(pg.reader(table="users", exclude=["email", "age"]), pg.writer(table="few")))
    assert left(report) == {"index": ["few.users_email_key"], "check": ["few.users_age_check"]}


def test_a_collation_stays_behind_where_it_would_merge_the_new_keys(lite, new_database):
    lite.sql("CREATE TABLE t (code TEXT COLLATE NOCASE)", "INSERT INTO t VALUES ('a'), ('A')")
    report = ok(run(lite.reader(), new_database("sqlite").writer(keys=["code"])))
    assert (report.written, left(report)) == (2, {"collation": ["t.code"]})


def test_other_schemas_are_named_or_copied(pg, new_database):
    pg.sql(
        "CREATE SCHEMA sales",
        "CREATE TYPE sales.mood AS ENUM ('ok')",
        "CREATE TABLE sales.t (id serial PRIMARY KEY, m sales.mood)",
        "CREATE TABLE t (id int REFERENCES sales.t)",
        'CREATE TABLE "sales.x" (id int)',
        "INSERT INTO sales.t (m) VALUES ('ok'), ('ok')",
        "INSERT INTO t VALUES (2)",
    )
    report = run(pg.reader(tables="*"), {"write": "csv", "path": "{table}.csv"})
    assert "Left behind (schema): sales." in str(ok(report).notes)
    pg.sql('DROP TABLE "sales.x"')
    like, flat, duck = map(new_database, ("postgres", "sqlite", "duckdb"))
    for mode in (None, "replace"):
        for target in (like, flat):
            report = ok(run(pg.reader(tables="*.*"), target.writer(table=None, mode=mode)))
            assert not report.warnings and "(schema)" not in str(report.notes)
            assert target.rows() == [(2,)] and refuses(target, "INSERT INTO t VALUES (9)")
    assert like.sql("INSERT INTO sales.t (m) VALUES ('ok') RETURNING id") == [(3,)]
    assert flat.tables() == ["sales.t", "t"]
    ok(run(pg.reader(tables="sales.*"), duck.writer(table=None)))
    assert duck.sql("SELECT count(*) FROM sales.t") == [(2,)] and not duck.tables()


def test_a_definition_is_split_outside_quotes_brackets_and_comments():
    creation = """CREATE TABLE "a(b"([c,d]int DEFAULT'x,'')'/* , */CHECK(c IN (1, -- )
        2)), e DEFAULT x'00') STRICT"""
    first, second = ddl.clauses(creation, ddl.BRACKETED)
    assert [ddl.unquoted(first[0]), first[1], *first[-2:]] == [
        "c,d",
        "int",
        "CHECK",
        "(c IN (1, 2))",
    ]
    assert second == ["e", "DEFAULT", "x'00'"]


def test_a_replace_leaves_no_row_of_a_hidden_table_without_its_parent(lite, my):
    lite.sql(*SHOP[:3], *SHOP[6:10])
    copy(lite, my)
    grants = (
        f"GRANT ALL ON {name} TO few" for name in ("users", "tags", "orders", "_levada_state")
    )
    my.sql(
        "CREATE TABLE hidden (id bigint, FOREIGN KEY (id) REFERENCES orders (id))",
        "INSERT INTO hidden VALUES (2)",
        "CREATE USER few IDENTIFIED BY 'throwaway-password'",
        *grants,
        f"GRANT CREATE TEMPORARY TABLES ON {my.url.rpartition('/')[2]}.* TO few",
    )
    lite.sql("DELETE FROM orders WHERE id = 2")
    writer = my.writer(table=None, mode="replace") | {"url": my.url.replace("//levada", "//few")}
    assert "foreign key" in failure(run(lite.reader(tables="*"), writer))
    assert len(my.rows("orders")) == 2
