"""What stops a mirror from deleting, and mirrors of whole databases."""

import json
import time
from pathlib import Path

import pytest

import levada_engine
from levada.errors import JobError
from tests.e2e.places import PAGE, api
from tests.simulation.api import serving as api_of_pages
from tests.sql.helper import LENIENT, copy, failure, ok, run, source
from tests.sql.test_mirror import MIRROR, counts, numbered


def ids(db):
    return [row[0] for row in db.rows()]


def test_a_read_that_may_lack_records_deletes_nothing(lite):
    writer = lite.writer(**MIRROR)
    with api() as server:
        server.records = [{"id": n} for n in range(3 * PAGE)]
        ok(run(reader := server.reader | {"retries": 0}, writer))
        del server.records[0]
        paginate = reader["paginate"] | {"max_pages": 2}
        assert "cut short" in run(reader | {"paginate": paginate}, writer).warnings[-1]
        server.before = lambda _: server.asked[-1] == 2 * PAGE and 1 / 0
        assert failure(run(reader, writer))
        server.before = lambda _: None
        del server.records[0]  # So that one record moves to a page that has been read.
        assert counts(run(reader, writer, resume=True)) == (0, 2)
        assert ids(lite) == list(range(2, 3 * PAGE))


def test_a_reject_of_a_transform_keeps_its_row(lite):
    ok(lite.load(numbered([1, 2, 3]), **MIRROR))
    check = {"transform": "validate", "rules": ["id <> 2"]}
    report = run(source(numbered([1, 2])), check, lite.writer(**MIRROR), job=LENIENT)
    assert (counts(report), ids(lite)) == ((0, 1), [1, 2])
    shift = {"transform": "derive", "columns": {"id": "id - 1"}}
    report = run(source(numbered([2, 3])), check, shift, lite.writer(**MIRROR), job=LENIENT)
    assert (report.deleted, ids(lite)) == (0, [1, 2]) and "gave it its key" in report.warnings[0]


def test_another_file_goes_on_with_the_rows_that_it_shares(lite, levada):
    def mirror(name, keys, *more):
        Path(name).write_text(numbered(keys))
        reader = {"read": "csv", "path": name}
        return run(reader, lite.writer(**MIRROR, **dict(more)))

    mirror("monday.csv", [1, 2, 3])
    assert mirror("tuesday.csv", [2, 3, 4]).deleted == 1
    assert "delete_scope" in mirror("unclear.csv", [4, 5, 6]).error
    Path("tuesday.csv").rename("away.csv")
    assert "shares no keys" in mirror("other.csv", [8, 9]).error
    Path("away.csv").rename("tuesday.csv")
    assert "also mirrors" in mirror("other.csv", [8, 9]).warnings[0]
    rekeyed = {"read": "csv", "path": "other.csv"}, lite.writer(mode="mirror", keys=["v"])
    assert "by other keys" in run(*rekeyed).error
    assert mirror("other.csv", [9]).deleted == mirror("tuesday.csv", [3, 4]).deleted == 1
    assert ids(lite) == [3, 4, 9]
    arguments = "other.csv", lite.url, "--table", "t", "--mode", "mirror"
    done = levada("copy", *arguments, "-w", "delete_scope=table")
    assert "deleted 2." in done.stderr and ids(lite) == [9]


def test_a_mirror_under_a_new_name_clears_the_columns_of_the_old_one(lite):
    def mirror(name, text):
        Path(name).write_text(text)
        ok(run({"read": "csv", "path": name}, lite.writer(**MIRROR), job={"name": name}))

    mirror("monday.csv", "id,a,b\n1,1,1\n")
    lite.sql("ALTER TABLE t ADD theirs integer DEFAULT 7")
    mirror("tuesday.csv", "id,a\n1,2\n")
    assert lite.rows() == [(1, 2, None, 7)]


def test_each_profile_of_a_job_is_a_feed(lite):
    profiles = {name: {"shop": {"path": f"{name}.csv"}} for name in ("north", "south")}
    steps = [{"read": "csv", "connection": "shop"}, lite.writer(**MIRROR)]
    job = {"steps": steps, "connections": {"shop": {}}, "profiles": profiles}
    Path("job.json").write_text(json.dumps(job))
    for number, name in enumerate(profiles):
        Path(f"{name}.csv").write_text(numbered([number]))
        levada_engine.run("job.json", profile=name)
    assert ids(lite) == [0, 1]


