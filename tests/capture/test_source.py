"""What capture does to its source, and what it refuses to do."""

from contextlib import closing

import pytest

from levada.errors import JobError, LevadaError
from levada_engine.state.editing import reset
from tests.capture.helper import LOG, Source, changes, states
from tests.servers import PASSWORD
from tests.sql.helper import failure, ok, run

TABLE = "CREATE TABLE t (id int PRIMARY KEY, name text); INSERT INTO t VALUES (1, 'a')"


def test_a_table_that_publishing_would_break_is_refused(source):
    source.sql(
        TABLE,
        "CREATE TABLE keyless (id int); CREATE TABLE late (id int PRIMARY KEY DEFERRABLE)",
        "CREATE TABLE nothing (id int PRIMARY KEY); ALTER TABLE nothing REPLICA IDENTITY NOTHING",
        "CREATE TABLE parted (id int) PARTITION BY LIST (id)",
        "CREATE TABLE part PARTITION OF parted DEFAULT",
        "CREATE UNLOGGED TABLE quick (id int PRIMARY KEY); CREATE VIEW seen AS TABLE t",
    )
    error = failure(run(source.reader(tables=["*", "seen"]), LOG))
    for name in ("keyless", "late", "nothing", "part"):
        assert f'ALTER TABLE "public"."{name}" REPLICA IDENTITY FULL;' in error
        source.sql(f"UPDATE {name} SET id = 1")
    assert '"quick" SET LOGGED;' in error and '"seen" is a view' in error
    assert source.slots() == source.publications() == []


def test_a_table_that_loses_its_key_is_taken_out_of_the_publication(source):
    source.sql(TABLE)
    source.log()
    source.sql("ALTER TABLE t DROP CONSTRAINT t_pkey")
    assert "no replica identity" in failure(run(source.reader(), LOG))
    source.sql("UPDATE t SET name = 'b'", "ALTER TABLE t ADD PRIMARY KEY (id)")
    assert changes(source.log(), "name") == [("truncate", None), ("copy", "b")]


def test_the_slot_moves_on_while_only_other_tables_change(source):
    source.sql(TABLE)
    source.log()
    source.sql("CREATE TABLE noise (body text); ALTER TABLE noise ALTER body SET STORAGE EXTERNAL")
    for _ in range(2):
        source.sql("INSERT INTO noise VALUES (repeat('x', 2 << 20))", "CHECKPOINT")
    (before,) = states([source.reader(), LOG])
    assert before["lag_bytes"] > 4 << 20 < before["retained_bytes"]
    position = source.position()
    assert source.log() == []
    assert source.slots()[0][1] >= position
    (after,) = states([source.reader(), LOG])
    assert after["lag_bytes"] < 1 << 20 > after["retained_bytes"]
    assert (after["slot"], after["slot_status"]) == (source.slots()[0][0], "idle")


def test_a_reset_drops_the_slot_once_no_table_needs_it(source):
    source.sql(TABLE, "CREATE TABLE u (id int PRIMARY KEY)")
    steps = source.reader(tables="*"), LOG
    source.log(tables="*")
    states(steps, reset, "u")
    assert len(source.slots()) == 1
    assert {state["slot_status"] for state in states(steps, reset)} == {"missing"}
    assert source.slots() == source.publications() == []
    assert ("copy", 1) in changes(source.log(tables="*"), "id")


@pytest.mark.parametrize("gone", ["table", "target"])
def test_a_reset_drops_the_slot_of_a_job_that_can_no_longer_run(source, target, gone):
    source.sql(TABLE)
    source.mirror(target)
    database = target.url.rpartition("/")[2]
    source.sql("DROP TABLE t" if gone == "table" else f"DROP DATABASE {database} (FORCE)")
    with pytest.raises(LevadaError, match="has been dropped"):
        states(source.steps(target), reset)
    assert source.slots() == source.publications() == []


@pytest.mark.parametrize(
    ("mishap", "said"),
    [
        ("SELECT pg_drop_replication_slot('mine')", "is gone"),
        ("SELECT pg_replication_slot_advance('mine', pg_current_wal_lsn())", "is past the saved"),
    ],
)
def test_a_slot_that_has_lost_changes_is_an_error_that_names_the_cure(source, mishap, said):
    source.sql(TABLE)
    steps = source.reader(capture={"slot": "mine"}), LOG
    ok(run(*steps))
    source.sql("INSERT INTO t VALUES (2, 'b')", mishap)
    error = failure(run(*steps))
    assert said in error and "--full-refresh" in error
    assert ok(run(*steps, full_refresh=True)).written == 3
    assert ok(run(*steps)).written == 0


