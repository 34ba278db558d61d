"""Seeded tables, laid out as people do it, each with the records that it is known to hold.

`python -m tests.toolkit.layouts 5000` counts how many are read right, stop the run or are misread.
"""

import csv
import io
import re
import sys
from collections import Counter
from itertools import pairwise
from random import Random
from typing import NamedTuple
from unittest.mock import Mock

from levada.contract import Reject
from levada.errors import LevadaError
from levada_csv.reader import CsvReader
from levada_excel.body import sketch
from levada_excel.reader import ExcelReader
from levada_excel.sheet import Sheet
from levada_toolkit.options import build

GIVEN = [
    "Ana",
    "Rui",
    "Eva",
    "John",
    "Mary",
    "Chen",
    "Olga",
    "Pedro",
    "Fatima",
    "Liam",
    "Noah",
    "Emma",
    "Yuki",
    "Omar",
    "Ines",
    "Hugo",
]
FAMILY = [
    "Silva",
    "Smith",
    "Novak",
    "Costa",
    "Meyer",
    "Dubois",
    "Rossi",
    "Khan",
    "Tanaka",
    "Brown",
    "Lopez",
    "Berg",
    "Kowal",
]
TOWNS = [
    "Porto",
    "Faro",
    "Lyon",
    "New York",
    "Graz",
    "Oslo",
    "San Jose",
    "Leeds",
    "Bern",
    "Turin",
    "Cork",
    "Gent",
    "Brno",
]
THINGS = [
    "bolt",
    "nut",
    "washer",
    "hinge",
    "screw",
    "rivet",
    "clamp",
    "spring",
    "gasket",
    "valve",
    "hose",
    "pump",
    "belt",
]
# The names that a kind of column may have, and how to make its cell in row `n`.
TEXTS = [
    ("name,first name,holder,Vorname,pupil", lambda r, n: r.choice(GIVEN)),
    ("customer,full name,tenant,signed by", lambda r, n: f"{r.choice(GIVEN)} {r.choice(FAMILY)}"),
    ("city,branch,depot,Standort,ship to", lambda r, n: r.choice(TOWNS)),
    ("item,part,artigo,spare", lambda r, n: r.choice(THINGS)),
    ("status,stage,verdict", lambda r, n: r.choice(["open", "closed", "late"])),
    ("sku,ref,docket", lambda r, n: f"{r.choice('ABK')}-{r.randrange(100, 999)}"),
    ("country,iso,flag state", lambda r, n: r.choice(["PT", "DE", "FR", "US", "JP", "BR"])),
    ("notes,remark,findings", lambda r, n: " ".join(r.sample(THINGS, r.randint(2, 5)))),
]
VALUES = [
    ("id,no,ticket", lambda r, n: n + 1),
    ("date,day,shipped on,Datum", lambda r, n: f"2026-{r.randint(1, 12):02}-{r.randint(1, 28):02}"),
    ("email,contact", lambda r, n: f"{r.choice(GIVEN).lower()}{n}@example.org"),
]
AMOUNTS = [
    ("qty,units,pallets,Menge", lambda r, n: r.randint(1, 90)),
    ("price,net,freight,unit cost", lambda r, n: r.randint(100, 99_999) / 100),
    ("balance,drift", lambda r, n: r.randint(-9999, 9999) / 10),
]
STYLES = [str, str, str.title, str.capitalize, str.upper, lambda name: name.replace(" ", "_")]
TITLES = ["Sales report", "Stock", "Acme Ltd", "Orders, March 2026", "Lagerbestand", "Q3 figures"]
DETAILS = [
    ["Account", 12345],
    ["Region:", "North"],
    ["Printed", "2026-03-01"],
    ["Prepared by", "Ana Silva"],
    ["Currency", "EUR"],
]
LABELS = ["Hardware", "NORTH", "Second quarter", "Imports:", "Spare parts", "Group B"]


class Layout(NamedTuple):
    rows: list
    records: list | None  # None if there is no one table with a header, so that a run must stop.
    traits: list
    has_values: bool


def table(r, count, has_amounts):
    kinds = r.sample(TEXTS, r.randint(1, 3))
    if has_amounts or r.random() < 0.6:
        kinds += r.sample(VALUES, r.randint(0, 2))
        r.shuffle(kinds)
        kinds += r.sample(AMOUNTS, r.randint(has_amounts, 2))
    style = r.choice(STYLES)
    header = [style(r.choice(names.split(","))) for names, _ in kinds]
    amounts = [at for at, kind in enumerate(kinds) if kind in AMOUNTS]
    return header, [[make(r, n) for _, make in kinds] for n in range(count)], amounts


def _sums(records, amounts, label):
    row = [None] * len(records[0])
    for at in amounts:
        row[at] = round(sum(each[at] for each in records if type(each[at]) in (int, float)), 2)
    return [label, *row[1:]]