@pytest.mark.parametrize("engine", ["sqlite", "postgres"])
def test_tables_that_point_to_each_other(new_database, engine):
    origin, target = new_database(engine), new_database(engine)
    origin.sql(
        "CREATE TABLE a (id integer PRIMARY KEY, name varchar(9) UNIQUE)",
        "CREATE TABLE b (id integer PRIMARY KEY, a integer, FOREIGN KEY (a) REFERENCES a (id))",
        "INSERT INTO a VALUES (1, 'x'), (2, 'y'), (3, 'z')",
        "INSERT INTO b VALUES (1, 1), (2, 2), (3, 2)",
    )
    copy(origin, target)  # With the constraints.
    steps = origin.reader(tables="*"), target.writer(table=None, mode="mirror")
    anew = steps[0], target.writer(table="new_{table}", mode="mirror")
    assert [counts(run(*each)) for each in (steps, anew)] == [(0, 0), (6, 0)]
    origin.sql(
        "DELETE FROM b WHERE a = 2",
        "DELETE FROM a WHERE id > 1",
        "INSERT INTO a VALUES (4, 'v'), (5, 'w')",
        "INSERT INTO b VALUES (3, 4)",
    )
    assert counts(run(*anew)) == (3, 3)
    assert counts(run(*steps)) == (3, 3)
    assert [target.rows(name) for name in "ab"] == [origin.rows(name) for name in "ab"]
    origin.sql("DELETE FROM b", "DELETE FROM a", "INSERT INTO a VALUES (1, 'y'), (2, 'x')")
    assert counts(run(*anew)) == (2, 4)


def test_job_files_have_a_feed_each_and_an_edit_may_not_leave_one_behind(lite):
    def night(job, ids):
        Path(path := f"from-{ids[0]}.csv").write_text(numbered(ids))
        steps = [{"read": "csv", "path": path}, lite.writer(**MIRROR)]
        Path(job).write_text(json.dumps({"steps": steps}))
        return levada_engine.run(job, check=False)

    assert [counts(night("north.json", [1, 2])), counts(night("south.json", [3]))] == [
        (2, 0),
        (1, 0),
    ]
    assert "shares no keys" in night("south.json", [4]).error and ids(lite) == [1, 2, 3]


@pytest.mark.parametrize("mode", ["mirror", "history"])
def test_a_source_that_cannot_tell_its_deletes_needs_the_jobs_word(lite, mode):
    reader, options = {"read": "csv", "path": "day-*.csv", "incremental": True}, {"keys": ["id"]}
    Path("day-1.csv").write_text(numbered([1, 2]))
    with pytest.raises(JobError, match="cannot list its keys"):
        run(reader, lite.writer(mode=mode, **options))
    steps = reader, lite.writer(mode=mode, delete_scope="none", **options)
    assert counts(run(*steps)) == (2, 0)
    Path("day-2.csv").write_text("id,v\n2,new\n")
    assert [counts(run(*steps)) for _ in range(2)] == [(1, 0), (0, 0)]
    assert counts(run(source(numbered([3])), steps[1])) == (1, 0) and {*ids(lite)} == {1, 2, 3}


def test_a_resume_does_not_replace_what_a_newer_run_has_loaded(lite):
    with api() as server:
        server.records = [{"id": n} for n in range(2 * PAGE)]
        reader = server.reader | {"retries": 0, "headers": {"X-Day": "${day}"}}
        job = {"name": "j", "steps": [reader, lite.writer(mode="replace")]}
        server.before = lambda _: server.asked[-1] == PAGE and 1 / 0
        assert failure(levada_engine.run(job, {"day": "1"}, check=False))
        server.before = lambda _: None
        newer = levada_engine.run(job, {"day": "2"})
        with pytest.raises(JobError, match=f"{newer.run} has succeeded since"):
            levada_engine.run(job, {"day": "1"}, resume=True)


def test_a_key_that_is_deleted_and_added_inherits_nothing(lite):
    options = {"mode": "upsert", "keys": ["id"], "delete_when": "gone"}
    ok(lite.load([{"id": n, "a": 1, "b": 1} for n in (1, 2)], **options))
    ok(lite.load([{"id": 1, "gone": True}, {"id": 1, "a": 2}, {"id": 2, "b": 2}], **options))
    assert lite.rows() == [(1, 2, None), (2, 1, 2)]


def test_a_user_who_cannot_keep_state_keeps_the_keys_at_home(pg):
    pg.sql(
        "CREATE TABLE t (id integer PRIMARY KEY, v text)",
        "CREATE USER mirrorer PASSWORD 'mirror-password'",
        "GRANT SELECT, INSERT, UPDATE, DELETE ON t TO mirrorer",
    )
    url = pg.server.url_of(pg.url.rpartition("/")[2], "mirrorer", "mirror-password")
    for name, keys in (("a.csv", [1, 2]), ("b.csv", [3, 4]), ("a.csv", [2]), ("b.csv", [4])):
        Path(name).write_text(numbered(keys))
        ok(run({"read": "csv", "path": name}, pg.writer(url=url, **MIRROR)))
    assert ids(pg) == [2, 4]


