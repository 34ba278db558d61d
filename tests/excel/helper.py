import json
from decimal import Decimal
from io import BytesIO
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

import openpyxl

import levada_engine

MAIN = "http://schemas.openxmlformats.org/spreadsheetml/2006/main"


def book(rows=None, path="in.xlsx", change=None, **sheets):
    made = openpyxl.Workbook()
    made.remove(made.active)
    for title, content in (sheets or {"Data": rows}).items():
        sheet = made.create_sheet(title)
        for row in content:
            sheet.append(row)
    if change:
        change(made)
    made.save(path)
    return path


def with_part(name, change, path="in.xlsx"):
    with ZipFile(BytesIO(Path(path).read_bytes())) as old, ZipFile(path, "w", ZIP_DEFLATED) as new:
        for part in old.namelist():
            new.writestr(part, change(old.read(part).decode()) if name in part else old.read(part))


def raw_book(rows, calculated=True, before=""):
    """A sheet of the header `a` and then these rows of XML."""
    book([])
    header = '<row r="1"><c r="A1" t="inlineStr"><is><t>a</t></is></c></row>'
    xml = f'<worksheet xmlns="{MAIN}">{before}<sheetData>{header}{rows}</sheetData></worksheet>'
    with_part("sheet1.xml", lambda _: xml)
    if calculated:
        with_part("xl/workbook.xml", lambda text: text.replace('fullCalcOnLoad="1"', ""))


def job(path="in.xlsx", target=None, max_rejects=0, **options):
    target = target or {"write": "json", "path": "out.jsonl"}
    steps = [{"read": "excel", "path": path, **options}, target]
    return {"steps": steps, "errors": {"max_rejects": max_rejects}}


def read(path="in.xlsx", **options):
    """The records as JSON gives them, and the report."""
    report = levada_engine.run(job(path, **options))
    lines = Path("out.jsonl").read_text("utf-8").split("\n")[:-1]
    return [json.loads(line, parse_float=Decimal) for line in lines], report


def records(path="in.xlsx", **options):
    return read(path, **options)[0]


def column(name="a", **options):
    return [record[name] for record in records(**options)]


def failure(path="in.xlsx", **options):
    report = levada_engine.run(job(path, **options), check=False)
    assert report.status == "failed"
    return report.error
