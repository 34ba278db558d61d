"""Servers as they are run: behind a pooler, with few connections or rights, and as replicas."""

import pytest

from levada_sql.engines.postgres import snapshot
from tests import servers
from tests.sql.helper import LENIENT, Database, copy, failure, ok, rejected, run, source

TABLES = [
    "CREATE TABLE p (id integer PRIMARY KEY, name varchar(9) UNIQUE)",
    "CREATE TABLE t (id integer PRIMARY KEY, p integer, FOREIGN KEY (p) REFERENCES p (id))",
    "INSERT INTO p VALUES (1, 'a'), (2, 'b')",
    "INSERT INTO t VALUES (1, 1), (2, 2), (3, 1)",
]


def user(db, role, *rights, limit=""):
    """The database as a new user has it."""
    name = f"{role}_{db.url.rpartition('/')[2]}"
    password = "PASSWORD" if db.engine == "postgres" else "IDENTIFIED BY"
    login = f"CREATE USER {name} {password} '{servers.PASSWORD}' {limit}"
    db.sql(login, *(f"GRANT {right} TO {name}" for right in rights))
    return Database(db.engine, db.url.replace("//levada:", f"//{name}:"), db.server)


def through(db, server):
    return Database(db.engine, server.url_of(db.url.rpartition("/")[2]), server)


def nightly(reading, writing, **options):
    steps = reading.reader(incremental={"field": "id"}), writing.writer(mode="append", **options)
    return ok(run(*steps)).written


@pytest.mark.parametrize("way", ["pooler", "postgres", "mysql"])
def test_one_connection_is_enough(request, new_database, lite, monkeypatch, way):
    monkeypatch.setattr(snapshot, "_QUEUED_SECONDS", 0.2)
    db = new_database("mysql" if way == "mysql" else "postgres")
    if way == "pooler":
        pooling = servers.pgbouncer(db.server)
        lone = through(db, pooling.__enter__())
        request.addfinalizer(lambda: pooling.__exit__(None, None, None))
    elif way == "postgres":
        lone = user(db, "lone", "ALL ON SCHEMA public", limit="CONNECTION LIMIT 1")
    else:
        lone = user(db, "lone", "ALL ON *", limit="WITH MAX_USER_CONNECTIONS 1")
    lite.sql(*TABLES)
    assert failure(lone.load([{"id": 1}, {"id": 1}, {"id": None}], keys=["id"])) and not db.tables()
    for mode in (None, "replace", "upsert"):
        assert not copy(lite, lone, mode=mode, remember=False).warnings
    lite.sql("INSERT INTO t VALUES (4, 2)")
    assert [nightly(lite, lone), nightly(lite, lone)] == [1, 0]
    assert len(lone.read(split_by="id")) == 4
    for mode in ("upsert", "replace"):
        child = f"CREATE TABLE with_{mode} (id integer PRIMARY KEY REFERENCES t (id))"
        lite.sql(
            child,
            f"INSERT INTO with_{mode} VALUES (4)",
            f"ALTER TABLE t ADD in_{mode} int DEFAULT 7",
        )
        assert not copy(lite, lone, mode=mode).warnings
        assert (db.rows(f"with_{mode}"), db.rows("t", f"in_{mode}")) == ([(4,)], [(7,)] * 4)
    lite.sql("ALTER TABLE p ADD untyped DEFAULT 7")
    assert copy(lite, lone, mode="upsert") and db.rows("p", "untyped") == [(7,)] * 2


@pytest.fixture
def primary():
    """A replica of the shared server would copy the databases of all earlier tests."""
    with servers.postgres() as server:
        yield Database("postgres", server.database(), server)


def test_a_replica_is_read_and_ranges_stay_on_their_server(primary, monkeypatch):
    pg = primary
    pg.sql(*TABLES, "CREATE TABLE s (id serial)", "INSERT INTO s DEFAULT VALUES")
    target = Database("postgres", pg.server.database(), pg.server)
    with servers.replica(pg.server) as server:
        standby = through(pg, server)
        assert not copy(standby, target).warnings and target.rows() == pg.rows()
        assert [nightly(standby, target, table="n"), nightly(standby, target, table="n")] == [3, 0]
        assert len(standby.read(split_by="id")) == 3
        assert failure(standby.load([{"id": 9}], mode="append"))
        moved = snapshot.evolve

        def balanced(thing, **changes):
            """A reader endpoint, which takes every later connection to the other server."""
            if "settings" in changes:
                changes["settings"]["port"] = str(pg.server.port)
            return moved(thing, **changes)

        monkeypatch.setattr(snapshot, "evolve", balanced)
        assert len(standby.read(split_by="id")) == 3


@pytest.mark.parametrize("engine", ["postgres", "mysql"])
def test_the_fewest_rights_will_do(new_database, engine):
    db, target = new_database(engine), new_database(engine)
    db.sql(*TABLES)
    reader = user(db, "reader", "SELECT ON p", "SELECT ON t")
    assert not copy(reader, target).warnings and target.rows() == db.rows()
    assert nightly(reader, target, table="n") == 3
    ok(user(target, "adder", "INSERT ON t").load([{"id": 9, "p": 1}], mode="append"))
    rights = (f"SELECT, INSERT, UPDATE, DELETE ON {table}" for table in "pt")
    editor = user(
        target, "editor", *rights, *["CREATE TEMPORARY TABLES ON *"] * (engine == "mysql")
    )
    for mode in ("upsert", "replace"):
        assert not copy(reader, editor, mode=mode).warnings
    assert target.rows() == db.rows()
    target.sql("CREATE TABLE shapes (a text, a__b integer, a__c integer)")
    nester = user(target, "nester", "INSERT ON shapes")
    ok(nester.load([{"a": {"b": 1}}], table="shapes", mode="append"))
    assert target.rows("shapes") == [(None, 1, None)]


