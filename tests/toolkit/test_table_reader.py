"""Rows that are no records are left out and said, or the run stops; in CSV and Excel alike."""

import csv

import pytest

from tests.excel.helper import book
from tests.files.helper import failure, load, save, small_blocks

HEAD = ["shop", "day", "net"]
BODY = [["Faro", "2026-01-31", 12.5], ["Beja", "2026-02-14", 7.25], ["Braga", "2026-03-20", 41]]
NUMBERED = [["id", "name", "qty"], [1, "x", 5], [2, "y", 6]]
WORDS = [["from", "to"], ["red", "oak"], ["blue", "elm"]]


@pytest.fixture(params=["csv", "excel"])
def read(request):
    def read(rows, **options):
        if request.param == "excel":
            return load("excel", book(rows), **options)
        width = max(map(len, rows))
        with open("in.csv", "w", newline="") as file:
            csv.writer(file).writerows(row + [None] * (width - len(row)) for row in rows)
        return load("csv", "in.csv", **options)

    return read


def firsts(loaded):
    assert not loaded.report.rejected
    return [next(iter(record.values())) for record in loaded.records]


@pytest.mark.parametrize(
    ("rows", "said"),
    [
        ([HEAD, [None, None, "%"], *BODY], "2: the units"),
        ([HEAD, ["unit", "yyyy-mm-dd", "(€)"], *BODY], "2: the units"),
        ([HEAD, *BODY, ["Total", None, 60.75]], "5: totals"),
        ([HEAD, *BODY, [None, None, 60.75]], "5: totals"),
        ([HEAD, *BODY, [None, "Summe:", 99]], "5: totals"),
        ([HEAD, *BODY, ["Total", None, 60.75], [], ["Source: our own survey"]], "(5, 7): totals"),
        ([HEAD, BODY[0], HEAD, BODY[1], HEAD, BODY[2]], "(3, 5): the header again"),
        ([["Sales"], HEAD, BODY[0], [], ["Sales"], HEAD, *BODY[1:]], "5: the title again"),
    ],
)
def test_what_is_no_record_is_left_out_and_named(read, rows, said):
    loaded = read(rows)
    assert firsts(loaded) == ["Faro", "Beja", "Braga"]
    assert [record["net"] for record in loaded.records] == [12.5, 7.25, 41]
    assert said in loaded.remarks


@pytest.mark.parametrize(
    "rows",
    [
        [["name", "n"], ["a", 1], ["b", 2], ["c", 3]],
        [["id", "name"], [1, "a"], [2, "b"], [3, None]],
        [["name", "n"], ["a", 100], ["b", 200], [None, 300]],
        [["firm", "n"], ["Shell", 50], ["BP", 70], ["Total", 30]],
        [["firm", "land", "n"], ["Shell", "NL", 5], ["BP", "UK", 7], ["Total", "FR", 30]],
        [["firm", "n"], ["Shell", 5], ["Total Energies", 9]],
        [["id", "n"], [1, 5], [2, 6], ["A3", 7]],
        [*NUMBERED, [3, "z", "N/A"]],
        [["name", "n"], ["Ana", 5], ["Rui da Costa", None]],
        [["name", "a", "b"], ["Ana", "open", "open"], ["Rui", 1, 2], ["Eva", 3, 4]],
        [["word"], ["sum"], ["word"], ["total"]],
        [["name", "email", "phone"], ["Ana", None, None], ["Rui", "r@x.pt", 1], ["Eva", None, 2]],
        [["test", "result"], ["Total protein", 7.1], ["Albumin", 4.2], ["Total bilirubin", 0.8]],
        [["Wine", "Grape"], ["Chablis", "Chardonnay"], ["Barolo", "Nebbiolo"]],
        [["year", "id"], [1871, None], [1871, None], [1871, None], [1871, None]],
        [["group", "25%", "50%"], ["x", 3, 4]],
        [["shop", 2025, 2026], ["Faro", 1500, 2000]],
    ],
)
def test_a_record_that_only_looks_odd_is_kept(read, rows):
    assert len(firsts(read(rows))) == len(rows) - 1


