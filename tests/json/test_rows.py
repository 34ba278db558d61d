"""Rows that are arrays."""

from pathlib import Path

import pytest

import levada_engine
from levada.errors import LevadaError

NAMES = {"field_names": ["id", "a"]}


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ('[[1, "x"], [2, null]]', NAMES),
        ('[1, "x"]\n[2, null]\n', NAMES),
        ('[["id", "a"], [1, "x"], [2, null]]', {"header": True}),
        ('[["id", "a"], [1, "x"], [2, null]]', {}),
        ('["id", "a"]\n[1, "x"]\n[2, null]\n', {}),
        (
            '{"rows": [[1, "x"], [2, null]], "columns": [{"name": "id"}, {"name": "a"}]}',
            {"records": "rows", "columns_path": "columns"},
        ),
    ],
)
def test_rows_get_their_names(text, options):
    Path("a.json").write_text(text)
    found = levada_engine.read("a.json", **options).read_all().to_pylist()
    assert found == [{"id": 1, "a": "x"}, {"id": 2, "a": None}]


def test_a_row_of_another_length_is_a_reject_and_nameless_rows_are_refused():
    Path("a.json").write_text('[[1, "x"], [2]]')
    steps = [{"read": "json", "path": "a.json"} | NAMES, {"write": "csv", "path": "a.csv"}]
    report = levada_engine.run({"steps": steps, "errors": {"max_rejects": 1}})
    assert (report.written, report.rejected) == (1, 1)
    for text in (
        '[[1, "x"], [2]]',
        '[["Bo", "n/a"], ["Al", 3]]',
        '[["Bo", "Rome"], ["Al", "Oslo"]]',
    ):
        Path("a.json").write_text(text)
        with pytest.raises(LevadaError, match="field_names"):
            levada_engine.read("a.json").read_all()
