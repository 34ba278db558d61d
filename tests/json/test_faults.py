"""Valid by JSON's grammar, yet more than a record can hold."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from levada_toolkit.json.shredding import RepeatedKeys, Shredder
from tests.files.helper import failure, load, move, save, small_blocks

GOOD = r'{"a":"\ud83d\ude00 \\ud83d"}'
FAULTS = {
    '{"a":1,"b":2,"a":3}': 'the key "a" twice',
    r'{"a": 1, "\u0061": true}': 'the key "a" twice',
    r'{"a":"\ud83d"}': r"\ud83d, a lone surrogate",
    r'{"a":[{"\uDE00 key":1}]}': r"\uDE00, a lone surrogate",
}


@pytest.mark.parametrize("bad", FAULTS)
@pytest.mark.parametrize(
    ("name", "form", "options"),
    [
        ("in.jsonl", "{0}\n{1}\n{0}\n{1}", {}),
        ("in.json", '{{"\\ud800":"\\ud800","data":[{0},{1},{0},{1}]}}', {"records": "data"}),
    ],
)
@pytest.mark.parametrize("size", [24, 1000])
def test_only_its_record_is_rejected(bad, name, form, options, size):
    with small_blocks(size):
        loaded = load("json", save(name, form.format(GOOD, bad)), **options)
    assert loaded.records == [json.loads(GOOD)] * 2
    assert [(r["position"][-1], r["raw"]) for r in loaded.rejects] == [("2", bad), ("4", bad)]
    assert FAULTS[bad] in loaded.rejects[0]["reason"]


@pytest.mark.parametrize("bad", FAULTS)
def test_a_path_that_decodes_the_document_names_the_fault(bad):
    path = save("in.json", f'{{"data":[{GOOD},{bad}]}}')
    assert FAULTS[bad] in failure(load, "json", path, records="$..data")


def test_an_inner_object_with_a_repeated_key_stays_json():
    source = {"read": "json", "path": save("in.jsonl", '{"o":{"a":1,"a":2}}\n')}
    move(source, {"write": "csv", "path": "out.csv"})
    assert Path("out.csv").read_text() == 'o\n"{""a"":1,""a"":2}"\n'


def test_a_bad_line_gets_the_advice_that_a_document_would():
    loaded = load("json", save("in.jsonl", '{"a":1}\n{"a":[1,]}\n'))
    assert "comma" in loaded.rejects[0]["reason"]


VALUES = st.sampled_from(["0", "1", "1.0", '"x"', r'"\":"', '{"a": 0}', "null"])
RECORDS = st.lists(st.tuples(st.sampled_from(["", "a", "é", '"']), VALUES), max_size=4)


@given(st.lists(RECORDS, min_size=1, max_size=4), st.sampled_from(["", " "]), st.booleans())
def test_a_key_is_refused_just_when_a_value_would_be_lost(records, space, lines):
    members = ([f"{json.dumps(k, ensure_ascii=False)}:{space}{v}" for k, v in r] for r in records)
    texts = ["{" + ",".join(each) + "}" for each in members]
    data = ("\n".join(texts) if lines else f"[{','.join(texts)}]").encode()
    shredder = Shredder()
    for _ in ("learning the keys", "knowing them"):
        if any(len(set(record)) > len(dict(record)) for record in records):
            with pytest.raises(RepeatedKeys):
                shredder.batch(data, lines)
        else:
            assert shredder.batch(data, lines).num_rows == len(records)
