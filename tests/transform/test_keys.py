"""The transforms that compare records: lookup, dedupe and validate."""

import random
from itertools import product
from pathlib import Path
from types import SimpleNamespace

import pyarrow as pa
import pytest

from levada.errors import LevadaError
from levada_engine import RunFailed
from levada_toolkit.columns import Column, batch_of, data_columns, text_field
from levada_toolkit.settle import Settler
from levada_transform import lookup, strays
from levada_transform.keys import with_nulls
from tests.transform.jobs import NESTED, SPELLINGS, Run, source, step


@pytest.fixture(params=["in memory", "on disk"])
def looked_up(request, monkeypatch):
    if request.param != "in memory":
        monkeypatch.setattr(lookup, "MEMORY_ROWS", -1)
    if request.param == "wide":
        monkeypatch.setattr(lookup, "WIDE_BYTES", -1)

    def run(records, table, to="csv", **options):
        transform = step("lookup", with_="b", **{"keys": ["id"], **options})
        return Run(source("b", table), source("a", records), transform, to=to)

    return run


def test_lookup_keeps_order_and_source_form(looked_up):
    header, *rows = SPELLINGS.splitlines()
    run = looked_up("id\n2\n9\n1\n2\n", SPELLINGS)
    assert run.lines == [header, rows[1], "9,,,,,,", rows[0], rows[1]]
    assert looked_up("id\n1\n2\n3\n", NESTED, to="jsonl").text == NESTED


def test_lookup_rejects_missing_and_null_keys(looked_up):
    run = looked_up("id,n\n1,a\n9,b\n,c\n", "id,x\n1,y\n,z\n,z\n", missing="reject")
    assert run.text == "id,n,x\n1,a,y\n"
    assert run.reasons == {
        3: 'no record of "b" has this key: id = "9"',
        4: 'no record of "b" has this key: id = null',
    }


@pytest.mark.parametrize(
    ("records", "table", "expected"),
    [
        ("id\n7\n", '{"id":7.0,"x":"y"}\n', ["y"]),
        ("id\n7\n", '{"id":"7","x":"y"}\n', ["y"]),
        ("id\n007\n7\n", '{"id":7,"x":"y"}\n', [None, "y"]),
        ("id\n100\n1.50\n", pa.table({"id": [1.5, 1.0, 100.0], "x": list("yzw")}), ["w", "y"]),
        ("id\n9007199254740993\n", "id,x\n9007199254740992,y\n0.5,z\n", [None]),
        ("id\n31/12/2026\n", '{"id":"2026-12-31","x":"y"}\n', ["y"]),
        ("id\n2026-01-01T10:00:00.50+02:00\n", "id,x\n2026-01-01 08:00:00.5Z,y\n", ["y"]),
        ("id\n2026-01-10\n", "id,x\n2026-01-10 00:00,y\n2026-01-10 00:00:00.1,z\n", ["y"]),
        ("id\n2026-01-01 08:00\n", "id,x\n2026-01-01T10:00:00+02:00,y\n", ["y"]),
        ("id\n1/31/2026 8:10\n", pa.table({"id": ["2026-01-31 10:10+02"], "x": ["y"]}), ["y"]),
        ("id\n31/01/2026\n", '{"id":"31/01/2026","x":"y"}\n', ["y"]),
        ("id\n1\n", "id,x\n", [None]),
    ],
)
def test_lookup_keys_of_different_types(looked_up, records, table, expected):
    assert [record["x"] for record in looked_up(records, table, to="jsonl").records] == expected


def test_lookup_with_several_keys_under_other_names(looked_up):
    options = {"keys": {"p": "k", "q": "l"}, "fields": [{"name": "found", "path": "p"}]}
    run = looked_up('p,q\n"a,b",c\na,"b,c"\n', 'k,l,p\na,"b,c",1\n', **options)
    assert run.text == 'p,q,found\n"a,b",c,\na,"b,c",1\n'


def test_lookup_never_multiplies_or_overwrites(looked_up, tmp_path):
    with pytest.raises(RunFailed, match="more than one record with the key id = 2"):
        looked_up("id\n1\n", "id,x\n1,a\n2,b\n2.0,b\n")
    with pytest.raises(LevadaError, match='two fields would be named "x"'):
        looked_up("id,x\n1,a\n", "id,x\n1,b\n")
    assert not (tmp_path / "out.csv").exists()


def test_dedupe_keeps_the_first_by_order_in_input_order():
    content = "id,v,note\n2,9,a\n1,1,b\n2,10,c\n1,1,d\n3,,e\n3,0,f\n"
    assert Run(content, step("dedupe", keys=["id"])).lines[1:] == ["2,9,a", "1,1,b", "3,,e"]
    run = Run(content, step("dedupe", keys=["id"], order_by="v desc"))
    assert (run.lines[1:], run.report.filtered) == (["1,1,b", "2,10,c", "3,0,f"], 3)
    run = Run(content, step("dedupe", keys=["id"], order_by=["v desc", "note desc"]))
    assert run.lines[1:] == ["2,10,c", "1,1,d", "3,0,f"]


def test_dedupe_of_whole_records_tells_values_apart():
    content = 'a,b\n007,\n7,\n7,""\n,7\n7,\n'
    assert Run(content, step("dedupe")).text == content.removesuffix("7,\n")
    assert Run(NESTED, step("dedupe", keys=["mixed"]), to="jsonl").text == NESTED