def test_two_users_keep_their_state_in_one_new_database(pg, lite):
    lite.sql(*TABLES)
    first, second = (user(pg, name, "ALL ON SCHEMA public") for name in "ab")
    steps = [
        lite.reader(name="both", incremental={"field": "id"}),
        first.writer(name="a", table="a", mode="append", timeout_seconds=5, **{"from": "both"}),
        second.writer(name="b", table="b", mode="append", timeout_seconds=5, **{"from": "both"}),
    ]
    ok(run(*steps))
    lite.sql("INSERT INTO t VALUES (4, 2)")
    assert not ok(run(*steps)).notes and pg.rows("a") == pg.rows("b") == lite.rows()


def test_a_schema_stands_for_the_database_of_mysql(my):
    url, _, schema = my.url.rpartition("/")
    for options in ({"schema": schema}, {"table": f"{schema}.t"}):
        ok(my.load([{"id": "a", "n": 1}], url=url, mode="upsert", keys=["id"], **options))
    assert my.read(url=url, schema=schema, query="SELECT n FROM t") == [{"n": 1}]
    assert "`schema`" in failure(my.load([{"id": "a"}], url=url))


def test_mysql_may_require_a_primary_key(my):
    setting = "sql_require_primary_key" if servers.is_real_mysql() else "innodb_force_primary_key"
    my.sql(f"SET GLOBAL {setting} = ON")
    try:
        for options in ({}, {"mode": "append"}, {"mode": "replace", "replace_by": ["n"]}):
            ok(my.load([{"n": 1}, {"n": 1}], **options))
    finally:
        my.sql(f"SET GLOBAL {setting} = OFF")
    assert my.read() == [{"n": 1}, {"n": 1}]


@pytest.mark.skipif(not servers.is_real_mysql(), reason="MariaDB keeps no log by default")
def test_mysql_may_log_statements(my, lite):
    lite.sql(*TABLES)
    my.sql("SET GLOBAL binlog_format = STATEMENT")
    try:
        for mode in (None, "replace", "upsert"):
            assert not copy(lite, my, mode=mode).warnings
        ok(my.load([{"id": 7}], url=f"plain{my.url}", table="other"))
        lite.sql("INSERT INTO t VALUES (4, 2)")
        plain = user(my, "plain", "ALL ON *")  # Who may not choose another format.
        assert [nightly(lite, plain), nightly(lite, plain)] == [1, 0]
        assert "Grant" in failure(plain.load([{"id": 7}], mode="replace", replace_by=["id"]))
    finally:
        my.sql("SET GLOBAL binlog_format = ROW")


@pytest.mark.skipif(not servers.is_real_mysql(), reason="only MySQL has this login")
def test_a_first_login_to_mysql_needs_no_tls(my):
    fresh = user(my, "fresh", "ALL ON *")
    ok(my.load([{"n": 1}], url=f"{fresh.url}?ssl-mode=DISABLED"))


@pytest.mark.skipif(not servers.is_real_mysql(), reason="this MariaDB has no VECTOR")
def test_a_vector_is_a_list_of_numbers(my, new_database):
    my.sql("CREATE TABLE t (id int PRIMARY KEY, v vector(2))")
    values = ["[0.1,-3]", "null", "[0.123456789]", "[1,2,3]", "[]", '["1"]', "[1e39]", "[1e-30]"]
    records = source([f'{{"id":{n},"v":{value}}}' for n, value in enumerate(values, 1)])
    report = ok(run(records, my.writer(mode="upsert"), job=LENIENT))
    assert sorted(rejected(report)) == [3, 4, 5, 6, 7]
    expected = [{"v": ["0.1", -3]}, {"v": None}, {"v": ["1e-30"]}]
    assert my.read(query="SELECT v FROM t") == expected
    copy(my, like := new_database("mysql"))
    assert like.rows("t", "hex(v)") == my.rows("t", "hex(v)")
    assert like.sql("SHOW COLUMNS FROM t")[1][1] == "vector(2)"


def test_urls_that_differ_only_in_their_settings_lead_to_their_own_tables(pg):
    pg.sql("CREATE SCHEMA a", "CREATE SCHEMA b")
    urls = [f"{pg.url}?options=-csearch_path%3D{schema}" for schema in "ab"]
    ok(run(source([{"id": 5}]), *(pg.writer(url=url, mode="append") for url in urls)))
    assert pg.sql("SELECT id FROM a.t") == pg.sql("SELECT id FROM b.t") == [(5,)]


def test_urls_that_only_tune_their_connection_share_a_transaction(pg):
    pg.sql("CREATE TABLE t (id int PRIMARY KEY)", "CREATE TABLE child (id int REFERENCES t)")
    tuned = f"{pg.url}?target_session_attrs=read-write&options=-c%20work_mem%3D8MB"
    ok(run(source([{"id": 5}]), pg.writer(), pg.writer(url=tuned, table="child")))
    assert pg.rows("child") == [(5,)]
