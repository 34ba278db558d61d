"""A sheet that is parsed in pieces gives what it gives as a whole."""

import random
from pathlib import Path

import pytest

from levada_excel import pieces, sheet_xml, workbook
from tests.excel.helper import raw_book, with_part

CELLS = (
    "><v>{}.5</v></c>",
    ' t="b"><v>1</v></c>',
    ' t="e"><v>#N/A</v></c>',
    "><f>1+1</f><v>{}</v></c>",
    ' t="inlineStr"><is><t>text {}</t></is></c>',
    "/>",
)
ODDITIES = {
    "none": "",
    "a comment": '<!--<c r="A1"/></c></row><row r="2">-->' * 4,
    "a formula without a value": '<row r="900"><c r="A900"><f>1</f></c></row>',
    "rows out of order": '<row r="2"><c r="G2"><v>7</v></c></row>',
}


def random_rows(chance, oddity):
    rows, number = [], 1
    for _ in range(4):  # Each stretch of rows has other columns, or none.
        letters = "ABCDEF"[chance.randrange(3) : chance.randrange(2, 7)]
        for _ in range(30):
            number += chance.choice((1, 1, 1, 3))
            cells = (f'<c r="{each}{number}"{chance.choice(CELLS)}' for each in letters)
            rows.append(f'<row r="{number}">{"".join(cells).replace("{}", str(number))}</row>')
            rows.append(" " * 300)  # The sheet must outweigh the workbook's other parts.
    return oddity.join(["", *rows] if "<!" in oddity else ["".join(rows), ""])


@pytest.mark.parametrize("oddity", ODDITIES)
def test_pieces_add_up_to_the_whole(oddity, monkeypatch):
    def cells(long):
        monkeypatch.setattr(workbook, "_LONG_SHEET_BYTES", long)
        book = workbook.Workbook(Path("in.xlsx").read_bytes(), "in.xlsx", None, None)
        sheet = book.sheet("Data", with_merged=True)
        sheet.fill_merged()
        return repr(sheet.rows)

    def noted(*arguments):
        outcomes.append(None)
        outcomes[-1] = pieces.read_in_pieces(*arguments)
        return outcomes[-1]

    outcomes = []
    monkeypatch.setattr(workbook, "read_in_pieces", noted)
    monkeypatch.setattr(workbook, "cores", lambda: 4)
    monkeypatch.setattr(pieces, "usual_workers", lambda: 4)
    monkeypatch.setattr(sheet_xml, "_CHUNK_BYTES", 5000)
    merged = '</sheetData><mergeCells><mergeCell ref="B3:C99"/></mergeCells>'
    for seed in range(4):
        raw_book(random_rows(random.Random(seed), ODDITIES[oddity]))
        with_part("sheet1.xml", lambda text: text.replace("</sheetData>", merged))
        assert cells(long=0) == cells(long=1 << 30)
    assert len(outcomes) == 4 and all(outcomes) == (oddity == "none")


def test_a_value_may_hold_cdata_comments_and_references(monkeypatch):
    monkeypatch.setattr(workbook, "_LONG_SHEET_BYTES", 0)
    for cell, value in {
        ' t="str"><v><![CDATA[ a</c></row><row r="2">&é]]></v>': ' a</c></row><row r="2">&é',
        ' t="inlineStr"><is><t><![CDATA[<d>]]></t></is>': "<d>",
        "><v><![CDATA[1.5]]></v>": 1.5,
        "><v>1<!-- and -->2</v>": 12,
        "><v>1<?a b?>2</v>": 12,
        "><v>1.5E&#43;3</v>": 1500,
    }.items():
        raw_book(f'<row r="1"><c r="A1"{cell}</c></row>{" " * 30_000}')
        book = workbook.Workbook(Path("in.xlsx").read_bytes(), "in.xlsx", None, None)
        assert book.sheet("Data", False).rows == [[value]]
