"""Every file format and odd shapes of data, by the command and the Python API, beside the floor."""

import argparse
import os
import shutil
import sqlite3
import sys
import tempfile
import zipfile
from ast import literal_eval
from contextlib import ExitStack, closing
from functools import reduce
from itertools import product
from pathlib import Path

from tests.bench import contenders
from tests.bench.__main__ import Track
from tests.bench.data import orders
from tests.bench.measure import LEVADA, compile_levada, duckdb, measure, median

ROWS = 300_000
_CELLS = ("hash(i, {0}) % 9999", "hash(i, {0}) % 9999 / 4", "'x' || hash(i, {0}) % 99999")
_LEVEL = "{{level: i, name: 'n' || i % 97, child: {}}}"
_SPARSE = """'{"id":' || i || ',"k' || i % 100 || '":' || i || ',"t' || i % 97 || '":"x"}'"""
# The rows of each shape, its columns as SQL over the row number `i`, and how it is written.
SHAPES = {
    "wide": (10_000, ", ".join(f"{_CELLS[n % 3].format(n)} AS c{n}" for n in range(500)), ""),
    "long": (10_000, "i, repeat(md5(i::VARCHAR) || ' ', 300) AS text", ""),
    "deep": (100_000, reduce(lambda inner, _: _LEVEL.format(inner), range(6), "i") + " AS o", ""),
    "sparse": (100_000, _SPARSE, "(FORMAT csv, HEADER false, QUOTE '', DELIMITER '|')"),
}
FORMATS = ("csv", "jsonl", "parquet", "sqlite")
CASES = [
    *(("orders", *pair) for pair in product(FORMATS, FORMATS)),
    ("orders", "json", "parquet"),
    ("orders", "xlsx", "csv"),
    ("small", "csv", "xlsx"),
    ("small", "jsonl", "sqlite"),
    *(("wide", *pair) for pair in (("csv", "parquet"), ("jsonl", "csv"), ("parquet", "jsonl"))),
    ("long", "csv", "parquet"),
    ("long", "jsonl", "csv"),
    ("deep", "jsonl", "parquet"),
    ("sparse", "jsonl", "parquet"),
    ("dirty", "csv", "parquet"),
    ("files", "csv", "parquet"),
    ("files", "jsonl", "parquet"),
    ("pages", "rest", "parquet"),
]
_BY_API = "import sys, levada_engine; levada_engine.run(sys.argv[1])"


def source_of(track, shape, kind):
    """Where the input is, and its number of good rows."""
    if shape == "pages":
        return f"{track.api}/small/cursor", 20_000
    path = Path(f"{shape}.{kind}").absolute()
    if shape in SHAPES:
        rows, columns, how = SHAPES[shape]
        duckdb(f"COPY (SELECT {columns} FROM range({rows}) AS numbers(i)) TO '{path}' {how}")
        return str(path), rows
    rows = {"small": 1000, "files": 100_000}.get(shape, ROWS if kind != "xlsx" else 50_000)
    if kind == "sqlite":
        measure(
            [
                LEVADA,
                "copy",
                orders(rows, "csv"),
                f"sqlite:///{path}",
                "--table",
                "orders",
                "--mode",
                "replace",
            ]
        )
        return f"sqlite:///{path}", rows
    if kind == "json":
        duckdb(f"COPY (FROM '{orders(rows, 'jsonl')}') TO '{path}' (ARRAY)")
        return str(path), rows
    if shape in ("orders", "small"):
        return orders(rows, kind), rows
    lines = Path(orders(rows, kind)).read_bytes().splitlines(keepends=True)
    header = lines.pop(0) if kind == "csv" else b""
    if shape == "dirty":
        lines[::100] = [b"1,too few cells\n"] * (rows // 100)
        path.write_bytes(header + b"".join(lines))
        return str(path), rows - rows // 100
    path.with_suffix("").mkdir(exist_ok=True)
    for start in range(0, rows, 100):
        Path("files", f"{start:06}.{kind}").write_bytes(
            header + b"".join(lines[start : start + 100])
        )
    return f"{path.with_suffix('')}/*.{kind}", rows


def rows_in(target):
    if target.startswith("sqlite"):
        with closing(sqlite3.connect(target.removeprefix("sqlite:///"))) as db:
            return db.execute("SELECT count(*) FROM orders").fetchone()[0]
    if target.endswith(".xlsx"):
        with zipfile.ZipFile(target) as book:
            return book.read("xl/worksheets/sheet1.xml").count(b"</row>") - 1
    return literal_eval(duckdb(f"SELECT count(*) FROM '{target}'"))[0][0]


def race(source, rows, kind, runs):
    path = str(Path("out", f"orders.{kind}").absolute())
    target = f"sqlite:///{path}" if kind == "sqlite" else path
    command = [*contenders.levada(source, target, False), "--max-rejects", str(ROWS)]
    Path("job.yaml").unlink(missing_ok=True)
    measure([*command, "--save", "job.yaml"])
    commands = [
        command,
        [sys.executable, "-c", _BY_API, "job.yaml"],
        contenders.floor(source, target, False),
    ]
    timings = [[], [], []]
    for _, (each, taken) in product(range(runs), list(zip(commands, timings, strict=True))):
        shutil.rmtree("out", ignore_errors=True)
        os.mkdir("out")
        taken.append(measure(each))
        if (found := rows_in(target)) != rows:
            sys.exit(f"{each} delivered {found} rows, not {rows}.")
    return map(median, timings)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.bench.shapes", description=__doc__)
    parser.add_argument("shapes", nargs="*", help="only these shapes")
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    compile_levada()
    print("| Shape | Rows | From | To | Command | Python API | Floor | Ratio | Peak MB |")
    print("|---" * 9 + "|")
    with ExitStack() as stack:
        os.chdir(stack.enter_context(tempfile.TemporaryDirectory()))
        os.environ["LEVADA_HOME"] = os.path.abspath("home")
        track = Track(stack, 1)
        for shape, kind, to in CASES:
            if shape in (arguments.shapes or [shape]):
                source, rows = source_of(track, shape, kind)
                command, api, floor = race(source, rows, to, arguments.runs)
                seconds = " | ".join(f"{each.seconds:.2f}" for each in (command, api, floor))
                ratio = f"{command.seconds / floor.seconds:.1f}x | {command.peak_mb:.0f}"
                print(f"| {shape} | {rows:,} | {kind} | {to} | {seconds} | {ratio} |", flush=True)


if __name__ == "__main__":
    main()
