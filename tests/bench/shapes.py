"""Every reader and writer on many shapes of data, by command and Python API, beside the floor."""

import sys
import zipfile
from functools import partial
from itertools import product
from pathlib import Path

from tests.bench import contenders
from tests.bench.inputs import NESTED, rows_of, source_of
from tests.bench.measure import ROOT, measure
from tests.bench.race import Race, parser_of, print_header, print_row, results

FLAT = ("orders", "small", "floats", "prose", "wide", "long")
FILES = ("csv", "jsonl", "parquet")
DATABASES = ("sqlite", "postgresql", "mariadb")
# Each reader is timed into Parquet, and each writer from CSV, or from JSON Lines if records nest.
READING = [
    *product(FLAT, (*FILES, *DATABASES, "rest")),
    *product(("orders", "small"), ("csv.gz", "json", "stream", "dicts")),
    *product(("medium", "small"), ("xlsx", "xml")),
    *product(NESTED, ("jsonl", "rest")),
    *product(("deep", "lists"), ("parquet",)),
    *product(("files",), FILES),
    ("local", "csv"),
    ("dirty", "csv"),
    ("pages", "rest"),
]
WRITING = [
    *product((*FLAT, *NESTED), ("csv", "jsonl", *DATABASES, "rest")),
    *product(("orders", "small"), ("csv.gz", "json", "stream", "arrow")),
    *product(("medium", "small"), ("xlsx",)),
]
CASES = [
    *((shape, kind, "parquet") for shape, kind in READING),
    *((shape, "jsonl" if shape in NESTED else "csv", kind) for shape, kind in WRITING),
    *(("orders", *pair) for pair in product(("jsonl", "parquet"), ("csv", "jsonl", "sqlite"))),
]


def rows_in(track, kind, target):
    if kind == "rest":
        return track.received()
    if kind == "stream":
        with open(target, "rb") as lines:
            return sum(1 for _ in lines)
    if kind == "arrow":
        return int(Path(target).read_text())
    if kind == "xlsx":
        with zipfile.ZipFile(target) as book:
            return book.read("xl/worksheets/sheet1.xml").count(b"</row>") - 1
    return track.found(kind, target, "SELECT count(*) FROM {}")[0]


def by_api(source, target):
    script = [sys.executable, ROOT / "tests/bench/with_api.py"]
    if source.startswith("dicts:") or target.endswith(".arrow"):
        return [*script, source, target]
    if "copy" not in (command := by_command(source, target)):
        return [*script, command[-1]]
    Path("job.yaml").unlink(missing_ok=True)
    measure([*command, "--save", "job.yaml"])
    return [*script, "job.yaml"]


def by_command(source, target):
    if source.startswith("stream:"):
        columns = [{"type": kind, "random": "5,20"} for kind in ("long", "double", "string")]
        made = {"read": "stream", "count": source.removeprefix("stream:"), "columns": columns}
        return contenders.job(made, {"write": "parquet", "path": target})
    writer = ["--to", "stream"] if target.endswith(".stream") else []
    return [*contenders.levada(source, target), *writer, "--max-rejects", "3000"]


def race_of(shape, kind, to, track):
    source, ways = source_of(track, shape, kind), {"levada": by_command, "api": by_api}
    if kind == "dicts" or to == "arrow":  # There is no command for Python's own data.
        ways = {"levada": by_api}
    return Race(
        {name: partial(way, source) for name, way in (ways | {"floor": contenders.floor}).items()},
        lambda _: f"{track.api}/quick" if to == "rest" else track.target(to),
        partial(rows_in, track, to),
        rows_of(shape),
    )


def print_ratios(title, ratios):
    shapes, kinds = (list(dict.fromkeys(names)) for names in zip(*ratios, strict=True))
    print()
    print_header(title, *shapes)
    for kind in kinds:
        print_row(kind, *(ratios.get((shape, kind), "") for shape in shapes))


def main():
    races = {":".join(case): partial(race_of, *case) for case in CASES}
    arguments = parser_of(__doc__, ["SHAPE:FROM:TO, as in 'wide:*'"]).parse_args()
    print_header("Case", "Levada", "Python API", "Floor", "Ratio", "CPU s", "Peak MB")
    tables = {"Reader": {}, "Writer": {}}
    for name, result in results("shapes", races, arguments, is_sampled=False):
        (shape, kind, to), (seconds, cpu, peak) = name.split(":"), result.levada
        ratio = f"{seconds / result.others['floor']:.1f}" if "floor" in result.others else ""
        others = map(result.seconds, ("api", "floor"))
        print_row(name, f"{seconds:.2f}", *others, ratio, f"{cpu:.2f}", f"{peak:.0f}")
        if to == "parquet":
            tables["Reader"][shape, kind] = ratio
        else:
            tables["Writer"].setdefault((shape, to), ratio)
    for title, ratios in tables.items():
        if ratios:
            print_ratios(title, ratios)


if __name__ == "__main__":
    main()
