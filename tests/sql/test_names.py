"""Fields whose names collide, over nights of different jobs."""

from functools import partial

import pytest

from tests import servers
from tests.naming import assert_apart, nights
from tests.shapes import upsert_nights
from tests.sql.helper import NOT_DUCKDB, failure, ok
from tests.sql.test_deployments import user

UPSERT = {"mode": "upsert", "keys": ["id"]}


def has_state(db):
    return "_levada_state" in db.tables(with_state=True)


def test_each_field_keeps_a_column_of_its_own(db):
    for night, records in enumerate(nights(db.engine, 4 if db.engine == "sqlite" else 1)):
        ok(db.load(records, job={"name": f"night {night}"}, mode="append"))
    assert_apart(db.columns(), db.rows())


def test_names_outlast_the_rows_and_need_no_other_state(lite):
    ok(
        lite.load(
            [{"id": 1, "k": "k", "K": "K", "a__b": "key", "a": {"b": "path"}}], remember=False
        )
    )
    emptied = {"before_sql": ["DELETE FROM t"], "mode": "append", "remember": False}
    ok(lite.load([{"id": 2, "K": "K", "a": {"b": "path"}}], **emptied))
    assert lite.rows(columns="k, K_2, a__b, a__b_2") == [(None, "K", None, "path")]


def test_the_columns_of_an_older_job_tell_who_has_a_suffixed_one(lite):
    ok(lite.load([{"id": 1, "k": "k", "K": "K"}], job={"name": "old"}))
    lite.sql("DELETE FROM _levada_state WHERE name NOT LIKE 'columns:%'")
    ok(lite.load([{"id": 1, "K": "again", "K_2": "own"}], job={"name": "new"}, mode="append"))
    assert lite.rows(columns="k, K_2, K_2_2") == [(None, "again", "own"), ("k", "K", None)]


def test_a_field_clears_neither_its_twin_nor_a_key_that_looks_like_its_part(lite):
    ok(
        lite.load(
            [{"id": 1, "a": "a", "A": {"b": "A.b"}, "o": {"x": 1}, "o__y": {"z": "key"}}], **UPSERT
        )
    )
    ok(lite.load([{"id": 1, "a": "again", "o": None}], **UPSERT))
    ok(lite.load([{"id": 1, "A": {"c": "A.c"}}], **UPSERT))
    assert lite.rows() == [(1, "again", "A.b", None, "key", "A.c")]
    ok(lite.load([{"id": 1, "A": "whole"}], **UPSERT))
    assert lite.rows() == [(1, "again", None, None, "key", None, "whole")]


def test_twins_within_an_object_do_not_clear_each_other(lite):
    for inside in ({"p": {"x": "p.x"}, "P": {"y": "P.y"}}, {"p": None}):
        ok(lite.load([{"id": 1, "o": inside}], **UPSERT))
    assert lite.rows() == [(1, None, "P.y")]


def test_a_numbered_column_is_found_as_any_other(lite):
    lite.sql("CREATE TABLE t (id integer, phone_1 text)")
    ok(lite.load("id,phone\n1,a\n", job={"name": "by place"}, mode="append", by_position=True))
    ok(lite.load("id,phone_1\n2,b\n", mode="append"))
    lite.sql("ALTER TABLE t RENAME COLUMN phone_1 TO Phone_1")
    ok(lite.load("id,phone_1\n3,c\n", mode="append"))
    assert lite.rows() == [(1, "a"), (2, "b"), (3, "c")]


@pytest.mark.parametrize(("seed", "forgets"), [(0, False), (1, False), (7, True), (8, True)])
def test_upserts_of_changing_shapes_follow_a_plain_model(lite, seed, forgets):
    def load(records, stated):
        return lite.load(records, flattened=stated, remember=seed % 2 == 0, **UPSERT).error

    # What is left is the state that 0.1.0 kept.
    forget = partial(lite.sql, "DELETE FROM _levada_state WHERE name NOT LIKE 'columns:%'")
    upsert_nights(load, lambda: (lite.columns(), lite.rows()), seed, 6, forgets and forget)


def test_only_salesforces_custom_fields_and_a_cells_namesakes_need_no_evidence(lite):
    lite.sql(
        'CREATE TABLE t ("Id" integer PRIMARY KEY, "Type" text, "Type__c" text, "Tier__r__Name" '
        "text, fee text, fee__usd text)",
        "INSERT INTO t VALUES (1, NULL, 'a', 'b', NULL, 'c')",
    )
    record = {"Id": 1, "Type": "new", "Tier": None}
    assert "`flattened: {Type: true}`" in failure(lite.load([record], mode="upsert"))
    ok(lite.load([record | {"attributes": {"type": "Account"}}], mode="upsert"))
    ok(lite.load("Id,fee\n1,own\n", mode="upsert"))
    assert lite.rows() == [(1, "new", "a", "b", "own", "c", None, "Account")]


