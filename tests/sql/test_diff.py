import json
import random
from pathlib import Path

import pytest

import levada_engine
from levada.errors import JobError
from levada_engine import diff
from levada_engine.comparing import tables
from levada_engine.running import records as records_module

ORDERS = """id,code,price,paid,at,day,note
1,a-c,1.50,true,2026-01-01T10:00:00.250+02:00,2026-01-01,""
2,ab,-0.00,false,2026-01-02T00:00:00Z,2026-01-02,
3,B,1000,,2026-01-03T00:00:01Z,,007
"""


def counts(found):
    return found.same, found.missing, found.extra, found.changed


def file(name, text):
    Path(name).write_text(text, "utf-8")
    return name


def lines(name, records):
    return file(name, "".join(f"{json.dumps(each)}\n" for each in records))


def test_a_copy_equals_its_source_until_it_is_changed(db, lite):
    for end in (db, lite):
        steps = [{"name": "t", "read": "csv", "path": file("t.csv", ORDERS)}, end.writer()]
        levada_engine.run({"steps": steps})
    for source in ("t.csv", lite.url):
        for keys in ("id", "code", ["price", "at"]):
            assert counts(found := diff(source, db.url, keys)) == (3, 0, 0, 0) and found.equal
    db.sql("UPDATE t SET note = NULL WHERE id = 1", "UPDATE t SET id = 4 WHERE id = 2")
    assert counts(found := diff("t.csv", db.url, "id")) == (1, 1, 1, 1)
    change = {"key": {"id": "1"}, "fields": {"note": {"source": "", "target": None}}}
    assert found.examples["changed"] == [change] and not found.equal


@pytest.mark.parametrize(
    ("source", "target", "is_equal"),
    [
        ("1.50", "1.5", True),
        ("1.50", '"1.5"', True),
        ("1e2", "100", True),
        ("true", "1", True),
        ("null", "null", True),
        ('"2026-01-01"', '"2026-01-01 00:00:00"', True),
        ('"2026-01-01T10:00:00.123456789+02:00"', '"2026-01-01T08:00:00.123456789Z"', True),
        ('{"a": 1.0, "b": [2]}', '{"b":[2],"a":1}', True),
        ('{"a": 1}', '"{\\"a\\":1}"', True),
        ("[1e-07, -0.0, 2E+2]", "[0.0000001, 0, 200]", True),
        ('["1e2"]', '["100"]', False),
        ('"1.50"', '"1.5"', False),
        ('"007"', "7", False),
        ('"a"', '"a "', False),
        ('""', "null", False),
        ("null", "5", False),
        ("{}", "null", False),
        ("[1, 2]", "[2, 1]", False),
        ("9007199254740993", "9007199254740992.0", False),
        ("0." + "1" * 50, "0." + "1" * 49 + "2", False),
        ('"2026-01-01T10:00:00.123456789+02:00"', '"2026-01-01T08:00:00.123456Z"', False),
    ],
)
def test_values(source, target, is_equal):
    ends = [file(f"{n}.jsonl", f'{{"id":1,"v":{v}}}\n') for n, v in enumerate((source, target))]
    assert diff(*ends, "id").equal == diff(*ends[::-1], "id").equal == is_equal


def test_keys_that_only_their_spelling_tells_apart(lite):
    source = file("a.csv", "id,v\n1.1,a\n1.10,b\n")
    lite.sql("CREATE TABLE a (id text, v text)", "INSERT INTO a VALUES ('1.10', 'b'), ('1.1', 'c')")
    assert counts(diff(source, lite.url, "id")) == (1, 0, 0, 1)
    assert diff(source, source, "id").equal


def test_nested_fields_meet_flattened_ones_and_a_lacking_field_is_null():
    source = lines("a.jsonl", [{"user": {"id": 1, "city": "Faro"}, "spare": None}])
    assert diff(source, file("b.csv", "User__ID,user__city\n1,Faro\n"), "user.id").equal
    assert diff(source, source, "user.id").equal
    odd = lines("c.jsonl", [{"N": 1, "n": 2, "": 3}])
    assert diff(odd, file("d.csv", "N,n_2,column_3\n1,2,3\n"), "N").equal
    target = file("b.csv", "user__id,loaded\n1,now\n")
    assert diff(source, target, "user.id").fields == {"user__city": 1, "loaded": 1}
    assert diff(source, target, "user.id", ["loaded", "user.city"]).equal


