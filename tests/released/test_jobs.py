"""Job files and programs that were written for 0.1.0."""

import pkgutil
from pathlib import Path

import pytest

import levada_engine
from levada.errors import JobError
from tests.released.world import HERE, ids_in

CONTACTS = [1, 2, 3, 4, 5, 6, 7]


@pytest.fixture
def old(upgrade):
    """With a changed source for each job, so that what 0.1.0 wrote does not pass for new."""
    old = upgrade()
    for name, line in {"contacts.csv": "8,Noa\n", "sales.csv": "6,5,0.10\n"}.items():
        with (old.jobs / name).open("a") as file:
            file.write(line)
    old.database.add_orders({9: ("north", "11:00"), 10: ("south", "11:00")})
    return old


def test_a_mapping_in_yaml(old, levada):
    assert levada("run", old.jobs / "mapping.yaml", "--json").report["rejected"] == 2
    rows = old.database.sql("SELECT id, qty, cast(price AS real) FROM sales ORDER BY id")
    assert rows == [(1, 2, 1.5), (3, 9, 0.25), (6, 5, 0.1)]


def test_a_mapping_in_json(old):
    levada_engine.run(old.jobs / "mapping.json")
    assert (old.jobs / "out/ids.csv").read_text().split() == ["id", *"12345678"]


def test_a_session(old):
    old.run("session")
    assert old.ids("big_sales") == [3, 6]


def test_a_workflow(old):
    old.run("workflow")
    assert old.ids("big_sales") == [3, 6]
    assert ids_in([old.jobs / "out/north.csv"]) == [1, 3, 4, 6, 9]
    assert ids_in([old.jobs / "out/south.csv"]) == [2, 5, 7, 8, 10]
    assert ids_in([old.jobs / "out/ids.csv"]) == CONTACTS  # The alert did not run.


def test_a_dataworks_script(old):
    levada_engine.run(old.jobs / "dataworks.json", params={"bizdate": "20250302"})
    rows = old.database.sql("SELECT id, day FROM days ORDER BY id")
    assert rows == [(id_, "20250302") for id_ in [*CONTACTS, 8]]


def test_a_job_that_copy_saved(old):
    old.run("saved")
    assert old.ids("saved") == [*CONTACTS, 8]


def test_a_program():
    levada_engine.write([{"id": 1, "name": "Ana"}], "sqlite:///shop.db", table="people")
    table = levada_engine.read("sqlite:///shop.db", table="people").read_all()
    assert table.to_pylist() == [{"id": 1, "name": "Ana"}]
    source = {"read": "sql", "url": "sqlite:///shop.db", "table": "${table}"}
    job = {"steps": [source, {"write": "csv", "path": "people.csv"}]}
    unset = dict.fromkeys(("profile", "worker", "now")) | {"bind": {}}
    off = dict.fromkeys(("dry_run", "resume", "start_over", "full_refresh"), False)
    report = levada_engine.run(job, params={"table": "people"}, **unset, **off)
    assert report.written == report["written"] == 1
    assert Path("people.csv").read_text() == "id,name\n1,Ana\n"
    with pytest.raises(levada_engine.RunFailed) as failure:
        levada_engine.run(job, params={"table": "absent"})
    assert failure.value.report.status == "failed"
    with pytest.raises(JobError):
        levada_engine.run({"steps": [{"read": "nothing"}]})


def test_every_name_that_users_were_shown_imports():
    lines = (HERE / "names.txt").read_text().splitlines()
    rows = [line.split() for line in lines if line and not line.startswith("#")]
    names = [f"{module}:{name}" for module, *members in rows for name in members]
    missing = []
    for name in names:
        try:
            pkgutil.resolve_name(name)
        except (ImportError, AttributeError):
            missing.append(name)
    assert names and not missing