@pytest.mark.parametrize("a", [None, "x"])
def test_a_column_of_an_older_job_is_cleared_only_if_both_readings_agree(lite, a):
    ok(lite.load([{"id": 1, "a__b": "own"}, {"id": 2}], **UPSERT))
    lite.sql("DELETE FROM _levada_state WHERE name NOT LIKE 'columns:%'")
    ok(lite.load([{"id": 1}, {"id": 2, "a": a}], **UPSERT))
    lite.sql("INSERT INTO t (id, a__b) VALUES (3, 'own')")
    ok(lite.load([{"id": 3, "a": a, "gone": True}], delete_when="gone", **UPSERT))
    assert "`flattened: {a: false}`" in failure(lite.load([{"id": 1, "a": a}], **UPSERT))
    assert lite.rows(columns="id, a__b") == [(1, "own"), (2, None)]
    ok(lite.load([{"id": 1, "a": a}], absent_fields="clear", **UPSERT))
    assert lite.rows(columns="id, a__b") == [(1, None), (2, None)]


def test_a_column_added_beside_an_objects_parts_is_not_taken_for_one(lite):
    lite.sql(
        "CREATE TABLE t (id integer PRIMARY KEY, a__old text)", "INSERT INTO t VALUES (1, 'part')"
    )
    ok(lite.load([{"id": 1, "a": {"b": 1}}], **UPSERT))
    lite.sql(
        "ALTER TABLE t ADD a__note text",
        "ALTER TABLE t ADD a__seen text DEFAULT 'no'",
        "UPDATE t SET a__note = 'own'",
    )
    ok(lite.load([{"id": 1, "a": {"b": 2}}, {"id": 2, "a": None}], **UPSERT))
    null = partial(lite.load, [{"id": 1, "a": None}], **UPSERT)
    assert 'value in "a__note", and' in failure(null())
    for stated in ({"a": False}, {}):
        ok(null(flattened=stated))
    assert lite.rows() == [(1, None, None, "own", "no"), (2, None, None, None, "no")]
    ok(null(flattened={"a": True}))
    assert lite.rows()[0] == (1, None, None, None, "no")


def test_one_off_loads_record_objects_only_where_an_upsert_can_follow(lite):
    ok(lite.load([{"id": 1, "a": {"b": 1}, "line_2": 2}], table="log", remember=False))
    assert not has_state(lite)
    ok(lite.load([{"id": 1, "a": {"b": 1}}], keys=["id"], remember=False))
    ok(lite.load([{"id": 1, "a": None}], remember=False, **UPSERT))
    assert lite.rows() == [(1, None)]


@pytest.mark.parametrize("first", ["id,a,a__b\n1,,own\n", [{"id": 1, "a": None, "a__b": "own"}]])
def test_a_key_beside_a_null_is_not_cleared_as_its_part(lite, first):
    for records in (first, [{"id": 1, "a": None}]):
        ok(lite.load(records, remember=False, **UPSERT))
    assert lite.rows() == [(1, None, "own")]


def test_a_column_with_a_default_is_no_part_of_a_null(lite):
    lite.sql("CREATE TABLE t (id integer PRIMARY KEY, a__b text DEFAULT 'own')")
    for mode in ("append", "upsert"):
        ok(lite.load([{"id": 1, "a": None}], mode=mode))
    assert lite.rows() == [(1, "own")]


def test_plain_values_and_objects_take_turns_in_one_off_loads(lite):
    for value in (None, {"b": 1}, "x", {"b": 2}, "y"):
        ok(lite.load([{"id": 1, "a": value}], remember=False, **UPSERT))
    assert lite.rows() == [(1, "y", None)]


@pytest.mark.parametrize(
    "nights",
    [
        ["xmin", "xmin_2", "xmin"],
        ["xmin_2", "xmin", "xmin_2"],
        ["K_2", "k", "k,K"],
        ["k,K_2", "k,K"],
        ["s_2", "s", "s,s "],
        ["s,s ", "S_2"],
    ],
    ids=str,
)
def test_one_off_loads_keep_a_suffixed_column_to_its_field(new_database, nights):
    db = new_database("postgres" if "xmin" in nights else "sqlite")
    for names in nights:
        ok(db.load([{name: name for name in names.split(",")}], mode="append", remember=False))
    columns = [{*values} - {None} for values in zip(*db.rows(), strict=True)]
    assert sorted(map(list, columns)) == sorted([n] for n in {*",".join(nights).split(",")})