def test_an_open_transaction_stops_the_first_run_at_a_deadline(source, target):
    source.sql(TABLE)
    for db in (source, target):  # The server waits for those of any database.
        with closing(db.connect()) as other:
            other.execute("BEGIN; CREATE TABLE held ()")
            error = failure(run(source.reader(timeout_seconds=0.5), LOG))
            assert f"pid {other.info.backend_pid}" in error
            assert source.slots() == source.publications() == []
            assert source.sql("SELECT FROM pg_locks WHERE NOT granted") == []


def test_a_first_run_that_fails_or_is_dry_leaves_nothing(source, lite):
    source.sql(TABLE)
    assert ok(run(source.reader(), LOG, dry_run=True)).read == 1
    assert "create_table" in failure(
        run(source.reader(), lite.writer(mode="append", create_table=False))
    )
    assert source.slots() == source.publications() == []
    source.log()
    source.sql("DELETE FROM t")
    slots = source.slots()
    assert ok(run(source.reader(), LOG, dry_run=True)).read == 1
    assert source.slots() == slots
    assert changes(source.log(), "id") == [("delete", 1)]


def test_a_named_publication_must_cover_what_the_copy_does(source):
    source.sql(
        TABLE,
        "CREATE PUBLICATION filtered FOR TABLE t WHERE (id > 1)",
        "CREATE PUBLICATION narrow FOR TABLE t (id)",
        "CREATE PUBLICATION inserts FOR TABLE t WITH (publish = insert)",
        "CREATE PUBLICATION empty",
        'CREATE PUBLICATION "it\'s ""all""" FOR ALL TABLES',
    )
    refused = {"filtered": "row filter", "narrow": "column list", "inserts": "SET (publish"}
    for name, said in (refused | {"empty": "ADD TABLE"}).items():
        assert said in failure(run(source.reader(capture={"publication": name}), LOG))
    assert source.slots() == []
    capture = {"publication": 'it\'s "all"'}
    source.log(capture=capture)
    source.sql("DELETE FROM t")
    assert changes(source.log(capture=capture), "id") == [("delete", 1)]
    states([source.reader(capture=capture), LOG], reset)
    assert (len(source.publications()), source.slots()) == (5, [])


def test_a_publication_that_was_away_for_a_while_means_a_new_copy(source):
    source.sql(TABLE)
    source.log()
    ((name,),) = source.publications()
    alter = f"ALTER PUBLICATION {name}"
    for away, back in [
        (f"{alter} DROP TABLE t", f"{alter} ADD TABLE t"),
        (f"DROP PUBLICATION {name}", "SELECT"),
    ]:
        source.sql(away, "UPDATE t SET name = name || '!'", back)
        assert changes(source.log(), "id", "name")[1:] == [("copy", *source.rows()[0])]


def test_check_lists_each_missing_right_with_its_statement(source):
    source.sql(TABLE, f"CREATE ROLE reader LOGIN PASSWORD '{PASSWORD}'")
    url = source.server.url_of(source.url.rpartition("/")[2], "reader")
    limited = Source("postgres", url, source.server)
    source.sql("GRANT SELECT ON t TO reader")
    with pytest.raises(LevadaError) as refusal:
        run(limited.reader(), LOG, action="connect")
    said = str(refusal.value)
    statements = [line.partition("Run: ")[2] for line in said.splitlines() if "Run: " in line]
    assert [each.split()[1] for each in statements] == ["ROLE", "CREATE", "TABLE"]
    source.sql(*statements)
    ok(run(limited.reader(), LOG, action="connect"))
    assert source.slots() == source.publications() == []
    assert changes(limited.log(), "id") == [("copy", 1)]


def test_options_that_the_log_cannot_follow_are_refused(lite):
    reader = {"read": "sql", "url": "postgresql://127.0.0.1:1/shop", "table": "t", "capture": True}
    for changed, said in [
        ({"where": "id > 1"}, "`filter` step"),
        ({"table": None, "query": "SELECT 1"}, "follows tables"),
        ({"incremental": {"field": "id"}}, "needs no cursor"),
        ({"capture": {"slot": "A b"}}, "a to z"),
        ({"url": lite.url}, "needs PostgreSQL"),
    ]:
        with pytest.raises(JobError, match=said):
            run(reader | changed, LOG, action="check")
