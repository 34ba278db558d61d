"""Workbooks that are not XLSX, built as the programs that write them do."""

import datetime as dt
import struct
from decimal import Decimal
from io import BytesIO
from pathlib import Path
from zipfile import ZipFile

import pytest
import xlwt
from xlwt.CompoundDoc import XlsDoc

import levada_engine
from levada.errors import LevadaError
from levada_excel.encryption import needs_password
from tests.excel.helper import book, failure, read, records

ODF = "urn:oasis:names:tc:opendocument:xmlns"


def saved(content, path="in.xls"):
    Path(path).write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def ods(*rows, manifest=""):
    spaces = " ".join(f'xmlns:{n}="{ODF}:{n}:1.0"' for n in ("office", "table", "text", "style"))
    body = "".join(r if r.startswith("<table:table-row") else ods_row(r) for r in rows)
    with ZipFile("in.ods", "w") as archive:
        archive.writestr("META-INF/manifest.xml", manifest)
        archive.writestr(
            "content.xml",
            f'<office:document-content {spaces}><style:style style:name="h">'
            '<style:table-properties table:display="false"/></style:style>'
            f'<table:table table:name="H" table:style-name="h">{ods_row(text("x"))}</table:table>'
            f'<table:table table:name="S">{body}</table:table></office:document-content>',
        )
    return "in.ods"


def ods_row(cells, times=1):
    return f'<table:table-row table:number-rows-repeated="{times}">{cells}</table:table-row>'


def text(*contents, more=""):
    return "".join(
        f"<table:table-cell {more}>\n  <office:annotation><text:p>note</text:p></office:annotation>"
        f"\n  <text:p>{content}</text:p>\n</table:table-cell>"
        for content in contents
    )


def typed(kind, value, more=""):
    attribute = "value" if kind == "float" else f"{kind}-value"
    return text("shown", more=f'office:value-type="{kind}" office:{attribute}="{value}" {more}')


def test_ods():
    spaced = 'a<text:s text:c="2"/><text:span>b</text:span></text:p><text:p>c'
    twice = typed("float", "0.125", 'table:number-columns-repeated="2"')
    path = ods(
        text("name", "x", "y", "day", "span"),
        text(spaced) + twice + typed("date", "1850-03-04") + typed("time", "PT030H05M00S"),
        ods_row(text("007") + twice + "<table:table-cell/>" + typed("time", "PT00H05M00S"), 2),
        text("#DIV/0!", more='table:formula="of:=1/0"') + twice,
        '<table:table-cell table:formula="of:=1+1"/>' + twice,
        ods_row('<table:table-cell table:number-columns-repeated="16384"/>', 1_000_000),
    )
    found, report = read(path, max_rejects=2)
    both = {"x": Decimal("0.125"), "y": Decimal("0.125")}
    assert found == [
        {"name": "a  b\nc", **both, "day": "1850-03-04", "span": "PT108300.000S"},
        *[{"name": "007", **both, "day": None, "span": "PT300.000S"}] * 2,
    ]
    first, second = (reject["reason"] for reject in levada_engine.rejects(report.run))
    assert "#DIV/0!" in first
    assert "never calculated" in second


def test_ods_that_is_too_large_or_encrypted():
    wide = typed("float", 1, 'table:number-columns-repeated="16384"')
    assert "the limit for this sheet" in failure(ods(ods_row(wide, 1_000_000)))
    assert "is encrypted" in failure(ods(manifest="<manifest:encryption-data/>"))


def xml_cell(kind, value, more=""):
    note = "<Comment><Data>n</Data></Comment>"
    return f'<Cell {more}><Data ss:Type="{kind}">{value}</Data>{note}</Cell>'


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "windows-1252"])
def test_xml_2003(encoding):
    space = "urn:schemas-microsoft-com:office:spreadsheet"
    names = "".join(xml_cell("String", name) for name in ("name", "n", "day", "at", "ok"))
    content = f"""
    <?xml version="1.0" encoding="{encoding}"?><?mso-application progid="Excel.Sheet"?>
    <Workbook xmlns="{space}" xmlns:ss="{space}"><Styles>
    <Style ss:ID="d"><NumberFormat ss:Format="Short Date"/></Style>
    <Style ss:ID="f"><NumberFormat ss:Format="Fixed"/></Style></Styles>
    <Worksheet ss:Name="S"><Table><Column ss:Index="3" ss:StyleID="d"/><Row>{names}</Row>
    <Row>{xml_cell("String", "Zoë €&#10;1")}{xml_cell("Number", 2**53 + 1, 'ss:StyleID="f"')}
    {xml_cell("Number", 46053)}{xml_cell("DateTime", "1899-12-31T09:30:00.000")}</Row>
    <Row>{xml_cell("String", "12", 'ss:MergeAcross="1"')}
    {xml_cell("DateTime", "2026-02-01T00:00:00.000")}{xml_cell("Boolean", 1, 'ss:Index="5"')}</Row>
    </Table></Worksheet></Workbook>"""
    assert records(saved(content.encode(encoding))) == [
        {"name": "Zoë €\n1", "n": 2**53 + 1, "day": "2026-01-31", "at": "09:30:00", "ok": None},
        {"name": "12", "n": None, "day": "2026-02-01", "at": None, "ok": True},
    ]
    assert "cannot be read" in failure(saved(content[:-30].encode(encoding)))


