import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import levada_engine


def read(text, **options):
    Path("in.csv").write_bytes(text.encode())
    source = {"read": "csv", "path": "in.csv", "header": False, "delimiter": ",", **options}
    source["types"] = dict.fromkeys(options.get("field_names", ()), "text")
    steps = [source, {"write": "json", "path": "out.jsonl"}]
    report = levada_engine.run({"steps": steps, "errors": {"max_rejects": None}})
    lines = Path("out.jsonl").read_text().splitlines()
    return [list(json.loads(line).values()) for line in lines], report.rejected


@pytest.mark.parametrize("first", ["a", "a,b", "a,b,c", "a,b,c,d,e"])
def test_a_ragged_row_needs_only_the_named_cells(first):
    rows, rejected = read(
        f'{first}\nx,y\nshort\n"p,q",r,s,t\n', field_names=["a", "b"], ragged=True
    )
    assert rows == [["a", "b"]] * (first != "a") + [["x", "y"], ["p,q", "r"]]
    assert rejected == 1 + (first == "a")


CELL = st.tuples(st.text(" ", max_size=2), st.text("ab ,", max_size=4), st.booleans())


@given(st.lists(st.tuples(CELL, CELL), min_size=1, max_size=4))
def test_trimming_leaves_what_is_inside_quotes(rows):
    def raw_cells(pad, text, quoted):
        return f'{pad}"{text}"{pad}' if quoted or "," in text else pad + text + pad

    def meant(_, text, quoted):
        return text if quoted or "," in text else text.strip() or None

    text = "".join(",".join(raw_cells(*cell) for cell in row) + "\n" for row in rows)
    options = {"trim_unquoted": True, "keep_null_rows": True, "quoted_nulls": False}
    expected = [[meant(*cell) for cell in row] for row in rows]
    assert read(text, field_names=["a", "b"], **options) == (expected, 0)


def test_bare_separators_can_be_records_while_empty_lines_are_not():
    assert read(",\n\na,b\n,\n", keep_null_rows=True)[0] == [[None, None], ["a", "b"], [None, None]]
    assert read("a\n\nb\n", keep_null_rows=True)[0] == [["a"], ["b"]]


def test_trimming_does_not_turn_a_backslash_into_an_escape():
    Path("in.csv").write_text("a,b\nC:\\ ,1\n")
    found = levada_engine.read("in.csv", escape="\\", trim_unquoted=True).read_all()
    assert found.to_pylist() == [{"a": "C:\\", "b": 1}]