@pytest.mark.parametrize("spell", [int, "k{}".format])
def test_random_ends_in_many_buckets(monkeypatch, spell):
    monkeypatch.setattr(tables, "BUCKET_BYTES", 700)
    monkeypatch.setattr(records_module, "MAX_CELLS", 40)
    dice = random.Random(20)
    for size in (0, 1, 400, 300):
        pairs = [
            [(dice.choice([None, *range(-size, size)]), dice.choice([None, 1])) for _ in range(n)]
            for n in (size, 300)
        ]
        if size == 300:  # Nearly alike, and in nearly the same order.
            rows = list(enumerate([1] * size))
            pairs = [
                [dice.choices([row, odd], [15, 1])[0] for row, odd in zip(rows, end, strict=True)]
                for end in pairs
            ]
            del pairs[1][50:58]
        records = [[{"id": k and spell(k), "v": v} for k, v in end] for end in pairs]
        left, right = (dict(each for each in end if each[0] is not None) for end in pairs)
        keys = [[k for k, _ in end] for end in pairs]
        twice = {k for own in keys for k in own if k is not None and own.count(k) > 1}
        shared = (left.keys() & right.keys()) - twice
        found = diff(lines("a.jsonl", records[0]), lines("b.jsonl", records[1]), "id")
        assert counts(found) == (
            sum(left[k] == right[k] for k in shared),
            len(left.keys() - right.keys() - twice),
            len(right.keys() - left.keys() - twice),
            sum(left[k] != right[k] for k in shared),
        )
        assert (found.duplicate_keys, found.null_keys) == (
            len(twice),
            (keys[0] + keys[1]).count(None),
        )


def test_databases_are_compared_table_by_table_on_their_primary_keys(pg, lite):
    for end, value in (pg, 1), (lite, 2):
        end.sql(*(f"CREATE TABLE {t} (id int PRIMARY KEY, v int)" for t in "ab"))
        end.sql("INSERT INTO a VALUES (1, 1)", f"INSERT INTO b VALUES (1, {value})")
    found = diff(pg.url, lite.url)
    assert [(t.table, t.equal) for t in found.tables] == [("a", True), ("b", False)]
    assert diff(pg.url, lite.url, source_options={"table": "public.a"}).equal
    assert diff(pg.url, lite.url, target_options={"table": "a"}).equal
    for end, rows in (
        (pg, "(1, ''), (1, ''), (1.5, NULL)"),
        (lite, "(1, ''), (1.50, NULL), (1, NULL)"),
    ):
        end.sql("CREATE TABLE log (n numeric, v text)", f"INSERT INTO log VALUES {rows}")
    assert counts(diff(pg.url, lite.url).tables[2]) == (2, 1, 1, 0)
    lite.sql("DROP TABLE b")
    with pytest.raises(JobError, match="the target cannot be read"):
        diff(pg.url, lite.url)


@pytest.mark.parametrize(
    ("target", "keys", "message"),
    [
        ("id,v\n1,2\n", [], "--key"),
        ("key,v\n1,2\n", "id", 'the target has no field "id"'),
        ("id,v\n1,2\n2,3\n3,4,5\n4,5\n", "id", "line 4"),
    ],
)
def test_ends_that_cannot_be_compared(target, keys, message):
    with pytest.raises(JobError, match=message):
        diff(file("a.csv", "id,v\n1,2\n"), file("b.csv", target), keys)


@pytest.mark.parametrize("values", [['"a"', "null", "1.0", '{"b": [1]}'], ['"a"', '"null"']])
def test_json_of_a_database_equals_its_copies(pg, values):
    rows = ", ".join(f"({n}, '{value}')" for n, value in enumerate(values))
    pg.sql("CREATE TABLE t (id int PRIMARY KEY, v jsonb)", f"INSERT INTO t VALUES {rows}")
    for kind, path in ("json", "t.jsonl"), ("csv", "t.csv"):
        levada_engine.run({"steps": [pg.reader(), {"write": kind, "path": path}]})
        assert diff(pg.url, path).equal


def test_the_command(levada):
    source, target = file("a.csv", ORDERS), file("b.csv", "id,price\n1,1.5\n2,5\n,1\n4,1\n4,1\n")
    assert levada("diff", source, source, "--key", "id,code", "--json").report["equal"]
    shown = levada("diff", source, target, "--key=id", "--ignore=code,paid,at,day,note", code=1)
    assert "1 same, 1 missing, 0 extra, 1 changed" in shown.stdout
    assert 'id = "2"; price: "0.00" -> "5.0"' in shown.stdout
    assert 'id = "4" (2 times in the target)' in shown.stdout and "null key" in shown.stdout
    assert "none.csv" in levada("diff", source, "none.csv", "--key", "id", code=2).stderr