def test_a_skipped_reply_deletes_nothing(lite):
    pages = {"a": (200, [{"id": 1}, {"id": 2}]), "b": (200, [{"id": 3}])}
    with api_of_pages() as server:
        server.clock = time.time
        server.routes |= {"/a": lambda *_: pages["a"], "/b": lambda *_: pages["b"]}
        url = f"http://127.0.0.1:{server.server_port}/{{shop}}"
        shops = {"items": ["a", "b"], "as": "shop"}
        reader = {"read": "rest", "url": url, "for_each": shops, "skip_status": [404]}
        ok(run(reader, lite.writer(**MIRROR)))
        pages["b"] = 404, {}
        assert "skipped" in ok(run(reader, lite.writer(**MIRROR))).warnings[-1]
    assert ids(lite) == [1, 2, 3]


def test_a_delete_need_not_fit_the_columns_beside_its_key(lite):
    options = {"mode": "upsert", "keys": ["id"], "delete_when": "gone"}
    ok(lite.load("id,n,gone\n1,1,false\n2,2,false\n3,3,false\n", **options))
    batch = "id,n,gone\n1,1,2026-01-01T00:00:00Z\n2,none,true\nx,3,true\n3,none,false\n"
    report = lite.load(batch, LENIENT, **options)
    assert (report.deleted, report.rejected, ids(lite)) == (2, 2, [3])


def test_check_finds_that_nothing_supplies_the_keys(lite):
    steps = source("id\n1\n"), lite.writer(mode="mirror")
    with pytest.raises(JobError, match="identify a row"):
        run(*steps, action="check")
    lite.sql("CREATE TABLE t (id integer PRIMARY KEY)")
    assert ok(run(*steps, action="check")).warnings == []
    unseen = steps[1] | {"url": "postgresql://127.0.0.1:1/shop"}
    assert "`keys` is not set" in ok(run(steps[0], unseen, action="check")).warnings[0]


def test_a_date_that_stands_for_never_is_no_delete(lite):
    never = ["1970-01-01 00:00:01", "1969-12-31 19:00:00", "1900-01-01", "2999-12-31", "infinity"]
    times = [*never, "1965-05-01", "1970-01-02", "2026-01-01T00:00:00Z", "2569-03-01"]
    records = [{"id": id_, "gone": time} for id_, time in enumerate(times)]
    ok(lite.load(records, mode="upsert", keys=["id"], delete_when="gone"))
    assert [gone for _, gone in lite.rows()] == never


@pytest.mark.parametrize("mode", ["mirror", "history"])
def test_an_incremental_mirror_brings_back_only_what_its_table_has_lost(lite, mode):
    lite.sql(
        "CREATE TABLE t (id text PRIMARY KEY, n int, v text, gone int)",
        "INSERT INTO t VALUES ('early', 0, '', 0), ('refused', 1, 'long', 0), ('marked', 2, '', 1)",
        "INSERT INTO t VALUES ('a', 3, '', 0), ('b', 4, '', 0)",
        "CREATE TABLE copy (id text, n int, v varchar(1))",
    )
    steps = (
        lite.reader(incremental={"field": "n", "start": 1, "lookback": 0}),
        lite.writer(table="copy", mode=mode, delete_when="gone"),
    )
    ok(run(*steps, job=LENIENT))
    for change in ("DELETE FROM copy", "UPDATE copy SET id = 'other'"):
        assert ok(run(*steps)).read == 1
        lite.sql(f"{change} WHERE id = 'a'")
        assert ok(run(*steps, job=LENIENT)).written == 1
        assert ("a",) in lite.rows("copy", "id")
    assert ok(run(*steps)).read == 1


def test_rows_that_the_job_itself_prunes_are_not_lost(lite):
    lite.sql("CREATE TABLE t (id integer PRIMARY KEY)", "INSERT INTO t VALUES (1), (2), (3)")
    steps = (
        lite.reader(incremental={"field": "id", "lookback": 0}),
        lite.writer(table="copy", mode="mirror", after_sql=["DELETE FROM copy WHERE id < 2"]),
    )
    assert [ok(run(*steps)).read for _ in range(2)] == [3, 1]


def test_keys_that_the_table_spells_otherwise_are_not_lost(lite, pg):
    lite.sql(
        "CREATE TABLE t (id text, part numeric, n int, PRIMARY KEY (id, part))",
        f"INSERT INTO t VALUES ('{'A' * 32}', 1, 1), ('{'B' * 32}', 2, 2)",
    )
    pg.sql("CREATE TABLE t (id uuid, part numeric(3, 1), n int, PRIMARY KEY (id, part))")
    steps = lite.reader(incremental={"field": "n", "lookback": 0}), pg.writer(mode="mirror")
    assert [ok(run(*steps)).read for _ in range(2)] == [2, 1]
    pg.sql("DELETE FROM t WHERE n = 1")
    assert ok(run(*steps)).written == 1
