import io
from decimal import Decimal
from unittest.mock import Mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from levada.errors import LevadaError
from levada_csv.reader import CsvReader
from levada_toolkit.files import text_window
from levada_toolkit.options import build
from tests.files.helper import failure, load, save, small_blocks

PEOPLE = [{"id": 1, "name": "Ana", "city": "Porto, PT"}, {"id": 2, "name": "Luís", "city": None}]
CLEAN = 'id,name,city\n1,Ana,"Porto, PT"\n2,Luís,\n'


def read(content, name="in.csv", **options):
    return load("csv", save(name, content), **options)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\r\r\n"),
        CLEAN.replace("\n", "\r\n", 1).rstrip(),
        *(f"\ufeff{CLEAN}".encode(f"utf-{n}") for n in ("8", "16-le", "16-be", "32-le", "32-be")),
        "'id','name','city'\n1,'Ana','Porto, PT'\n2,'Luís',\n",
        "id;name;city\n1;Ana;Porto, PT\n2;Luís;\n",
        "id\tname\tcity\n1\tAna\tPorto, PT\n2\tLuís\t\n",
        "id|name|city\n1|Ana|Porto, PT\n2|Luís|\n",
        'id, name, city\n1, Ana, "Porto, PT"\n2, Luís, \n',
        'id,  name,  city\n1,   Ana,   "Porto, PT"\n2,   Luís,\n',
        'id,name,city,\n1,Ana,"Porto, PT",\n2,Luís,,\n',
        'id,name,city,\n1,Ana,"Porto, PT"\n2,Luís,,\n',
        '"id","name","city"\n"1","Ana","Porto, PT"\n"2","Luís",\n',
        '"id", "name", "city", \n"1", "Ana", "Porto, PT", \n"2", "Luís", , \n, , , \n',
        '"id","name","city"\n"1","Ana","Porto, PT"\n,,\n"2","Luís",\n',
        'id ,name ,city \n1,Ana,"Porto, PT"\n2,Luís,\n',
    ],
)
def test_an_ordinary_file_gives_the_records_of_a_clean_one(content):
    loaded = read(content)
    assert (loaded.records, loaded.rejects) == (PEOPLE, [])


@pytest.mark.parametrize(
    ("above", "said"),
    [
        ("People\n", "line 1,"),
        ("People,,\n", "line 1,"),
        ("People report,,\n,,\n", "lines 1 to 2"),
        ("People, by city\n\n", "lines 1 to 2"),
        (",People,\n", "line 1,"),
        ("# Exported: 2026-01-01\n# Source: a, b; c\n", "lines 1 to 2"),
        ("People\nExported,2026-01-01\nBy,Ana\n\n", "lines 1 to 4"),
        ("\n\n", "lines 1 to 2"),
        ("sep=,\n", "line 1,"),
    ],
)
def test_lines_above_the_header_are_skipped_and_reported(above, said):
    loaded = read(above + CLEAN)
    assert loaded.records == PEOPLE
    assert f"skipped {said}" in loaded.remarks


@pytest.mark.parametrize(
    "content",
    [
        "Sales,Q1,\na,b,c\nx,y,z\n",
        "Holder,\nAna,Porto\nRui,Faro\n",
        "People, 2026\nid,name\n1,Ana\n",
        "Our guests\nname\nAna\nLuís\n",
        "Our guests\nEmail\na@x.pt\nb@x.pt\n",
        "Sales report\nqty\n1\n2\n",
        "Staff list,March\nFirst name,City\nAna,Faro\n",
        "Staff list,March\nname,age\nAna,31\n",
        "Our guests\nName\nAna\n",
        "Exported,2026-01-01\nsku,units\n1,2\n",
        "Report,Sales\nid,qty\n1,2\n",
        "Guests of 2026\nName\nAna\n",
        "Staff list,Made 2026-01-01\nName,City\nAna,Faro\n",
    ],
)
def test_a_doubtful_header_names_the_option(content):
    assert "`header_row: 1` or `header_row: 2`" in failure(read, content)


