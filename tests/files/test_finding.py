import bz2
import gzip
import os
import zipfile
from datetime import datetime
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import levada_engine
from levada_toolkit.files import compression
from levada_toolkit.globs import Glob
from tests.files.helper import failure, load, move, save

PACKERS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "zst": lambda data: pa.compress(data, "zstd", asbytes=True),
}


def names_in(path):
    return [record["_file_name"] for record in load("csv", path, include_file_name=True).records]


def archive(name, members):
    with zipfile.ZipFile(name, "w", zipfile.ZIP_DEFLATED) as file:
        for member, content in members.items():
            file.writestr(member, content)
    return name


@pytest.mark.parametrize(
    ("pattern", "matched", "others"),
    [
        ("d/*.csv", ["d/a.csv"], ["d/e/a.csv", "d/.a.csv", "d/~$a.csv", "e/a.csv", "d/a.csvx"]),
        ("d/**/?.csv", ["d/a.csv", "d/e/f/a.csv"], ["d/.e/a.csv", "d/ab.csv"]),
        ("d/[!a][[].csv", ["d/b[.csv"], ["d/a[.csv"]),
        ("d/.*", ["d/.a"], ["d/a"]),
        ("d", ["d/a", "d/e/a"], ["d", "d/e/", "de/a", "d/e/.a"]),
        ("*/", ["d/a", "d/e/a"], ["a"]),
    ],
)
def test_globs(pattern, matched, others):
    assert list(filter(Glob.of(pattern).matches, matched + others)) == matched


def test_files_are_joined_by_name_in_a_stable_order():
    save("in/b.csv", "y;z\n3;4\n")
    save("in/a.csv", "x,y\n1,2\n")
    save("in/~$a.csv", "lock")
    save("in/c.csv", "")
    loaded = load("csv", "in/*.csv")
    assert loaded.records == [{"x": 1, "y": 2, "z": None}, {"x": None, "y": 3, "z": 4}]
    assert "c.csv is empty" in loaded.remarks


def test_a_folder_gives_the_files_of_the_format_and_says_what_it_left():
    for name in ("in/a.CSV", "in/2026/a.csv", "in/README.txt", "in/.old/a.csv"):
        save(name, "x\n1\n")
    save("in/b.csv.gz", gzip.compress(b"x\n1\n"))
    os.symlink(".", "in/loop")
    assert names_in("in") == names_in("in/") == ["2026/a.csv", "a.CSV", "b.csv.gz"]
    assert "README.txt" in load("csv", "in").remarks
    assert "holds no .json" in failure(load, "json", "in")


def test_real_names_that_look_like_patterns():
    for name in ("[1] in/a[1].csv", "[1] in/a1.csv"):
        save(name, "x\n1\n")
    assert names_in("[1] in/a[1].csv") == ["a[1].csv"]
    assert names_in("[1] in/*.csv") == names_in("[1] in") == ["a1.csv", "a[1].csv"]


def test_no_match_is_an_error():
    assert "no file matches" in failure(load, "csv", "in/*.csv")
    assert "there is no file at" in failure(load, "csv", "in.csv")


def test_incremental_takes_new_and_changed_files_once():
    def run():
        reader = {"read": "csv", "path": "in/*.csv", "incremental": True}
        return move(reader, {"write": "json", "path": "-"}).written

    save("in/b.csv", "x\n1\n")
    assert (run(), run()) == (1, 0)
    os.utime(save("in/a.csv", "x\n1\n2\n"), (1, 1))
    assert (run(), run()) == (2, 0)
    save("in/b.csv", "x\n1\n2\n3\n")
    assert run() == 2


@pytest.mark.parametrize("suffix", PACKERS)
def test_compressed_input_of_several_members_or_cut_short(suffix):
    packed = PACKERS[suffix](b"x\n1\n") + PACKERS[suffix](b"2\n")
    assert load("csv", save(f"in.csv.{suffix}", packed)).records == [{"x": 1}, {"x": 2}]
    for damaged in (packed[:-3], b"x\n1\n"):
        assert "cannot be decompressed" in failure(load, "csv", save(f"in.csv.{suffix}", damaged))


