import io
import json
import tracemalloc
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from levada.contract import Batch
from levada_json.document import Columns, Document
from levada_json.lines import read_lines
from levada_json.scanner import Scanner
from levada_toolkit.files import text_window
from levada_toolkit.files.text_window import TextWindow
from tests.files.helper import failure, load, save, small_blocks

TWO = [{"id": 1, "tags": [{"k": "é"}]}, {"id": 2, "tags": None}]
LINES = "".join(json.dumps(record) + "\n" for record in TWO)


def read(content, name="in.json", **options):
    content = content if isinstance(content, str | bytes) else json.dumps(content)
    return load("json", save(name, content), **options)


@pytest.mark.parametrize("name", ["in.json", "in.jsonl"])
@pytest.mark.parametrize(
    "content",
    [
        json.dumps(TWO),
        "\ufeff" + json.dumps(TWO, indent=2).replace("\n", "\r\n"),
        "\n".join(json.dumps(record, indent=2) for record in TWO),
        LINES.rstrip(),
        "\ufeff" + LINES.replace("\n", "\r\n"),
        LINES.replace("\n", "\r"),
        "\n" + LINES.replace("\n", " \n  \n"),
    ],
    ids=range(7),
)
def test_the_content_tells_the_kind(content, name):
    loaded = read(content, name)
    assert (loaded.records, loaded.rejects) == (TWO, [])


@pytest.mark.parametrize(
    ("document", "path"),
    [
        ({"meta": {"data": [1]}, "data": TWO, "more": [{"x": 1}, {"x": 2}]}, "data"),
        ({"a": [0, {"b": TWO}]}, "a[1].b"),
        ({"a": [0, {"b": TWO}]}, "a[-1].b"),
        ({"@odata.value": TWO}, "@odata.value"),
        ({"data": TWO}, "$.data[*]"),
        ({"data": {"x": TWO[0], "y": TWO[1]}}, "$.data.*"),
        ({"pages": [{"items": TWO[:1]}, {"items": TWO[1:]}]}, "$.pages[*].items[*]"),
        ({"data": [*TWO, {"id": 3}]}, "$.data[?@.id < 3]"),
        ("".join(json.dumps({"data": [record]}) + "\n" for record in TWO), "data"),
    ],
)
def test_records_at_a_path(document, path):
    assert read(document, records=path).records == TWO


def test_a_single_object_is_one_record_and_the_report_offers_its_array():
    loaded = read({"data": TWO})
    assert loaded.records == [{"data": TWO}]
    assert "`records: data`" in loaded.remarks


def test_nested_fields():
    fields = ["id", {"name": "k", "path": "tags[0].k"}]
    assert read(TWO, fields=fields).records == [{"id": 1, "k": "é"}, {"id": 2, "k": None}]


def test_numbers_keep_their_digits_and_late_keys_are_kept():
    loaded = read('{"n":9007199254740993}\n{"n":0.1234567890123456789012,"y":"1"}\n', "in.jsonl")
    exact = Decimal("0.1234567890123456789012")
    assert loaded.records == [{"n": 9007199254740993, "y": None}, {"n": exact, "y": "1"}]


@pytest.mark.parametrize(
    "bad", ['{"n":', "[1]", "5", '{"n":1}{"n":2}', '{"n":nan}', '{"n":' + "[" * 5000], ids=range(6)
)
@pytest.mark.parametrize("line", [1, 2, 3])
def test_a_bad_line_is_a_reject_with_its_number(bad, line):
    lines = ['{"n":1}', '{"n":3}']
    lines.insert(line - 1, bad)
    loaded = read("\n".join(lines), "in.jsonl")
    assert loaded.records == [{"n": 1}, {"n": 3}]
    assert [reject["position"] for reject in loaded.rejects] == [f"in.jsonl, line {line}"]


def test_an_undecodable_line_is_a_reject_that_names_the_option():
    (reject,) = read('{"a":1}\n{"a":"é"}'.encode("cp1252")).rejects
    assert reject["position"] == "in.json, line 2"
    assert "`encoding`" in reject["reason"]


def test_counts_that_cancel_out_do_not_hide_bad_lines():
    loaded = read('{"n":0}\n{"n":1}{"n":2}\n{"n":\n{"n":3}}\n', "in.jsonl")
    assert (loaded.records, len(loaded.rejects)) == ([{"n": 0}], 3)


def test_an_element_that_is_no_object_is_a_reject():
    loaded = read([None, *TWO])
    assert loaded.records == TWO
    assert [reject["position"] for reject in loaded.rejects] == ["in.json, record 1"]