@pytest.mark.parametrize(
    ("rows", "leave", "keep"),
    [
        ([HEAD, *BODY, ["Total", None, 99]], {"totals_row": "skip"}, {"totals_row": "keep"}),
        ([HEAD, *BODY, ["South", None, 60.75]], {"totals_row": "skip"}, {"totals_row": "keep"}),
        ([HEAD, ["Loja", "Dia", "Valor"], *BODY], {"data_row": 3}, {"data_row": 2}),
        ([*WORDS, WORDS[0]], {"repeated_headers": "skip"}, {"repeated_headers": "keep"}),
        ([HEAD, BODY[0], ["# checked"], *BODY[1:]], {"comment": "#"}, {"comment": "none"}),
        ([HEAD, BODY[0], ["Inland:"], *BODY[1:]], {"label_rows": "skip"}, {"label_rows": "keep"}),
        (
            [*NUMBERED, ["Subtotal", None, 99], [3, "z", 7]],
            {"totals_row": "skip"},
            {"totals_row": "keep"},
        ),
        ([["Ana", "Faro"], ["Rui", "Beja"], ["Eva", "Graz"]], {"header": True}, {"header": False}),
        (BODY, {"header": True}, {"header": False}),
        ([[1, 2, 3], [4, 5, 6]], {"header_row": 1}, {"header": False}),
        ([["Ana", 2000], ["Rui", 1500], ["Eva", 900]], {"header_row": 1}, {"header": False}),
    ],
)
def test_a_doubt_stops_the_run_and_an_option_settles_it(read, rows, leave, keep):
    assert f"`{next(iter(keep))}: " in failure(read, rows)
    kept = len(rows) - ("header" not in keep)
    assert (len(firsts(read(rows, **keep))), len(firsts(read(rows, **leave)))) == (kept, kept - 1)


def test_subtotals_that_add_up_are_left_out(read):
    rows = [*NUMBERED, ["Subtotal", None, 11], [3, "z", 7], ["Total", None, 18]]
    loaded = read(rows)
    assert firsts(loaded) == [1, 2, 3]
    assert "(4, 6): totals or subtotals" in loaded.remarks
    assert len(firsts(read(rows, totals_row="keep"))) == 5


def test_skipping_labels_drops_no_record_of_one_cell(read):
    rows = [HEAD, BODY[0], ["Inland:"], BODY[1], ["Sines"], BODY[2]]
    assert "`label_rows: keep`" in failure(read, rows, label_rows="skip")


def test_a_late_second_table_stops_the_run_and_either_can_be_read(read):
    first = [HEAD, *([f"shop {n}", "2026-01-31", n] for n in range(150))]
    rows = [*first, [], *NUMBERED]
    assert "`header_row: 153` to read that one, `end_row: 151`" in failure(read, rows)
    assert firsts(read(rows, header_row=153)) == [1, 2]
    assert len(firsts(read(rows, end_row=151))) == 150


@pytest.mark.parametrize("gap", [[], [[], ["Fruit"]]])
def test_a_first_table_is_not_the_title_of_a_second(read, gap):
    first = [["sku", "units"], ["A-1", 5], *gap, ["A-2", 6]]
    assert "`header_row: 1`" in failure(read, [*first, [], [*HEAD, "tax"], [*BODY[0], 1]])


def read_text(content, **options):
    return load("csv", save("in.csv", content), **options)


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("a,b\n1,x,\n2,y,\n", {}),
        ("a,b\n1,x\n2,y\n\x1a", {}),
        ("a,b\n1,x\n# checked\n2,y\n", {}),
        ('a,b\n1,x\n\ufeff"a","b"\n2,y\n', {}),
        ("a,b\n1,x\n2,y\n\n(2 rows)\n", {}),
        ("a,b\n1,x\n2,y\nTotal\n", {}),
        ("Account;Main\nPeriod;2026-03\nOwner;Ana\na;b;c\n1;x;5\n2;y;6\n", {"exclude": ["c"]}),
        ('//"p;q;r\na,b\n//,\n1,x\r//"\n2,y\n//', {"comment": "//"}),
    ],
)
def test_text_files_as_programs_write_them(content, options):
    loaded = read_text(content, **options)
    assert (loaded.records, loaded.rejects) == ([{"a": 1, "b": "x"}, {"a": 2, "b": "y"}], [])