def test_validate_names_every_broken_rule():
    run = Run(
        "id,qty,mail\n1,5,a\n2,0,\n3,,b\n1,7,c\n2,1,d\n5,1,d\n",
        step("validate", rules=["qty > 0"], required=["mail"], unique=["id", "mail"]),
    )
    assert run.lines[1:] == ["1,5,a", "3,,b", "2,1,d"]
    assert run.reasons == {
        3: 'the required field "mail" has no value; breaks the rule qty > 0',
        5: 'breaks the rule unique: an earlier record has id = "1"',
        7: 'breaks the rule unique: an earlier record has mail = "d"',
    }


def test_validate_a_key_of_several_fields_and_json_null():
    run = Run("a,b\n1,1\n1,2\n1,1\n1,\n1,\n", step("validate", unique=[["a", "b"]]))
    assert list(run.reasons) == [4]
    assert list(Run(NESTED, step("validate", required=["address"])).reasons) == [3]


@pytest.mark.parametrize("looked_up", ["in memory", "on disk", "wide"], indirect=True)
def test_keys_hold_across_batches(looked_up):
    keys = random.Random(1).choices(range(100_000), k=150_000)
    records = pa.table({"id": keys, "row": range(len(keys))})
    last = sorted({key: row for row, key in enumerate(keys)}.values())
    run = Run(records, step("dedupe", keys=["id"], order_by="row desc"), to="parquet")
    assert run.table["row"].to_pylist() == last
    table = pa.table({"id": range(0, 100_000, 2), "half": range(50_000)})
    halves = looked_up(records, table, to="parquet").table["half"].to_pylist()
    assert halves == [None if key % 2 else key // 2 for key in keys]


def test_a_step_is_looked_up_in_itself():
    fields = [{"name": "boss_name", "path": "name"}]
    run = Run(
        "id,name,boss\n1,x,2\n2,y,\n", step("lookup", with_="a", keys={"boss": "id"}, fields=fields)
    )
    assert run.lines[1:] == ["1,x,2,y", "2,y,,"]


def test_the_order_of_an_object_s_keys_makes_no_difference():
    lines = ['{"a":{"x":1,"y":2}}', '{"a":{}}', '{"a":null}', '{"a":{"x":"1","y":2}}']
    content = "\n".join([*lines, '{"a":{"y":2,"x":1}}'])
    assert Run(content, step("dedupe"), to="jsonl").lines == lines


def test_dedupe_goes_by_the_values_within_arrays_and_mixed_json():
    kept = ['"é"', "1", '[{"a":1,"b":"/"}]', "[10,2]", '[{"a":0,"a":1,"b":"/"}]']
    again = [r'"\u00e9"', r'[{"b":"\/","a":1.0}]', "[1e1,2.00]"]
    content = "".join(f'{{"k":{value}}}\n' for value in kept + again)
    assert Run(content, step("dedupe"), to="jsonl").lines == content.splitlines()[: len(kept)]


def test_dedupe_refuses_a_column_s_number_as_its_order():
    with pytest.raises(LevadaError, match="expected fields or expressions"):
        Run("k,t\n1,a\n", step("dedupe", keys=["k"], order_by="2 desc"))


def test_keys_of_several_fields_are_equal_only_if_each_field_is():
    cells = [None, "", ",", "n", "e", "\x01", "\x01,", "\x01n", "\x01e", ",\x01"]
    rows = list(product(cells, repeat=3))

    def keys(some):
        parts = [pa.array(part, pa.string()) for part in zip(*some, strict=True)]
        return with_nulls(parts, len(some)).to_pylist()

    assert len(set(keys(rows)) - {None}) == len(rows)
    assert [keys([row])[0] for row in rows[::7]] == keys(rows)[::7]


@pytest.mark.parametrize("seed", range(3))
def test_a_glance_at_the_shapes_misses_no_column_with_figures(seed, monkeypatch):
    def mixtures():
        found, again = strays.surveyed(SimpleNamespace(folder=Path), batches, data_columns)
        assert [batch for batch in again if len(batch)] == batches
        return {name: each._replace(spellings=None) for name, each in found.items()}

    def cells(number):
        pool = random.Random(seed * 100 + number).sample(words, 2) * 4
        return pa.array(draw.choices([*pool, figures[number % len(figures)]], k=5), pa.string())

    words = ["N/A", "open", "A-17", "", None, "0000-00-00", "a@b.c"]
    figures = ["12", " 1.50", "$3", "2026-03-01", "3 May 2026", "\N{MINUS SIGN}4", "x"]
    draw, settler = random.Random(seed), Settler()
    columns = ([Column(text_field(f"c{n}"), cells(n)) for n in range(21)] for _ in range(3))
    added = [settler.add(batch_of(each, 5)) for each in columns]
    settler.settle(list)
    batches = list(map(settler.conform, added))
    quick = mixtures()
    monkeypatch.setattr(strays._Survey, "glance", lambda own, _: setattr(own, "has_figures", True))
    assert quick and quick == mixtures()


def test_dedupe_compares_the_arrays_of_records_that_agree_in_the_rest():
    rows = [(1, '"a":1,"b":2'), (2, '"a":1,"b":2'), (1, '"a":3'), (1, '"b":2.0,"a":1')]
    lines = [f'{{"id":{id},"items":[{{{item}}}]}}' for id, item in rows]
    assert Run("\n".join(lines), step("dedupe"), to="jsonl").lines == lines[:3]
    assert Run("\n".join(lines[:2]), step("dedupe"), to="jsonl").lines == lines[:2]
