import json
import re
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from levada import contract
from levada_devkit import conformance
from tests.devkit.helper import blocks, install, run_tests

DOCS = Path(__file__).parents[2] / "docs"
GUIDE, CONTRACT, KIT = DOCS / "plugins.md", DOCS / "contract.md", DOCS / "conformance.md"


def test_the_first_reader_installs_copies_and_conforms(levada, tmp_path):
    (reader,), (tests,) = blocks(GUIDE, "python"), blocks(KIT, "python")
    Path("levada_log.py").write_text(reader)
    Path("pyproject.toml").write_text(blocks(GUIDE, "toml")[0])
    installed = install(tmp_path / "site", tmp_path)
    Path("server.log").write_text("started\nstopped\n")
    levada(*blocks(GUIDE, "sh")[0].split()[1:], env=installed)
    with closing(sqlite3.connect("logs.db")) as database:
        lines = database.execute("SELECT line FROM server").fetchall()
    assert lines == [("started",), ("stopped",)]
    Path("test_log.py").write_text(tests)
    assert "[values] PASSED" in run_tests("test_log.py", env=installed)


def test_the_writer_conforms():
    exec(blocks(CONTRACT, "python")[0], guide := {})

    class Suite(conformance.WriterSuite):
        component = guide["InboxWriter"]

        def options(self):
            return {"folder": self.folder}

        def stored(self):
            lines = (
                line
                for path in self.folder.glob("*.jsonl")
                for line in path.read_bytes().splitlines()
            )
            return sorted(map(json.loads, lines), key=lambda record: int(record["id"]))

    for promise in Suite().promises():
        Suite().test_keeps(promise)


@pytest.mark.parametrize(
    "role",
    [
        "Component",
        "Context",
        "Reader",
        "Writer",
        "StateKeeper",
        "Stream",
        "DeliveryLog",
        "Receipt",
        "Transform",
        "Storage",
        "Auth",
        "Paginator",
    ],
)
def test_it_names_each_member_of_the_contract(role):
    cls = getattr(contract, role)
    members = {name.rstrip("_") for name in (*vars(cls), *cls.__annotations__) if name[0] != "_"}
    named = re.findall(r"`(?:\w+\.)?(\w+)[`(]", CONTRACT.read_text("utf-8"))
    assert members - {"kind", *named} == set()


@pytest.mark.parametrize(
    "suite", [name for name in conformance.__all__ if re.fullmatch(r"\w+Suite", name)]
)
def test_it_lists_each_suites_promises(suite):
    (row,) = re.findall(rf"^\| `{suite}` .*\|(.*)\|$", KIT.read_text("utf-8"), re.MULTILINE)
    names = dir(getattr(conformance, suite))
    promises = {name.removeprefix("promise_") for name in names if name.startswith("promise_")}
    assert set(re.findall(r"`(\w+)`", row)) - {"path"} == promises - {"options"}
