import gzip
from pathlib import Path

import pytest

import levada_engine
from levada.errors import JobError


def export(text="id\n1\n", **options):
    Path("in.csv").write_text(text)
    target = {"write": "csv", "path": "out/day[1]_{uuid}.csv", **options}
    return levada_engine.run({"steps": [{"read": "csv", "path": "in.csv"}, target]}, check=False)


def names():
    return {path.name for path in Path("out").iterdir()}


def test_older_files_go_only_once_the_new_one_is_in_place():
    export(), export()
    Path("out/day1").touch()
    before = names()
    assert len(before) == 3
    assert export("id\n1,2\n3\n", replace_prefix="out/day[1]").status == "failed"
    assert names() == before
    report = export(replace_prefix="out/day[1]")
    assert len(names()) == 2 and names() & before == {"day1"}
    assert len(report.steps[-1].details["removed"]) == 2


def test_a_prefix_in_use_stops_the_run():
    assert export(if_no_prefix="out/day").status == "succeeded"
    assert "already exists" in export(if_no_prefix="out/day").error
    assert len(names()) == 1


def test_a_prefix_must_lead_to_the_output():
    with pytest.raises(JobError, match="replace_prefix: must be a start of `path`"):
        export(replace_prefix="elsewhere/")


def test_files_are_chosen_by_regex_and_unpacked_without_a_suffix():
    Path("in/deep").mkdir(parents=True)
    for name in ("in/part0", "in/deep/part1", "in/other"):
        Path(name).write_bytes(gzip.compress(f"name\n{name}\n".encode()))
    source = {"read": "csv", "path": "in", "path_regex": r".*/part\d", "unpack": "gz"}
    levada_engine.run({"steps": [source, {"write": "csv", "path": "out.csv"}]})
    assert Path("out.csv").read_text().split() == ["name", "in/deep/part1", "in/part0"]
