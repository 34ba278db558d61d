"""A database given by its file's path."""

import json
from pathlib import Path

import pytest

import levada_engine
from levada.errors import JobError

ENGINES = {"duckdb": "duckdb", "db": "sqlite", "sqlite": "sqlite"}


def engine_of(path):
    header = Path(path).read_bytes()[:16]
    return "duckdb" if b"DUCK" in header else header.decode().split()[0].lower()


@pytest.mark.parametrize("extension", ENGINES)
def test_the_extension_tells_a_new_files_engine_and_the_header_an_old_ones(extension):
    levada_engine.write([{"n": 1}], path := Path(f"my 50% shop.{extension}"), table="t")
    assert engine_of(path) == ENGINES[extension]
    for other in ENGINES:
        path = path.rename(f"moved.{other.upper()}")
        levada_engine.write([{"n": 1}], path, table="t", mode="append")
    assert levada_engine.read(path).read_all().num_rows == 4
    assert engine_of(path) == ENGINES[extension]


def test_the_commands_take_such_a_path_and_a_saved_job_keeps_it_relative(levada):
    Path("in.csv").write_text("n\n7\n")
    levada("copy", "in.csv", "a.duckdb")
    levada("copy", "a.duckdb", "b.db", "--mode", "append", "--save", "jobs/job.json")
    urls = [step["url"] for step in json.loads(Path("jobs/job.json").read_text())["steps"]]
    assert urls == ["duckdb:///../a.duckdb", "sqlite:///../b.db"]
    assert "7" in levada("preview", "a.duckdb").stdout
    assert "7" in levada("analyze", "a.duckdb").stdout


def test_a_named_format_or_a_remote_path_is_no_database():
    levada_engine.write([{"n": 1}], "text.db", write="csv")
    assert Path("text.db").read_text() == "n\n1\n"
    with pytest.raises(JobError, match="no installed writer"):
        levada_engine.write([{"n": 1}], "s3://bucket/shop.db")
    with pytest.raises(JobError, match="question mark"):
        levada_engine.write([{"n": 1}], "what?.db")
