"""Tar archives, xz, and folders as other programs lay them out."""

import bz2
import io
import lzma
import tarfile
from pathlib import Path

import pytest

import levada_engine
from tests.files.helper import failure, load, save


def tar(path, mode, members):
    with tarfile.open(path, f"w:{mode}") as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return path


def ids(path):
    return levada_engine.read(path).read_all()["id"].to_pylist()


@pytest.mark.parametrize(
    ("path", "mode"), [("ids.csv.tar.gz", "gz"), ("a.txz", "xz"), ("a.tar", "")]
)
def test_a_tar_is_read_as_a_zip_is(path, mode):
    members = {"./d/b.csv": b"id\n2\n", "./a.csv": b"id\n1\n", "./._a.csv": b"?", "README": b"?"}
    assert ids(tar(path, mode, members)) == [1, 2]


def test_a_tar_that_is_cut_in_a_header_fails():
    whole = Path(tar("a.tar", "", {"a.csv": b"id\n1\n", "b.csv": b"id\n2\n"})).read_bytes()
    cut = save("cut.tar", whole[: whole.rindex(b"b.csv") + 100])
    assert "cannot be decompressed" in failure(load, "csv", cut)


@pytest.mark.parametrize(("name", "codec"), [("a.csv.xz", lzma), ("a.csv.bz2", bz2)])
def test_every_stream_of_a_file_is_read(name, codec):
    first, second = codec.compress(b"id\n1\n"), codec.compress(b"2\n")
    assert ids(save(name, first + bytes(4) + second)) == [1, 2]
    assert "cannot be decompressed" in failure(load, "csv", save(name, first + second[1:]))


def test_a_bare_folder_with_partitions():
    save("lake/zip=00501/k=x%2Fy/a.csv", "id\n1\n")
    save("lake/zip=501/k=__HIVE_DEFAULT_PARTITION__/a.csv", "id\n2\n")
    save("lake/_temporary/0/a.csv", "id\n3\n")
    save("lake/_SUCCESS", "")
    assert levada_engine.read("lake").read_all().to_pylist() == [
        {"id": 1, "zip": "00501", "k": "x/y"},
        {"id": 2, "zip": "501", "k": None},
    ]
    assert load("csv", "lake", partition_fields=False).records == [{"id": 1}, {"id": 2}]


def test_the_files_of_a_delta_table_are_not_taken_for_its_rows():
    levada_engine.write([{"id": 1}], "t/k=a/part.parquet")
    save("t/_delta_log/0.json", "{}")
    for path in ("t", "t/k=a", "t/*/*.parquet"):
        assert "a Delta table" in failure(load, "parquet", path)
    assert load("parquet", "t", path_regex=r".*\.parquet").records == [{"id": 1, "k": "a"}]
