import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import levada_engine
from tests.files.helper import failure, load, move, save

RECORDS = [{"n": -1, "t": 'a,"b"', "e": ""}, {"n": None, "t": "é\\", "e": "NA"}]


def write(records, path="out.csv", job=None, **options):
    source = save("in.jsonl", "".join(json.dumps(record) + "\n" for record in records))
    report = move(
        {"read": "json", "path": source}, {"write": "csv", "path": path, **options}, **job or {}
    )
    return Path(path).read_bytes(), report


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, 'n,t,e\n-1,"a,""b""",""\n,é\\,NA\n'),
        ({"path": "out.tsv", "header": False}, '-1\t"a,""b"""\t""\n\té\\\tNA\n'),
        ({"delimiter": ";", "quote": "'"}, "n;t;e\n-1;a,\"b\";''\n;é\\;NA\n"),
        ({"quoting": "all"}, '"n","t","e"\n"-1","a,""b""",""\n,"é\\","NA"\n'),
        ({"quoting": "non_numeric"}, '"n","t","e"\n-1,"a,""b""",""\n,"é\\","NA"\n'),
        ({"escape": "\\"}, 'n,t,e\n-1,"a,\\"b\\"",""\n,é\\\\,NA\n'),
        ({"null_value": "NA"}, 'n,t,e\n-1,"a,""b""",\nNA,é\\,"NA"\n'),
        ({"line_ending": "crlf"}, 'n,t,e\r\n-1,"a,""b""",""\r\n,é\\,NA\r\n'),
        (
            {"quoting": "none", "escape": "\\", "null_value": "\\N"},
            'n,t,e\n-1,a\\,\\"b\\",\n\\N,é\\\\,NA\n',
        ),
    ],
)
def test_options_byte_for_byte(options, expected):
    assert write(RECORDS, **options)[0] == expected.encode()


@pytest.mark.parametrize("delimiter", [",", "\t", "^"])
def test_cells_that_need_no_quotes_are_written_as_they_are(delimiter):
    cells = ["é\\", None, " a ", "\0", "it's", "\x1f", "#", "日本"]
    records = [{"n": n, "a": cell, "b": cells[n - 1]} for n, cell in enumerate(cells)]
    rows = [records[0], *(record.values() for record in records)]
    lines = (delimiter.join("" if cell is None else str(cell) for cell in row) for row in rows)
    assert write(records, delimiter=delimiter)[0].decode() == "".join(f"{each}\n" for each in lines)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_encodings(encoding):
    assert write([{"é": "€"}], encoding=encoding)[0] == "é\n€\n".encode(encoding)


def test_for_excel_guards_text_and_names_but_not_numbers():
    records = [{"=n": -5, "t": text} for text in ("=1+1", "+1", "-x", "@a,b", "\tx", "a=b")]
    lines = ["\ufeff'=n,t", "-5,'=1+1", "-5,'+1", "-5,'-x", '-5,"\'@a,b"', "-5,'\tx", "-5,a=b", ""]
    assert write(records, for_excel=True)[0] == "\r\n".join(lines).encode()


@pytest.mark.parametrize(
    ("text", "options", "said"),
    [
        ("a,b", {"quoting": "none"}, "`escape`"),
        ("", {"quoting": "none"}, "`null_value`"),
        ("ł", {"encoding": "cp1252"}, "`encoding: utf-8`"),
    ],
)
def test_what_the_options_cannot_spell_is_a_reject(text, options, said):
    records = [{"t": "x"}, {"t": text}, {"t": "y"}]
    data, report = write(records, job={"errors": {"max_rejects": 1}}, **options)
    (reject,) = levada_engine.rejects(report.run)
    assert (data, report.written, reject["position"]) == (b"t\nx\ny\n", 2, "in.jsonl, line 2")
    assert said in reject["reason"]


def test_a_null_value_that_breaks_the_row_is_refused():
    assert "null_value" in failure(write, RECORDS, null_value="a,b")


@pytest.mark.parametrize("content", ["id,name\n", 'a,b,c\n007, 1.50,""\n1E5,2,\n', "a\n1\n\n2\n"])
def test_csv_to_csv_keeps_each_cell(content):
    move({"read": "csv", "path": save("in.csv", content)}, {"write": "csv", "path": "out.csv"})
    assert Path("out.csv").read_text() == content


@settings(max_examples=25)
@given(
    st.lists(st.none() | st.text('x é,;"\n\r\\', max_size=4), min_size=1, max_size=8),
    st.sampled_from([{}, {"escape": "\\"}, {"delimiter": ";"}, {"encoding": "utf-16"}]),
)
def test_records_survive_a_round_trip(texts, options):
    records = [{"id": number, "text": text} for number, text in enumerate(texts)]
    write(records, **options)
    assert load("csv", "out.csv", **options).records == records


def test_empty_text_reads_back_from_a_file_that_quotes_everything():
    records = [{"n": 1, "t": ""}, {"n": 2, "t": "x"}]
    write(records, quoting="all")
    assert load("csv", "out.csv").records == records


@pytest.mark.parametrize(
    ("record", "header"), [({"a": 1, "b": "x"}, b'a,"b"\n'), ({"a": 1}, b'"a"\n')]
)
def test_a_record_of_nulls_returns_and_is_pointed_out_where_it_would_not(record, header):
    records = [record, dict.fromkeys(record)]
    data, report = write(records)
    assert data.startswith(header) and not report.warnings
    assert load("csv", "out.csv").records == records
    assert "`null_value`" in write(records, quoting="all")[1].warnings[0]
    assert not write(records, null_value="NA")[1].warnings
    assert load("csv", "out.csv", null_values="NA").records == records