@pytest.mark.parametrize(
    ("content", "path", "said"),
    [
        ([1, 2], "", "starts with a number"),
        ([[1]], "", "starts with an array"),
        ('"text"', "", "the document is a string"),
        ({"data": None}, "data", '"data" is null'),
        ({"data": {"n": 5}}, "data.n", '"data.n" is a number'),
        ({"error": "quota"}, "data", "Its keys: error"),
        ({"items": []}, "item", 'Did you mean "items"'),
        (TWO, "data", "the document is an array"),
        ({"a": [1]}, "a[3]", "an array of 1"),
        ({"a": [1]}, "b[-1]", "is nothing"),
        ({"a": []}, "$.b.*", "matches nothing"),
        ('[{"a":1},\n{"a":2}', "", "may be incomplete"),
        ('{"data":[{"a":1}],\n"next":', "data", "may be incomplete"),
        ('[{"a":1},\n{"a":2},\n]', "", "line 3: not valid JSON"),
        ('[{"a":1}]\nthe end', "", "line 2: not valid JSON"),
        ('// note\n[{"a":1}]', "", "line 1: not valid JSON"),
        ('[{"a":1},\n{"a":"é"}]'.encode("cp1252"), "", "line 2: found bytes"),
        ('[{"a":1}]'.encode("utf-16-le"), "", "`encoding`"),
        ("[" * 5000 + "]" * 5000, "", "nested too deeply"),
        ('[{"a":NaNa}]', "", "not valid JSON"),
        ('[{"a":1,}]', "", "comma"),
        ("", "", "is empty"),
        ("[]", "a..b", "not a path"),
    ],
    ids=range(23),
)
def test_failures_say_what_was_found(content, path, said):
    assert said in failure(read, content, records=path)


@pytest.mark.parametrize(("content", "name"), [("[]", "in.json"), ("", "in.jsonl")])
def test_no_records_is_a_success(content, name):
    assert read(content, name).records == []


def test_another_encoding():
    assert read(json.dumps(TWO).encode("utf-16"), encoding="utf-16").records == TWO


def test_a_document_past_the_record_limit_needs_a_path(monkeypatch):
    monkeypatch.setattr(text_window, "MAX_RECORD_BYTES", 4000)
    document = {"before": [TWO] * 200, "data": TWO * 200}
    with small_blocks(1000):
        assert "`records`" in failure(read, document)
        assert read(document, records="data").records == TWO * 200


def decoded(items):
    records = []
    for item in items:
        assert isinstance(item, Batch)
        for row in item.records.to_pylist():
            records.append({key: json.loads(raw) for key, raw in row.items() if raw is not None})
    return records


def document_of(window, path):
    return Document(Scanner(window, print), path, Columns())


SCALARS = (
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False)
)
VALUES = st.recursive(
    SCALARS | st.sampled_from(["},{", '"}, {"a', "]", "é\\", "😀", "\n"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("ab"), inner),
    max_leaves=6,
)
RECORDS = st.lists(st.dictionaries(st.sampled_from("abc"), VALUES), max_size=12)


@settings(max_examples=120)
@given(RECORDS, RECORDS, st.sampled_from([None, 1]), st.booleans(), st.integers(4, 200))
def test_any_block_size_gives_the_same_records(records, beside, indent, ascii, size):
    document = {"before": beside, "n": 123456.5e10, "data": records, "after": beside}
    texts = (
        json.dumps(document, indent=indent, ensure_ascii=ascii),
        "\r\n".join(json.dumps(record, ensure_ascii=ascii) for record in records),
    )
    with small_blocks(size):
        whole, lines = (TextWindow(io.BytesIO(text.encode()), "in", "utf-8") for text in texts)
    assert decoded(document_of(whole, "data").read()) == records
    assert decoded(read_lines(lines, print)) == records


def test_memory_does_not_grow_with_the_array():
    record = json.dumps({"id": 1, "items": [{"id": 2}, {"id": 3}], "text": "x" * 200}).encode()
    array = b"[" + b",".join([record] * 30_000) + b"]"
    file = io.BytesIO(b'{"other":%b,"data":%b}' % (array, array))
    tracemalloc.start()
    with small_blocks(1 << 17):
        items = document_of(TextWindow(file, "in", "utf-8"), "data").read()
        count = sum(len(item.records) for item in items)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 30_000
    assert peak < len(array) / 4


@pytest.mark.parametrize("layout", [(None, ","), (None, ",\n"), (None, "\n,"), (2, ",\n")])
def test_an_array_is_not_stepped_through_record_by_record(layout, monkeypatch):
    indent, between = layout
    data = f"[{between.join([json.dumps(TWO[0], indent=indent)] * 5000)}]".encode()
    steps, value = [], Scanner.value
    monkeypatch.setattr(Scanner, "value", lambda self: steps.append(1) or value(self))
    with small_blocks(4000):
        items = document_of(TextWindow(io.BytesIO(data), "in.json", "utf-8"), "").read()
        assert sum(len(item.records) for item in items) == 5000
    assert len(steps) < 500