def _top(r, trait, width):
    gap, title = [[]] * r.randint(0, 1), [r.choice(TITLES)]
    if trait == "wide title":
        return [[*title, "March", "Draft", "Lisboa", "Page 1", "Final", "EUR"][:width], *gap]
    if trait == "tiny table":
        header, records, _ = table(r, r.randint(1, 2), True)
        return [*([row[0], row[-1]] for row in [header, *records]), []]
    details = r.sample(DETAILS, r.randint(1, 3))
    return {"title": [title, *gap], "details": [title] * r.randint(0, 1) + details + gap}[trait]


def _body(r, trait, header, records, amounts):
    cuts = sorted({0, *r.sample(range(len(records)), 2), len(records)})
    groups, rows = [records[a:b] for a, b in pairwise(cuts)], []
    gap, labels = [[]] * r.randint(0, 1), r.sample(LABELS, 3)
    total = r.choice(["Subtotal", "Total", "{} total", "Total {}", None])
    again = r.choice([header, header, [name.upper() for name in header]])
    for index, group in enumerate(groups):
        if trait == "sections":
            rows += [*gap * bool(index), [labels[index]], *group]
        elif trait == "subtotals":
            rows += [*group, _sums(group, amounts, total and total.format(labels[index])), *gap]
        else:
            rows += [*gap, again] * bool(index) + group
    return rows


def layout(seed):
    r = Random(seed)
    top = r.choice([None] * 6 + ["title", "details", "wide title", "tiny table", "no header"])
    body = r.choice([None] * 6 + ["sections", "subtotals", "header again", "second table"])
    end = r.choice([None] * 6 + ["totals", "note"])
    flaw = r.choice([None] * 3 + ["holes", "stray"])
    count = r.choice([4, 6, 12, 30, 130])
    header, records, amounts = table(r, count, body == "subtotals" or end == "totals")
    if len(header) == 1:  # In a lone column, a label or a note is a value like any other.
        body, end, flaw = body if body == "second table" else None, None, None
    for record in records if flaw == "holes" else ():
        if r.random() < 0.3:
            record[r.randrange(len(record))] = None
    if flaw == "stray":
        r.choice(records)[-1] = r.choice(["n/a", "pending", "-", "see note"])
    rows = list(records)
    if body == "second table":
        names, others, _ = table(r, r.randint(2, 9), False)
        rows += [[]] * r.randint(len(names) == 1, 2) + [names, *others]
    elif body:
        rows = _body(r, body, header, records, amounts)
    if end == "totals":
        rows += [_sums(records, amounts, r.choice(["Total", "TOTAL", "Grand total", None]))]
    elif end:
        rows += [[], [r.choice(["Source: our own survey", "Exported on 2026-03-01 by Ana"])]]
    if top != "no header":
        rows = [*(_top(r, top, len(header)) if top else []), header, *rows]
    must_stop = top in ("no header", "tiny table") or body == "second table"
    traits = [trait for trait in (top, body, end, flaw) if trait]
    return Layout(rows, None if must_stop else records, traits, bool(amounts))


def _padded(rows):
    width = max(map(len, rows))
    return [row + [None] * (width - len(row)) for row in rows]


def from_csv(rows, pads=True):
    text = io.StringIO()
    csv.writer(text).writerows(
        [sketch(cell) for cell in row] for row in (_padded(rows) if pads else rows)
    )
    file, found = io.BytesIO(text.getvalue().encode()), []
    for item in build(CsvReader, {"path": "in.csv"}).decode(Mock(), file, "in.csv"):
        if isinstance(item, Reject):
            raise LevadaError("a reject")
        found += zip(*item.records.to_pydict().values(), strict=True)
    return found


def from_sheet(rows):
    sheet = Sheet("in.xlsx", _padded(rows), [], None, False)
    return zip(*build(ExcelReader, {"path": "in.xlsx"}).region(Mock(), sheet).cells, strict=True)


READERS = {"csv": from_csv, "short csv": lambda rows: from_csv(rows, False), "sheet": from_sheet}


def _filled(rows):
    return [[sketch(cell) for cell in row if cell is not None] for row in rows]


def outcome(made, read):
    """ "right", "misread", or the reason for a stop."""
    try:
        found = _filled(read(made.rows))
    except LevadaError as error:
        return "stopped: " + re.sub(r'^in\.\w+\W*|\(".*?"\)|\d+|\. Set.*', "", str(error))
    return "right" if made.records and found == _filled(made.records) else "misread"


if __name__ == "__main__":
    counts = Counter()
    for made in map(layout, range(int(sys.argv[1]))):
        for read in READERS.values():
            is_ordinary = set(made.traits) <= {"holes", "stray"}
            counts["ordinary" if is_ordinary else "laid out", outcome(made, read)] += 1
    for (group, result), count in sorted(counts.items()):
        print(f"{count:7,} {group}: {result}")
