from pathlib import Path

import pytest

from tests.files.helper import failure, move, save

SOURCE = '{"n": 1.10, "o": {"k": [1e400, null]}}\n{"n": null}\n'
FIRST = '{"n":1.10,"o":{"k":[1e400,null]}}'


def write(path, source=SOURCE, **options):
    reader = {"read": "json", "path": save("in.jsonl", source)}
    move(reader, {"write": "json", "path": path, **options})
    return Path(path).read_text()


@pytest.mark.parametrize(
    ("path", "options", "expected"),
    [
        ("out.json", {}, f'[\n{FIRST},\n{{"n":null,"o":null}}\n]\n'),
        ("out.NDJSON", {}, f'{FIRST}\n{{"n":null,"o":null}}\n'),
        ("out.json", {"lines": True, "keep_nulls": False}, f"{FIRST}\n{{}}\n"),
        ("out.jsonl", {"lines": False, "keep_nulls": False}, f"[\n{FIRST},\n{{}}\n]\n"),
    ],
)
def test_layouts(path, options, expected):
    assert write(path, **options) == expected


def test_pretty_keeps_digits():
    expected = '[\n  {\n    "n": 1.10\n  },\n  {\n    "n": 2\n  }\n]\n'
    assert write("out.json", '{"n":1.10}\n{"n":2}', pretty=True) == expected


def test_pretty_lines_are_refused():
    assert "`lines: false`" in failure(write, "out.jsonl", pretty=True)


@pytest.mark.parametrize(("path", "expected"), [("out.json", "[]\n"), ("out.jsonl", "")])
def test_no_records(path, expected):
    assert write(path, "") == expected
