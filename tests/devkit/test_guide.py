import re
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from levada_devkit import conformance
from tests.devkit.helper import blocks, install, run_tests

GUIDE = Path(__file__).parents[2] / "docs/plugins.md"


def test_the_first_reader_installs_copies_and_conforms(levada, tmp_path):
    reader, tests = blocks(GUIDE, "python")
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


@pytest.mark.parametrize(
    "suite", [name for name in conformance.__all__ if re.fullmatch(r"\w+Suite", name)]
)
def test_it_lists_each_suites_promises(suite):
    (row,) = re.findall(rf"^\| `{suite}` .*\|(.*)\|$", GUIDE.read_text("utf-8"), re.MULTILINE)
    names = dir(getattr(conformance, suite))
    promises = {name.removeprefix("promise_") for name in names if name.startswith("promise_")}
    assert set(re.findall(r"`(\w+)`", row)) - {"path"} == promises - {"options"}
