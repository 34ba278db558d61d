"""Records of many shapes, put where each reader finds them."""

import gzip
import shutil
import subprocess
import sys
from functools import reduce
from itertools import islice
from pathlib import Path
from urllib.request import urlopen

from tests.bench.data import FLAT, orders
from tests.bench.measure import LEVADA, duckdb, measure

_CELLS = ("hash(i, {0}) % 9999", "hash(i, {0}) % 9999 / 4", "'x' || hash(i, {0}) % 99999")
_LEVEL = "{{level: i, name: 'n' || i % 97, child: {}}}"
_FLOATS = ", ".join(f"hash(i, {n}) % 999999937 / 7777 AS v{n}" for n in range(5))
_INSTANT = """strftime(TIMESTAMP '2026-01-01' + to_microseconds((hash(i) % 31536000000000)::BIGINT),
    '%Y-%m-%dT%H:%M:%S.%f+02:00')"""
# The rows of each shape, and its columns as SQL over the row number `i`.
SHAPES = {
    **{
        name: (rows, f"* FROM ({FLAT.format(first=0, rows=rows, more=0)})")
        for name, rows in (("orders", 300_000), ("medium", 30_000), ("small", 1000))
    },
    "floats": (200_000, f"md5(i::VARCHAR)::UUID::VARCHAR AS id, {_FLOATS}, {_INSTANT} AS at"),
    "prose": (
        200_000,
        """i, 'Olá "' || md5(i::VARCHAR) || '",' || chr(10) || '東京 ' || i AS a,
        'C:\\dir\\' || i || chr(9) || '🙂' AS b, repeat('é, ', (i % 30)::INT) || '.' AS c""",
    ),
    "wide": (10_000, ", ".join(f"{_CELLS[n % 3].format(n)} AS c{n}" for n in range(500))),
    "long": (10_000, "i, repeat(md5(i::VARCHAR) || ' ', 300) AS text"),
    "deep": (100_000, reduce(lambda inner, _: _LEVEL.format(inner), range(6), "i") + " AS o"),
    "lists": (
        100_000,
        """i, ['a' || i % 9, 'b'] AS tags,
        [{sku: 's' || n, qty: n, price: n / 4} FOR n IN range(i % 6)] AS lines""",
    ),
    "sparse": (100_000, """'{"id":' || i || ',"k' || i % 100 || '":1,"t' || i % 97 || '":"x"}'"""),
    "uneven": (
        300_000,
        """'{"id": ' || i || if(hash(i) % 5 = 0, '', ', "price": ' || i % 997 || '.50')
        || ', "user": ' || if(i % 7 = 0, 'null', '{"name": "Jos\\u00e9 ' || i || '", "tags": []}')
        || if(hash(i, 1) % 3 = 0, ', "a": true, "b": 1e-3}', ', "b": 2.5, "a": false}')""",
    ),
}
NESTED = ("deep", "lists", "sparse", "uneven")
_AS_TEXT = "(FORMAT csv, HEADER false, QUOTE '', DELIMITER '|')"
_HOW = {"json": "(ARRAY)", "sparse": _AS_TEXT, "uneven": _AS_TEXT}
_LOCAL = """COPY (SELECT * REPLACE (replace(price::VARCHAR, '.', ',') AS price) FROM '{}') TO '{}'
    (DELIMITER ';', DATEFORMAT '%d/%m/%Y', TIMESTAMPFORMAT '%d/%m/%Y %H:%M:%S',
    NEW_LINE '\\r\\n')"""
_TO_XML = """
import csv, sys
with open(sys.argv[1]) as rows, open(sys.argv[2], "w") as xml:
    xml.write("<orders>")
    for row in csv.DictReader(rows):
        xml.write("<order>" + "".join(f"<{k}>{v}</{k}>" for k, v in row.items()) + "</order>\\n")
    xml.write("</orders>")
"""


def rows_of(shape):
    """The number of good records."""
    special = {"local": 300_000, "dirty": 297_000, "files": 100_000, "pages": 20_000}
    return special.get(shape) or SHAPES[shape][0]


def source_of(track, shape, kind):
    """The path or URL of a new input."""
    path = Path(f"{shape}.{kind}").absolute()
    if kind == "rest":
        plain = orders(20_000, "jsonl") if shape == "pages" else source_of(track, shape, "jsonl")
        url = f"{track.api}/{Path(plain).name}/{10 if shape == 'pages' else 1000}/cursor"
        with urlopen(url) as first:  # The server renders its pages now.
            first.read()
        return url
    if kind == "stream":
        return f"stream:{rows_of(shape)}"
    if kind == "dicts":
        return f"dicts:{source_of(track, shape, 'jsonl')}"
    if kind in ("postgresql", "mariadb", "sqlite"):
        url = f"sqlite:///{path}" if kind == "sqlite" else getattr(track, kind).database()
        plain = source_of(track, shape, "parquet")
        measure([LEVADA, "copy", plain, url, "--table", "orders", "--mode", "replace"])
        return url
    if shape == "files":
        return _in_files(kind)
    if not path.exists():
        _make(track, shape, kind, path)
    return str(path)


def _make(track, shape, kind, path):
    if kind == "csv.gz":
        with open(source_of(track, shape, "csv"), "rb") as plain, gzip.open(path, "wb", 6) as file:
            shutil.copyfileobj(plain, file)
    elif kind == "xlsx":
        measure([LEVADA, "copy", source_of(track, shape, "parquet"), path])
    elif kind == "xml":
        plain = source_of(track, shape, "csv")
        subprocess.run([sys.executable, "-c", _TO_XML, plain, path], check=True)
    elif shape == "local":
        duckdb(_LOCAL.format(orders(300_000, "csv"), path))
    elif shape == "dirty":
        with open(orders(300_000, kind), "rb") as lines, path.open("wb") as file:
            file.writelines(b"1,few\n" if n % 100 == 1 else line for n, line in enumerate(lines))
    else:
        rows, columns = SHAPES[shape]
        numbers = "" if columns.startswith("*") else f"FROM range({rows}) AS numbers(i)"
        duckdb(
            f"COPY (SELECT {columns} {numbers}) TO '{path}' {_HOW.get(shape, _HOW.get(kind, ''))}"
        )


def _in_files(kind):
    folder = Path("files").absolute()
    folder.mkdir(exist_ok=True)
    if kind == "parquet":
        parts = f"SELECT *, id // 100 AS part FROM '{orders(100_000, 'csv')}'"
        duckdb(f"COPY ({parts}) TO '{folder}' (FORMAT parquet, PARTITION_BY part, OVERWRITE)")
        return f"{folder}/*/*.parquet"
    with open(orders(100_000, kind), "rb") as lines:
        header = next(lines) if kind == "csv" else b""
        for number in range(1000):
            (folder / f"{number:03}.{kind}").write_bytes(header + b"".join(islice(lines, 100)))
    return f"{folder}/*.{kind}"