@pytest.mark.parametrize(
    ("content", "records"),
    [
        ("note\nred\nup;down\n", [{"note": "red"}, {"note": "up;down"}]),
        ("full name\nAna\nRui\nEva\n", [{"full name": n} for n in ("Ana", "Rui", "Eva")]),
        ("Sales 2026\n5\n6\n", [{"Sales 2026": 5}, {"Sales 2026": 6}]),
        ("Field name\nid\ncity\n", [{"Field name": "id"}, {"Field name": "city"}]),
        ("a,b,\nx,y,z\n", [{"a": "x", "b": "y", "column_3": "z"}]),
        ("a,,\n1,2,3\n", [{"a": 1, "column_2": 2, "column_3": 3}]),
        (",a\nx,1\ny,2\n", [{"column_1": "x", "a": 1}, {"column_1": "y", "a": 2}]),
        ("a,,a\nx,y,z\n", [{"a": "x", "column_2": "y", "a_2": "z"}]),
        ("a,b\nN/A,x\n1,y\n", [{"a": "N/A", "b": "x"}, {"a": "1", "b": "y"}]),
        ("a,b\n\nN/A,x\n1,y\n", [{"a": "N/A", "b": "x"}, {"a": "1", "b": "y"}]),
        ("id,tags\n1,a|b|c\n2,d|e|f\n", [{"id": 1, "tags": "a|b|c"}, {"id": 2, "tags": "d|e|f"}]),
        ('a,b\n" x ", y\n"",\n', [{"a": " x ", "b": " y"}, {"a": "", "b": None}]),
        ('"a","b"\n"",\n"x",""\n', [{"a": "", "b": None}, {"a": "x", "b": ""}]),
        ('"a","b"\n"","x"\n"",""\n', [{"a": "", "b": "x"}, {"a": "", "b": ""}]),
        ('"a","b"\n"",1\n', [{"a": "", "b": 1}]),
        ('a\nx\n\n""\n\n\n', [{"a": "x"}, {"a": None}, {"a": ""}]),
        ('"a\nb",c\n"x\r\ny",5" disk\n', [{"a\nb": "x\r\ny", "c": '5" disk'}]),
        ("a,b\n\ufeffx,NA\n", [{"a": "\ufeffx", "b": "NA"}]),
        ("a,b\n'90s,O'Neil\n", [{"a": "'90s", "b": "O'Neil"}]),
        ("n;p\nx;1.234,50\n", [{"n": "x", "p": Decimal("1234.50")}]),
    ],
)
def test_what_only_looks_odd_is_kept(content, records):
    assert read(content).records == records


def test_a_title_over_a_single_column_is_not_its_name():
    assert "`header_row: 3`" in failure(read, "Our guests\n\nname\nAna\n")


@settings(max_examples=300)
@given(st.text('ab1 ,,;\t"\n\n#', max_size=40))
def test_any_start_of_a_file_is_read_or_refused_with_its_name(content):
    reader, context = build(CsvReader, {"path": "in.csv"}), Mock()
    try:
        items = list(reader.decode(context, io.BytesIO(content.encode()), "in.csv"))
    except LevadaError as error:
        assert str(error).startswith("in.csv")
    else:
        assert items[-1].records.num_columns


def test_a_last_cell_of_spaces_is_a_null_once_trimmed():
    assert read('a\n5" x\n  \n', trim=True).records == [{"a": '5" x'}, {"a": None}]


@pytest.mark.parametrize("blank", ["", ","])
def test_details_as_wide_as_the_table_are_not_its_header(blank):
    content = f"Account,12345\nFrom,2026-01-01\n{blank}\nday,net\n2026-01-02,5\n"
    assert "`header_row: 1` or `header_row: 4`" in failure(read, content)


def test_ditto_marks_do_not_join_rows():
    content = 'a\tb\tc\nx\t"\t1\ny\t"\t2\n'
    assert "line 2: a lone quote" in failure(read, content)
    assert [record["b"] for record in read(content, quote="none").records] == ['"', '"']
    assert read(content, quote='"').records == [{"a": "x", "b": "\t1\ny\t", "c": 2}]


def test_blank_rows_are_counted():
    loaded = read("a,b\n1,2\n\n,\n   \n3,4\n,,,\n")
    assert loaded.records == [{"a": 1, "b": 2}, {"a": 3, "b": 4}]
    assert "skipped 4 blank rows" in loaded.remarks


def test_two_possible_separators_name_the_option():
    content = "Price, EUR;Weight, kg\n1,5;2,5\n"
    assert "`delimiter`" in failure(read, content)
    assert read(content, delimiter=";").records == [{"Price, EUR": 1.5, "Weight, kg": 2.5}]