@pytest.mark.parametrize("suffix", compression.SUFFIXES)
def test_compressed_output_is_repeatable(suffix):
    source, path, outputs = save("in.csv", "x,y\n1,2\n"), f"out.tsv.{suffix}", set()
    for _ in range(2):
        move({"read": "csv", "path": source}, {"write": "csv", "path": path})
        outputs.add(Path(path).read_bytes())
    (packed,) = outputs
    assert not packed.startswith(b"x")
    assert load("csv", path, delimiter="tab").records == [{"x": 1, "y": 2}]


def test_zip_members():
    members = {"d/b.csv": "x\n1\n", "a.csv": "x\n2\n", "__MACOSX/._a.csv": "?", "notes.txt": "?"}
    assert names_in(archive("in.zip", members)) == ["in.zip/a.csv", "in.zip/d/b.csv"]
    assert names_in(archive("one.zip", {"export.dat": "x\n1\n"})) == ["one.zip/export.dat"]
    assert "holds no .json" in failure(load, "json", "in.zip")
    assert "cannot be decompressed" in failure(load, "csv", save("bad.zip", "x\n1\n"))


def test_expansion_is_limited(monkeypatch):
    monkeypatch.setattr(compression, "FREE_BYTES", 1000)
    monkeypatch.setattr(compression, "MAX_RATIO", 10)
    content = b"x\n" * 50_000
    for path in (save("in.csv.gz", gzip.compress(content)), archive("in.zip", {"a.csv": content})):
        assert "more than 10 times its size" in failure(load, "csv", path)


@pytest.mark.parametrize("name", ["all.csv", "all-{uuid}.csv", "all-(%now|%H%M%S%f%).csv"])
def test_a_job_does_not_take_its_own_output_for_input(name):
    save("in/a.csv", "id\n1\n")
    steps = {"read": "csv", "path": "in"}, {"write": "csv", "path": f"in/{name}"}
    assert move(*steps).written == 1
    save("in/b.csv", "id\n2\n")
    assert [move(*steps).written for _ in range(2)] == [2, 2]
    Path("in/a.csv").unlink()  # Its record is now only in the output.
    assert "{uuid}" in name or "which this job writes" in failure(move, *steps)
    assert levada_engine.run({"steps": [steps[0], {"transform": "dedupe"}, steps[1]]}).written == 2


def test_parquet_files_whose_nested_types_differ_keep_their_nesting():
    rows = [
        {"tags": [], "o": {"b": None}},
        {"tags": [{"n": 1}], "o": {"a": 1, "b": b"x"}},
        {"tags": None, "o": None},
    ]
    for number, row in enumerate(rows):
        pq.write_table(pa.Table.from_pylist([row]), f"in{number}.parquet")
    move({"read": "parquet", "path": "in*"}, {"write": "parquet", "path": "out.parquet"})
    rows[0]["o"]["a"] = None
    assert pq.read_table("out.parquet").to_pylist() == rows


def test_a_workbook_of_midnights_does_not_make_text_of_timestamps():
    moments = [datetime(2026, 1, 2), datetime(2026, 1, 2, 10)]
    for number, moment in enumerate(moments):
        source = {"read": "csv", "path": save("a.csv", f"at\n{moment}\n")}
        move(source, {"write": "excel", "path": f"{number}.xlsx"})
    move({"read": "excel", "path": "*.xlsx"}, {"write": "parquet", "path": "out.parquet"})
    assert pq.read_table("out.parquet")["at"].to_pylist() == moments


@pytest.mark.parametrize("kind", PACKERS)
def test_compression_that_the_name_hides_is_named(kind):
    assert f"`unpack: {kind}`" in failure(load, "csv", save("a.csv", PACKERS[kind](b"id\n1\n")))


def test_a_zip_with_backslashes_has_folders():
    with zipfile.ZipFile("a.zip", "w") as archive:
        for name in ("y=1\\a.csv", "y=1\\~$a.csv", "y=1\\"):
            archive.writestr(name, "id\n1\n")
    assert load("csv", "a.zip").records == [{"id": 1, "y": 1}]