@pytest.mark.parametrize("mode", ["upsert", "mirror"])
def test_another_tools_parts_are_known_by_evidence_or_by_the_option(lite, mode):
    def load(*records, **options):
        return lite.load(records, mode=mode, keys=["id"], **options)

    lite.sql(
        "CREATE TABLE t (id integer PRIMARY KEY, a__b text, kind text, kind__b text, "
        "own text, own__b text, mixed__b text, n integer, n__v_text text)",
        "INSERT INTO t VALUES (1, 'part', 'k', 'c', NULL, 'c', 'part', NULL, 'n/a'), "
        "(2, NULL, NULL, NULL, NULL, NULL, NULL, 2, NULL)",
    )
    ok(load({"id": 1, "kind": None, "mixed": "x", "n": 1}, {"id": 2, "mixed": {"n": 1}}))
    assert lite.rows(columns="id, n, n__v_text")[0] == (1, 1, None)
    if mode == "upsert":
        ok(load({"id": 1}, {"id": 2, "a": "no part in this row"}))
    records = {"id": 1, "a": "x", "kind": "l", "own": None}, {"id": 2}
    assert "`flattened: {a: true}`" in failure(load(*records))
    assert '"own__b"' in failure(load(*records, flattened={"a": True}))
    ok(load(*records, flattened={"a": True, "own": False}))
    ok(load(*records))
    assert lite.rows(columns="id, a__b, kind__b, own__b, mixed__b")[0] == (1, None, "c", "c", None)


@pytest.mark.parametrize("db", NOT_DUCKDB, indirect=True)
def test_no_cascade_shows_a_spare_value_to_a_trigger_or_a_history(db):
    follows = "n integer UNIQUE, FOREIGN KEY (n) REFERENCES {} (n) ON UPDATE CASCADE"
    db.sql(
        "CREATE TABLE t (id integer PRIMARY KEY, n integer UNIQUE, m integer UNIQUE)",
        f"CREATE TABLE child ({follows.format('t')})",
        f"CREATE TABLE seen ({follows.format('child')})",
        "INSERT INTO t VALUES (1, 1, 1), (2, 2, 2)",
        *(f"INSERT INTO {name} VALUES (1)" for name in ("child", "seen")),
    )
    ok(db.load([{"id": 1, "n": 2}, {"id": 2, "n": 1}], **UPSERT))
    db.sql(
        {
            "sqlite": "CREATE TRIGGER audit AFTER UPDATE ON seen BEGIN SELECT 1; END",
            "postgres": "CREATE TRIGGER audit BEFORE UPDATE ON seen FOR EACH ROW "
            "EXECUTE FUNCTION suppress_redundant_updates_trigger()",
            "mysql": "ALTER TABLE seen /*M! ADD SYSTEM VERSIONING */",
        }[db.engine]
    )
    ok(db.load([{"id": 1, "m": 2}, {"id": 2, "m": 1}], **UPSERT))
    back, options = [{"id": 1, "n": 1}, {"id": 2, "n": 2}], dict(UPSERT)
    if db.engine == "mysql" and servers.is_real_mysql():
        db.sql("CREATE TRIGGER audit BEFORE UPDATE ON seen FOR EACH ROW SET NEW.n = NEW.n")
        ok(db.load(back, **UPSERT))  # By default a cascade sets off no trigger.
        ok(db.load([{"id": 1, "n": 2}, {"id": 2, "n": 1}], **UPSERT))
        if not db.sql("SHOW VARIABLES LIKE 'enable_cascade_triggers'"):
            return
        options["before_sql"] = ["SET enable_cascade_triggers = ON"]
    error = failure(db.load(back, **options))
    assert "spare" in error and "seen would see" in error
    assert (db.rows(), db.rows("seen")) == ([(1, 2, 2), (2, 1, 1)], [(2,)])


def test_no_spare_value_reaches_a_trigger_that_the_user_cannot_see(my):
    my.sql(
        "CREATE TABLE t (id integer PRIMARY KEY, n integer UNIQUE)",
        "CREATE TABLE seen (n integer, FOREIGN KEY (n) REFERENCES t (n) ON UPDATE CASCADE)",
        "CREATE TABLE audit (n integer)",
        "INSERT INTO t VALUES (1, 1), (2, 2)",
        "INSERT INTO seen VALUES (1)",
    )
    loader = user(my, "loader", "SELECT, INSERT, UPDATE, DELETE, CREATE TEMPORARY TABLES ON *")
    ok(loader.load([{"id": 1, "n": 2}, {"id": 2, "n": 1}], **UPSERT))
    cascades = my.sql("SHOW VARIABLES LIKE 'enable_cascade_triggers'")
    options = {"before_sql": ["SET enable_cascade_triggers = ON"]} if cascades else {}
    for table in ("seen", "t") if cascades else ("t",):
        noting = "FOR EACH ROW INSERT INTO audit VALUES (NEW.n)"
        my.sql(f"CREATE TRIGGER on_{table} AFTER UPDATE ON {table} {noting}")
        error = failure(loader.load([{"id": 1, "n": 1}, {"id": 2, "n": 2}], **UPSERT, **options))
        assert f"{table} would see" in error
    assert (my.rows(), my.rows("seen"), my.rows("audit")) == ([(1, 2), (2, 1)], [(2,)], [])