@pytest.mark.parametrize(
    ("content", "options", "records"),
    [
        ('"open\n\na;b\n1;2\n', {"header_row": 3}, [{"a": 1, "b": 2}]),
        ("1,2\n", {"header": False}, [{"column_1": 1, "column_2": 2}]),
        (
            "x\n1, 2\n",
            {"header": False, "header_row": 2, "field_names": ["a", "b"]},
            [{"a": 1, "b": 2}],
        ),
        ("x,y\n1,2\n", {"field_names": ["a", "b"]}, [{"a": 1, "b": 2}]),
        ("a\tb\n1\t2\n", {"delimiter": "\\t"}, [{"a": 1, "b": 2}]),
        ("a b\n 2\n", {"delimiter": " "}, [{"a": None, "b": 2}]),
        ("a,b\n'x,''y',\"\n", {"quote": "'"}, [{"a": "x,'y", "b": '"'}]),
        ('a,b\n"x,y"\n', {"quote": "none"}, [{"a": '"x', "b": 'y"'}]),
        ('a,b\n"x\\"y",C:\\d\\,\\\\\n', {"escape": "\\"}, [{"a": 'x"y', "b": "C:\\d,\\"}]),
        ("a,b\n\\N,1\n", {"escape": "\\", "null_values": "\\N"}, [{"a": None, "b": 1}]),
        (
            'a,b\nNA,NA\n"NA",1\n',
            {"null_values": "NA"},
            [{"a": None, "b": None}, {"a": "NA", "b": 1}],
        ),
        ('"a","b"\n"NA","1"\n', {"null_values": "NA"}, [{"a": None, "b": 1}]),
        (
            '"a","b"\n"NA","1"\n',
            {"null_values": "NA", "quoted_nulls": False},
            [{"a": "NA", "b": 1}],
        ),
        ('"a","b"\n"","1"\n"",""\n', {"quoted_nulls": True}, [{"a": None, "b": 1}]),
        ('a,b,c\n x , "y," ,  \n', {"trim": True}, [{"a": "x", "b": "y,", "c": None}]),
        ('a,b\n  "y,",NA \n', {"trim": True, "null_values": "NA"}, [{"a": "y,", "b": None}]),
        ('a,b\n1,2\nTotal,"x\ny"\nEnd\n\n', {"skip_last_rows": 2}, [{"a": 1, "b": 2}]),
        ("a,b\n1,2\n", {"skip_last_rows": 5}, []),
        ("a,b\n1,2\n\nc;d;e\n3;4;5\n6;7;8\n", {"end_row": 2}, [{"a": 1, "b": 2}]),
        ("\ufeffa\né\n", {"encoding": "cp1252"}, [{"a": "é"}]),
        ("'id'\n'x'\n", {"quote": '"'}, [{"'id'": "'x'"}]),
        ("a,b\né,€\n".encode("cp1252"), {"encoding": "cp1252"}, [{"a": "é", "b": "€"}]),
        ("a\tb\r\né\t€\r\n".encode("utf-16"), {"encoding": "utf-16"}, [{"a": "é", "b": "€"}]),
    ],
)
def test_options(content, options, records):
    loaded = read(content, **options)
    assert (loaded.records, loaded.rejects) == (records, [])


@pytest.mark.parametrize(
    ("content", "line", "said", "good"),
    [
        ('a,b\n" x ",1\ny,2,3\n', 3, "expected 2 fields, found 3", 1),
        ('a,b\n"x\ny",1\n\nz\nw,2\n', 5, "found 1", 2),
        ('a,b\n1,"open\n2,x\n3,y\n', 2, "`quote: none`", 2),
        ('a,b\n1,"open\n2,"x"\n3,y\n', 2, "left open", 2),
        ('a,b\n1,x\n2,"open', 3, "left open", 1),
        ('a,b\n1,"say \\"hi\\""\n2,x\n', 2, "`escape: '\\'`", 1),
        ('a,b\n1,"big" one\n2,x\n', 2, "`quote: none`", 1),
        ("a,b\n1,'x,y'\n2,x\n", 2, '`quote: "\'"`', 1),
        ('a,b\n1, "x,y"\n2,x\n', 2, "`trim: true`", 1),
        ("amount\n7\n1,5\n", 3, "set a `delimiter`", 1),
        ("a,b\n1,2,\n3,4\n", 2, "found 3", 1),
    ],
)
def test_a_bad_row_is_a_reject_with_its_line(content, line, said, good):
    loaded = read(content)
    (reject,) = loaded.rejects
    assert reject["position"] == f"in.csv, line {line}"
    assert said in reject["reason"]
    assert reject["raw"] == content.splitlines()[line - 1]
    assert len(loaded.records) == good