def test_a_value_after_the_last_separator_is_a_reject():
    loaded = read_text("a,b\n1,x,\n2,y,\n3,z,\n4,Silva,Ana\n")
    assert [reject["raw"] for reject in loaded.rejects] == ["4,Silva,Ana"]


def test_a_comment_mark_within_quotes_is_text():
    assert read_text('a,b\n1,"x\n#y"\n#z\n', comment="#").records == [{"a": 1, "b": "x\n#y"}]


def test_short_rows():
    content = "a,b,c\n1,x\n2\n3,y,z\n"
    assert "`short_rows: pad`" in read_text(content).rejects[0]["reason"]
    padded = [list(record.values()) for record in read_text(content, short_rows="pad").records]
    assert padded == [[1, "x", None], [2, None, None], [3, "y", "z"]]


def test_a_file_of_many_blocks():
    body = "".join(f"{n},shop,{n % 97}\n" for n in range(9000))
    content = f"id,name,qty\n{body}id,name,qty\n{body}"
    with small_blocks(1 << 15):
        assert len(read_text(content + "Total,,861234\n").records) == 18_000
        assert "`totals_row: skip`" in failure(read_text, content + ",,861234\n")
        for row, option in [("North,,", "label_rows"), (",Subtotal,5", "totals_row")]:
            late = f"{content}{row}\n{body}"
            assert "line 18003 may be" in (said := failure(read_text, late))
            assert f"`{option}: skip`" in said
            assert len(read_text(late, **{option: "skip"}).records) == 27_000


COVER = [["Sales report"], [], ["Made by:", "Ana"]]


@pytest.mark.parametrize("first", [COVER, []])
def test_the_only_table_is_found_behind_a_cover(first):
    loaded = load("excel", book(Front=first, Data=NUMBERED))
    assert firsts(loaded) == [1, 2]
    assert 'the only sheet with a table, "Data"' in loaded.remarks
    two = book(Front=first, Jan=NUMBERED, Feb=NUMBERED)
    assert "`sheets`" in failure(load, "excel", two)


def test_a_first_sheet_of_one_column_is_a_table_or_a_doubt():
    assert firsts(load("excel", book(A=[["Guest"], ["Ana"]], B=NUMBERED))) == ["Ana"]
    assert "`sheets`" in failure(load, "excel", book(A=[["Acme Ltd"], ["Lisboa"]], B=NUMBERED))


RATES = [[154, 2848], [32, 863], [44, 1531], [124, 355]]


@pytest.mark.parametrize(
    ("rows", "option"),
    [
        ([["Stock", "March"], ["Country", 2014], *RATES], "header_row"),
        ([["Sales report", "March"], [], [None, 2002], *RATES], "header_row"),
        ([["id", "n"], [1, 0], [2, 0], [3, 1], ["Country", 2014], *RATES], "end_row"),
        ([["day", "n"], *RATES, [], [2014, 2013], [1912, 49], [1913, 52], [1914, 47]], "end_row"),
        ([["id", "n", None, "id", "m"], [1, 5, None, 7, 5], [2, 6, None, 9, 3]], "end_column"),
        ([["a", "b"], *([1, 2, None, cell] for cell in ("qt", 37, 21, 30))], "end_column"),
    ],
)
def test_a_header_that_hides_among_numbers_stops_the_run(read, rows, option):
    assert f"`{option}: " in failure(read, rows)


def test_sides_with_the_same_keys_are_one_table(read):
    rows = [["id", "n", None, "id", "m"], [1, 5, None, 1, 5], [2, 6, None, 2, 3]]
    assert firsts(read(rows)) == [1, 2]


def test_quoted_names_show_that_spaces_part_the_cells():
    assert read_text('"a" "b"\n"x" "y z"\n').records == [{"a": "x", "b": "y z"}]
    assert "lacks a name" in read_text('"a" "b"\n"1" 5 6\n"2" 7 8\n').rejects[0]["reason"]