HEAD = "<tr><th>id</th><th>name</th><th>qty</th></tr>"
ROWS = ["<tr><td>1</td><td>Zoë</td><td>5</td></tr>", "<tr><td>2</td><td>007</td><td></td></tr>"]
TABLE = f"<table>{HEAD}{''.join(ROWS)}</table>"
PAGES = [
    TABLE,
    TABLE.replace("</td>", "").replace("</tr>", "").replace("<t", "<T"),
    TABLE.replace("<td>", "<td>\n  <b>").replace("</td>", "</b>\n</td>").replace("ë", "&euml;"),
    TABLE.replace("<td></td>", "<td>&nbsp;<script>a<b</script></td>"),
    TABLE.replace(HEAD, f'<tr><td colspan="3">Sales report</td></tr>{HEAD}'),
    TABLE.replace("Zoë", "<ruby>Zoë<rt>zo-ee</rt></ruby><a class=msocomanch>[1]</a>"),
    TABLE.replace("<td>007", """<td x:str="'007">007"""),
    TABLE.encode("utf-16"),
    f'<meta charset="iso-8859-1">{TABLE}'.encode("cp1252"),
    f"Orders<br><table><tr><td>Sales report for March</td></tr></table>{TABLE}",
    f"<table><tr><td>{TABLE}</td></tr></table>",
    f"<table>{HEAD}{ROWS[0]}</table><hr><table>{HEAD}{ROWS[1]}</table>",
    f"<table><thead>{HEAD}</thead><tfoot>{ROWS[1]}</tfoot><tbody>{ROWS[0]}</tbody></table>",
    "MIME-Version: 1.0\nContent-Type: multipart/related; boundary=b\n\n--b\nContent-Type: text/html"
    f"\nContent-Transfer-Encoding: quoted-printable\n\n{TABLE.replace('ë', '=C3=AB')}\n--b--\n",
]


def test_html_in_any_shape_gives_one_table():
    expected = [{"id": 1, "name": "Zoë", "qty": 5}, {"id": 2, "name": "007", "qty": None}]
    for page in PAGES:
        assert records(saved(page)) == expected, page


def test_html_keeps_text_places_and_stored_numbers():
    page = r"""<style>.d {mso-number-format:"dd\\-mmm";}</style><table>
    <tr><td>name<td>note<td>share<td>day
    <tr><td rowspan=2>Al <al@example.org><td>a<b<td x:num="0.125">13%
    <td class=d x:num="46053">31-Jan
    <tr><td>x<br>y <none><td sdval="0.5" sdnum="1033;0;0%">50%
    <td sdval="44591" sdnum="1033;0;YYYY-MM-DD">2026-01-31</table>"""
    unstyled = saved('<table><tr><td>day<tr><td class=d x:num="46053">2026-01-31</table>')
    assert records(unstyled) == [{"day": "2026-01-31"}]
    assert [list(record.values()) for record in records(saved(page))] == [
        ["Al <al@example.org>", "a<b", Decimal("0.125"), "2026-01-31"],
        [None, "x\ny <none>", Decimal("0.5"), "2026-01-31"],
    ]


def test_html_that_is_in_doubt_stops():
    two = saved(TABLE + TABLE.replace("qty", "price"))
    assert '"Table 1" or "Table 2"' in failure(two)
    assert "price" in records(two, sheets="Table 2")[0]
    assert "`encoding`" in failure(saved(TABLE.encode("cp1252")))
    assert records("in.xls", encoding="cp1252")[0]["name"] == "Zoë"
    assert "without a table" in failure(saved("<html><p>Please log in</p></html>"))


def biff(*items):
    return b"".join(struct.pack("<HH", kind, len(body)) + body for kind, body in items)


def test_a_workbook_whose_parts_have_two_times():
    path = Path(book([["id"], [1]]))
    data = bytearray(path.read_bytes())
    for part in ZipFile(path).infolist():
        data[part.header_offset + 10] ^= 1
    path.write_bytes(data)
    assert records(str(path)) == [{"id": 1}]