def test_a_misfit_has_its_true_line_too():
    loaded = read('Title\n\na,b\n"x\ny",1\nz,two\n', types={"b": "integer"})
    assert [reject["position"] for reject in loaded.rejects] == ["in.csv, line 6"]


@pytest.mark.parametrize(
    ("content", "options", "said"),
    [
        ("a,b\n1,x\n2,é\n".encode("cp1252"), {}, "line 3: found bytes that are not utf-8"),
        (b"a\n" + b"x\n" * 500 + b"\x81\n", {"encoding": "cp1252"}, "line 502"),
        ("a,b\n".encode("utf-16") + b"\0\xd8a\0", {}, "the file's BOM says so"),
        ("a,b\n".encode("utf-16-le"), {}, "`encoding`"),
        ("a,b\n".encode("utf-16-le"), {"encoding": "utf-16"}, "`encoding` to utf-16-le"),
        (b"a\n\x81\n", {"encoding": "cp1252"}, "such as utf-8, cp1250,"),
        ("a,b\n1,'x'\n2,'y'\n", {}, "line 2: single quotes may enclose"),
        ("a,b\n1,x\n2,y\n3,'it''s'\n", {}, "line 4: single quotes may enclose"),
        ("", {}, "in.csv is empty"),
        ("a\n", {"header_row": 4}, "nothing on line 4"),
        ("a\n\nb\n", {"header_row": 2}, "line 2: expected the header"),
        ('a,"b\n1,2\n', {}, "line 1: a quoted cell"),
        ("a,b\n", {"field_names": ["x"]}, "`field_names` has 1"),
        ("<!DOCTYPE html>\n<html>", {}, "a web page"),
        (b"PK\x03\x04\x14\x00", {}, "a workbook"),
        ("a," * 20_000 + "\n", {}, "16,384 columns"),
        ("a\n", {"delimiter": "||"}, "one ASCII character"),
        ("a\n", {"encoding": "base64"}, "not a known encoding"),
        ("a\n", {"date_format": "DD/MM/YYYY"}, "%d/%m/%Y"),
    ],
    ids=range(19),
)
def test_failures_say_what_to_do(content, options, said):
    assert said in failure(read, content, **options)


def test_a_late_bare_null_does_not_leave_earlier_text_misread():
    content = '"a","b"\n"x","NA"\n' + '"x","y"\n' * 20_000 + '"x",\n'
    with small_blocks(100):
        assert "`quoted_nulls`" in failure(read, content, null_values="NA")


@pytest.mark.parametrize("options", [{}, {"types": {"n": "float", "d": "date"}}])
def test_where_all_is_quoted_an_empty_cell_is_null_among_typed_values_only(options):
    content = '"n","d","t","e"\n' + '"","","",""\n' * 30 + '"1","2026-03-01","x",""\n'
    with small_blocks(100):
        first, *_, last = read(content, **options).records
    assert first == {"n": None, "d": None, "t": "", "e": ""}
    assert last == {"n": 1, "d": "2026-03-01", "t": "x", "e": ""}


def test_a_row_past_the_limit_is_refused_and_an_open_quote_is_not(monkeypatch):
    monkeypatch.setattr(text_window, "MAX_RECORD_BYTES", 1 << 17)
    with small_blocks(1 << 16):
        assert "line 3: a record is longer" in failure(read, "a,b\n1,2\n" + "x" * 400_000)
        loaded = read('a,b\n1,"open\n' + f"2,{'x' * 97}\n" * 4000)
    assert (len(loaded.records), len(loaded.rejects)) == (4000, 1)


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("'a','b'\n1,2\n", "`quote`"),
        ('"a","b"\n"","x"\n', "`quoted_nulls: true`"),
    ],
)
def test_the_report_points_out_what_may_be_unwanted(content, said):
    assert said in read(content).remarks


def test_a_clean_file_gets_no_remarks():
    assert read(CLEAN).remarks == ""
