"""The benchmark's inputs: orders with ten mixed columns, the same on every machine."""

import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

from tests.bench.measure import duckdb

COLUMNS = """id bigint, customer text, email text, city text, qty bigint, price numeric(12, 2),
    paid boolean, day date, updated timestamp, note text"""
FLAT = """
    SELECT i AS id, 'Customer ' || hash(i) % 100000 AS customer,
        'u' || hash(i, 5) % 100000 || '@example.com' AS email,
        ['Porto', 'São Paulo', 'Cork', 'Osaka'][i % 4 + 1] AS city, i % 20 + {more} AS qty,
        (hash(i, 3) % 100000 * 0.01)::DECIMAL(9, 2) AS price, i % 3 = 0 AS paid,
        DATE '2026-01-01' + (i % 365)::INT AS day,
        TIMESTAMP '2026-01-01' + to_seconds(hash(i, 4) % 31536000) AS updated,
        CASE WHEN i % 10 = 0 THEN NULL WHEN i % 50 = 1 THEN 'call first, then "knock"'
            ELSE md5(i::VARCHAR)[:20] END AS note
    FROM range({first}, {first} + {rows}) AS numbers(i)
"""
_NESTED = """
    SELECT id, {{name: customer, email: email, address: {{city: city}}}} AS customer, qty, price,
        paid, day, strftime(updated, '%Y-%m-%dT%H:%M:%SZ') AS updated, note FROM ({flat})
"""
# A last row that changes types. It has no id, quantity or note, so that it adds to no total.
_LATE = {
    "scale": ("csv", ",,,Cork,,1.125,true,2026-01-01,2026-01-01 10:00:00,"),
    "several": ("csv", ",,,Cork,,1.125,maybe,soon,2026-01-01 10:00:00+01:00,"),
    "field": ("jsonl", '{"coupon": "late"}'),
}
_TO_XLSX = """
import sys, pyarrow.csv, xlsxwriter
table = pyarrow.csv.read_csv(sys.argv[1])
with xlsxwriter.Workbook(sys.argv[2], {"default_date_format": "yyyy-mm-dd hh:mm:ss"}) as book:
    sheet = book.add_worksheet("orders")
    for number, row in enumerate([table.column_names, *zip(*table.to_pydict().values())]):
        sheet.write_row(number, 0, row)
"""


def orders(rows, extension, first=0, more=0):
    """The file's path; it is made once. `more` is added to each quantity."""
    path = Path(f"orders_{rows}_{first}.{extension}").absolute()
    flat = FLAT.format(rows=rows, first=first, more=more)
    if path.exists():
        return str(path)
    if extension == "xlsx":
        subprocess.run([sys.executable, "-c", _TO_XLSX, orders(rows, "csv"), path], check=True)
    else:
        duckdb(f"COPY ({_NESTED.format(flat=flat) if extension == 'jsonl' else flat}) TO '{path}'")
    return str(path)


@cache
def totals(rows, first=0, more=0):
    """What CHECK gives for these orders."""
    ids = range(first, first + rows)
    return rows, sum(ids), sum(i % 20 + more for i in ids), sum(i % 10 != 0 for i in ids)


def upserted(held, rows):
    """A CSV of which half is new to a table of `held` orders, and the totals after its upsert."""
    first = held - rows // 2
    after = zip(totals(first), totals(rows, first, 1), strict=True)
    return orders(rows, "csv", first, more=1), tuple(map(sum, after))


def changed(rows):
    """A CSV of the orders with 1% changed and 1% gone, and its totals."""
    path, qty = Path(f"changed_{rows}.csv").absolute(), "qty + (id % 100 = 1)::INT AS qty"
    if not path.exists():
        flat = FLAT.format(rows=rows, first=0, more=0)
        duckdb(f"COPY (SELECT * REPLACE ({qty}) FROM ({flat}) WHERE id % 100 <> 2) TO '{path}'")
    gone, (count, ids, quantity, notes) = range(2, rows, 100), totals(rows)
    quantity += len(range(1, rows, 100)) - 2 * len(gone)
    return str(path), (count - len(gone), ids - sum(gone), quantity, notes - len(gone))


def with_late_value(rows, change):
    """A file of the orders with one more row, and its totals."""
    extension, line = _LATE[change]
    with open(path := shutil.copy(orders(rows, extension), f"late.{extension}"), "a") as file:
        print(line, file=file)
    return str(Path(path).absolute()), (rows + 1, *totals(rows)[1:])


CHECK = "SELECT count(*), sum(id), sum(qty), count(nullif(note, '')) FROM {}"