def test_excel_95():
    def label(row, column, content):
        return 0x204, struct.pack("<4H", row, column, 0, len(content)) + content

    def start(kind):
        return 0x809, struct.pack("<4H", 0x500, kind, 0, 0)

    numbers = [(0x203, struct.pack("<3Hd", 1, at, at, n)) for at, n in ((1, 5.5), (2, 46053))]
    names = [label(0, at, name) for at, name in enumerate([b"name", b"amount", b"day"])]
    sheet = biff(start(0x10), *names, label(1, 0, "Юля".encode("cp1251")), *numbers, (10, b""))
    head = biff(
        start(5),
        (0x42, struct.pack("<H", 1251)),
        (0x41E, b'\xa4\0\x0a"USD" 0.00'),
        *((0xE0, struct.pack("<3H10x", 0, key, 0xFFF5)) for key in (0, 164, 14)),
    )
    stream = (
        head + biff((0x85, struct.pack("<IH", len(head) + 16, 0) + b"\x01S"), (10, b"")) + sheet
    )
    XlsDoc().save("new.xls", stream)
    new, old = (name.ljust(9, "\0").encode("utf-16-le") for name in ("Workbook", "Book"))
    data = bytearray(Path("new.xls").read_bytes().replace(new, old))
    data[data.rindex(old) + 64] = 10  # The length of the stream's name.
    expected = [{"name": "Юля", "amount": Decimal("5.5"), "day": "2026-01-31"}]
    assert not needs_password(BytesIO(data))
    assert records(saved(bytes(data))) == records(saved(stream)) == expected


@pytest.mark.parametrize("days", [-18198, -18198.25, -18198.001])
@pytest.mark.parametrize("width", [1, 3])
def test_early_dates_in_xls(days, width):
    book, style = xlwt.Workbook(), xlwt.easyxf(num_format_str="yyyy-mm-dd hh:mm")
    sheet = book.add_sheet("S")
    for column, name in enumerate("abc"[-width:]):
        sheet.write(0, column, name)
        sheet.write(1, column, *((days, style) if name == "c" else (1,)))
    book.save("in.xls")
    found = dt.datetime.fromisoformat(records("in.xls")[0]["c"])
    assert found == dt.datetime(1899, 12, 30) + dt.timedelta(days)


def test_xlsb():
    def part(*items):
        kinds = (bytes([k] if k < 128 else [k & 127 | 128, k >> 7]) for k, _ in items)
        return b"".join(k + bytes([len(b)]) + b for k, (_, b) in zip(kinds, items, strict=True))

    def wide(content):
        return struct.pack("<I", len(content)) + content.encode("utf-16-le")

    def row(number, *cells):
        places = ((k, struct.pack("<II", at, k == 5) + body) for at, (k, body) in enumerate(cells))
        return (0, struct.pack("<I13x", number)), *places

    def read(*cells, calculation=b""):
        rows = [*row(0, (6, wide("id")), (6, wide("day")))]
        rows += (item for number, own in enumerate(cells, 1) for item in row(number, *own))
        styles = ((47, struct.pack("<HH12x", 0, key)) for key in (0, 14))
        with ZipFile("in.xlsb", "w") as archive:
            sheet, last = (156, bytes(8) + wide("rId1") + wide("S")), (157, calculation)
            archive.writestr("xl/workbook.bin", part((153, bytes(12)), sheet, (144, b""), last))
            link = '<Relationship Id="rId1" Target="worksheets/s.bin"/>'
            archive.writestr("xl/_rels/workbook.bin.rels", f"<Relationships>{link}</Relationships>")
            archive.writestr("xl/styles.bin", part((617, struct.pack("<I", 2)), *styles))
            area = (148, struct.pack("<4I", 0, 2, 0, 1))
            archive.writestr("xl/worksheets/s.bin", part(area, (145, b""), *rows, (146, b"")))
        return levada_engine.read("in.xlsb").read_all().to_pylist()

    def formulas(*results, engine, flags):
        cells = [(9, struct.pack("<dHIBHI", result, 0, 3, 0x1E, 5, 0)) for result in results]
        return read(cells, calculation=struct.pack("<I20xH", engine, flags))

    found = read(
        [(2, struct.pack("<i", 7 << 2 | 2)), (5, struct.pack("<d", 46053))],
        [(2, struct.pack("<i", -8 << 2 | 2)), (5, struct.pack("<d", -18198))],
    )
    assert found == [{"id": 7, "day": dt.date(2026, 1, 31)}, {"id": -8, "day": dt.date(1850, 3, 4)}]
    assert formulas(0, 0, engine=191029, flags=0) == [{"id": 0, "day": 0}]
    assert formulas(5, 0, engine=0, flags=0) == [{"id": 5, "day": 0}]
    for first, engine, flags in ((0, 0, 0), (5, 191029, 1)):
        with pytest.raises(LevadaError, match="never calculated"):
            formulas(first, 0, engine=engine, flags=flags)


def test_what_looks_escaped_survives_a_round_trip():
    odd = "_x0041_x005F_"
    levada_engine.write([{odd: odd}], "in.xlsx", sheet=odd)
    assert records(sheets=odd, include_sheet_name=True) == [{odd: odd, "_sheet_name": odd}]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_delimited_text_that_is_named_xls(encoding):
    Path("in.xls").write_text("Stock\n\nid\tname\n1\té\n2\t-\n", encoding)
    found = levada_engine.read("in.xls", null_values=["-"]).read_all().to_pylist()
    assert found == [{"id": 1, "name": "é"}, {"id": 2, "name": None}]
    Path("in.xls").write_text("Sorry, access is denied.\n", encoding)
    with pytest.raises(LevadaError, match="is not an Excel"):
        levada_engine.read("in.xls").read_all()
