"""Each mode, in both formats."""

import json
import random
from pathlib import Path

import pyarrow as pa
import pytest
from deltalake import write_deltalake

import levada_engine
from levada.errors import LevadaError
from levada_toolkit.lakes import edits, files
from tests.naming import assert_apart, nights
from tests.shapes import upsert_nights


def lines(*records):
    Path("in.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    return {"read": "json", "path": "in.jsonl"}


def reasons():
    return [reject["reason"] for reject in levada_engine.rejects()]


def test_each_load_is_one_commit_and_each_version_can_be_read(lake):
    lake.load("id,v\n1,a\n2,b\n")
    assert "already has rows" in lake.failure("id,v\n3,c\n")
    report = lake.load("id,v,w\n3,c,true\n", mode="append")
    assert "columns added: w" in report.notes[0]
    assert "`schema_changes` is `fail`" in lake.failure(
        "x\n1\n", mode="append", schema_changes="fail"
    )
    assert "allow_empty" in lake.failure("id,v\n", mode="replace")
    lake.load("ID,v\n4,d\n", mode="replace")
    assert lake.pairs() == [(4, "d", None)]
    versions = [lake.read(**label).to_pydict() for label in lake.labels()]
    assert versions == [
        {"id": [1, 2], "v": ["a", "b"]},
        {"id": [1, 2, 3], "v": ["a", "b", "c"], "w": [None, None, True]},
        {"id": [4], "v": ["d"], "w": [None]},
    ]
    with pytest.raises(LevadaError, match=r"has no \w+ 99"):
        lake.read(**dict.fromkeys(lake.labels()[0], 99))


def test_replace_by_leaves_the_other_rows_of_a_file_also_null_ones(lake):
    lake.load("day,v\nmon,1\n,2\ntue,3\n")
    lake.load("day,v\nmon,4\n", mode="replace", replace_by=["day"])
    assert lake.pairs() == [("mon", 4), ("tue", 3), (None, 2)]
    lake.load("day,v\n,5\nwed,6\n", mode="replace", replace_by=["day"])
    assert lake.pairs() == [("mon", 4), ("tue", 3), ("wed", 6), (None, 5)]


def test_an_upsert_rejects_what_would_change_and_keeps_what_a_record_lacks(lake):
    lake.load(lines({"id": 1, "n": 1, "a": {"b": 1}}, {"id": 2, "n": 2, "a": {"b": 2}}))
    records = [
        {"id": 1, "n": "n/a"},
        {"id": None, "n": 0},
        {"id": 2, "a": None},
        {"id": 3, "n": 3},
        {"id": 3, "a": {"b": 4}},
    ]
    report = lake.load(lines(*records), mode="upsert", keys=["id"], rejects=2)
    assert (report.written, report.filtered, report.rejected) == (2, 1, 2)
    assert reasons() == ['column "n": expected an integer, found "n/a"', 'the key "id" is null']
    assert lake.pairs() == [(1, 1, 1), (2, 2, None), (3, 3, 4)]
    lake.load("id,n\n1,7\n3,\n", mode="upsert", keys=["id"])
    assert lake.pairs() == [(1, 7, 1), (2, 2, None), (3, None, 4)]
    assert "needs `keys`" in lake.failure("id\n1\n", mode="upsert")


def test_keys_that_only_look_alike_stay_apart(lake):
    lake.load("k,n\n1.1,1.1\n1.10,2.5\n", mode="upsert", keys=["k"])
    assert [row["k"] for row in lake.rows()] == ["1.1", "1.10"]
    lake.load("k,n\na,2.5\nb,2.50\n", mode="upsert", keys=["n"], rejects=1)
    assert reasons() == ['to the table, the key "2.50" is "2.5"']
    assert [row["k"] for row in lake.rows()] == ["1.1", "a"]


def test_a_mirror_changes_only_what_differs(lake):
    def night(ids, changed=None, **options):
        text = "".join(f"{n},{n % 2},{'x' if n == changed else 1}\n" for n in ids)
        return "id,odd,v\n" + text, {
            "mode": "mirror",
            "keys": ["id"],
            "partition_by": ["odd"],
        } | options

    def counts(*arguments, **options):
        text, options = night(*arguments, **options)
        report = lake.load(text, **options)
        return report.written, report.filtered, report.deleted

    assert counts(range(30)) == (30, 0, 0)
    assert counts(range(30)) == (0, 30, 0) and len(lake.data_files()) == 2
    assert counts([*range(1, 30), 32], changed=2, rejects=1) == (1, 28, 1)
    assert [row["id"] for row in lake.rows() if row["id"] < 3] == [1, 2]
    assert len([path for path in lake.data_files() if "odd=1" in str(path)]) == 1
    text, options = night(range(1, 9))
    assert "max_delete_ratio" in lake.failure(text, **options)
    assert counts(range(1, 30), deleted_at_field="gone") == (0, 29, 1)
    assert [row["id"] for row in lake.rows() if row["gone"]] == [32]
    assert counts([*range(1, 30), 32], deleted_at_field="gone") == (1, 29, 0)


def test_a_dry_run_counts_and_writes_nothing(lake):
    levada_engine.run(lake.job("id,v\n1,a\n"), dry_run=True)
    assert {path.name for path in Path().iterdir()} == {"in.csv"}
    lake.load("id,v\n1,a\n2,b\n")
    job = lake.job("id,v\n1,c\n3,d\n", mode="mirror", keys=["id"])
    assert "insert 1, update 1 and delete 1" in levada_engine.run(job, dry_run=True).notes[0]
    assert lake.commits() == len(lake.data_files()) == 1


@pytest.mark.parametrize(
    ("lake", "partition_by"),
    [("delta", []), ("delta", ["p"]), ("iceberg", ["p"])],
    indirect=["lake"],
)
def test_a_series_of_random_loads_gives_what_a_list_does(lake, partition_by, monkeypatch):
    monkeypatch.setattr(files, "_BATCH_ROWS", 3)
    monkeypatch.setattr(edits, "_KEYS_AT_ONCE", 1)
    monkeypatch.setattr("levada_engine.memory._DICTS_PER_BATCH", 4)
    rng, held = random.Random(f"{lake.format} {partition_by}"), []

    def key(row):
        return row["a"], row["b"]

    for mode in ["append", *rng.sample(["append", "upsert", "mirror", "replace"] * 2, 8)]:
        records = [
            {"a": rng.randrange(4), "b": rng.choice("xyz"), "p": rng.choice([0, 1, None]), "v": n}
            for n in range(14)
        ]
        records[0]["p"], options = 0, {"keys": ["a", "b"], "max_delete_ratio": 1}
        if mode == "append":
            held += records
        elif mode == "replace":
            records, options = records[:5], {"replace_by": ["p", "b"]}
            held = [r for r in held if all((r["p"], r["b"]) != (n["p"], n["b"]) for n in records)]
            held += records
        elif mode == "mirror":
            held = list({key(record): record for record in records}.values())
        else:
            options["delete_when"] = "gone"
            for record in records:
                record.pop(rng.choice(["v", "", ""]), None)
                found = [row for row in held if key(row) == key(record)]
                if rng.random() < 0.2:
                    record["gone"], held = True, [row for row in held if row not in found]
                    continue
                held += [] if found else [{"v": None} | record]
                held = [row | record if row in found else row for row in held]
        lake.load(records, mode=mode, partition_by=partition_by, **options)
        found = lake.library().to_pylist()
        assert sorted(map(repr, map(sorted, map(dict.items, found)))) == sorted(
            map(repr, map(sorted, map(dict.items, held)))
        ), mode
    assert lake.rows()


def test_a_table_of_another_engine_keeps_its_types_and_its_not_null(lake):
    point = pa.struct([("x", pa.int32()), ("tags", pa.list_(pa.string()))])
    schema = pa.schema(
        [pa.field("id", pa.int32(), False), ("at", point), ("m", pa.map_(pa.string(), pa.int64()))]
    )
    lake.create(pa.Table.from_pylist([{"id": 1, "at": {"x": 1}}], schema))
    records = [
        {"id": 2, "at": {"x": 2, "tags": ["a", None]}, "m": {"k": 1}},
        {"id": 3, "at": {"x": 1.5}},
        {"id": 4, "at": {"y": 1}},
        {"id": None},
        {"id": 2**40},
    ]
    assert lake.load(lines(*records), mode="append", rejects=4).written == 1
    lake.load(lines({"id": 1, "m": {"z": 9}}, {"id": 2, "at": None}), mode="upsert", keys=["id"])
    assert lake.pairs() == [(1, {"x": 1, "tags": None}, [("z", 9)]), (2, None, [("k", 1)])]


def test_a_step_never_removes_the_rows_of_an_earlier_step(delta):
    first, second = (delta.job([{"id": n}], mode="replace")["steps"] for n in (1, 2))
    report = levada_engine.run({"steps": first + second}, check=False)
    assert "both write" in report.error
    assert not delta.commits() or delta.read().to_pylist() == [{"id": 1}]


def test_a_field_that_changes_its_shape_leaves_no_stale_column(delta):
    def load(*values):
        records = ({"id": n} | ({} if a is ... else {"a": a}) for n, a in enumerate(values))
        delta.load(lines(*records), mode="upsert", keys=["id"])
        return [(row["a__b"], row.get("a")) for row in delta.read().sort_by("id").to_pylist()]

    load({"b": 1}, {"b": 2}, {"b": 3}, {"b": 4})
    assert load({"b": 5}, "x", {}, ...) == [(None, '{"b":5}'), (None, "x"), (3, "{}"), (4, None)]
    assert load({"b": 6}, ..., None) == [(6, None), (None, "x"), (None, None), (4, None)]
    assert load(7, ..., ..., [8]) == [(None, "7"), (None, "x"), (None, None), (None, "[8]")]


def test_each_field_keeps_a_column_of_its_own(delta):
    for records in nights("delta", 2):
        delta.load(lines(*records), mode="append")
    found = delta.read()
    assert_apart(found.column_names, [row.values() for row in found.to_pylist()])


def test_upserts_of_changing_shapes_follow_a_plain_model(delta):
    def load(records, _):
        delta.load(lines(*records), mode="upsert", keys=["id"])

    def read():
        found = delta.read()
        return found.column_names, [row.values() for row in found.to_pylist()]

    upsert_nights(load, read, 2, 4)


def test_another_tools_parts_are_known_by_evidence_or_by_the_option(delta):
    def load(*records, **options):
        delta.load(lines(*records), mode="upsert", keys=["id"], **options)

    columns = {"id": [1, 2], "a__b": ["part", None], "kind": ["k", None], "kind__c": ["own", None]}
    write_deltalake(delta.options["path"], pa.table(columns | {"pos__r": [3, None]}))
    load({"id": 1, "kind": None}, {"id": 2, "a": "no part in this row"})
    with pytest.raises(LevadaError, match=r"flattened: \{a: true}"):
        load({"id": 1, "a": "x"})
    with pytest.raises(LevadaError, match=r"flattened: \{pos: true}"):
        load({"id": 1, "pos": None})
    load({"id": 1, "a": "x", "kind": "l"}, flattened={"a": True})
    assert [*delta.read().sort_by("id").to_pylist()[0].values()] == [1, None, "l", "own", 3, "x"]


def test_keys_and_names_that_only_look_alike_or_unlike(delta):
    def load(**record):
        delta.load(lines(record) | {"types": {"k": "float"}}, mode="upsert", keys=["k"])

    load(k=0.0, kind="a", kind__c="own")
    load(k=-0.0, kind=None)
    assert delta.read().to_pylist() == [{"k": 0, "kind": None, "kind__c": "own"}]


def test_a_data_set_keeps_out_of_a_tables_folders(lake):
    lake.load(lines({"id": 1, "n": 2, "a": {"k": "x"}}), partition_by=["a.k"])
    (file,) = lake.data_files()
    inside = file.parent.parent if lake.format == "iceberg" else file.parent
    target = {"write": "parquet", "path": str(inside), "partition_by": ["id"], "mode": "replace"}
    report = levada_engine.run({"steps": [lines({"id": 1, "n": 3}), target]}, check=False)
    assert f"Use `write: {lake.format}`" in report.error
    assert file.parent.name == "a__k=x" and lake.data_files() == [file]
