"""Plugins that were written for 0.1.0: its scaffolds, its guide's reader, and a state keeper."""

import json
import os
import re
import subprocess
import sys
from collections import Counter
from importlib.metadata import version
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from tests.released import world

SCAFFOLDS = sorted(world.STORED.glob("scaffolds/levada-*"))
PLUGINS = [*SCAFFOLDS, world.HERE / "plugins/levada-log", world.HERE / "plugins/levada-ledger"]


@pytest.fixture
def installed(tmp_path):
    return {"PYTHONPATH": world.install(tmp_path / "site", PLUGINS)}


def test_this_version_satisfies_their_dependencies():
    needs = [Requirement(n) for plugin in PLUGINS for n in world.project_of(plugin)["dependencies"]]
    assert {"levada-kernel", "levada-toolkit"} <= {need.name for need in needs}
    assert [need for need in needs if not need.specifier.contains(version(need.name))] == []


def test_each_passes_its_own_tests(installed):
    Path("pytest.ini").touch()
    files = [file for plugin in PLUGINS for file in plugin.rglob("test_*.py")]
    command = [sys.executable, "-m", "pytest", "-v", "-c", "pytest.ini", "--noconftest", *files]
    env = os.environ | installed | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    passed = Counter(re.findall(r"::(Test\w+)::.* PASSED", done.stdout))
    assert len(passed) == 8 and min(passed.values()) >= 4, passed


def test_copy_finds_them_by_extension_and_scheme(installed, levada):
    Path("server.log").write_text("started\nstopped\n")
    levada("copy", "server.log", "old-storage://out/lines.old-writer", env=installed)
    assert Path("out/lines.old-writer").read_text() == '["line"]\n["started"]\n["stopped"]\n'


def test_a_state_keeper_goes_on_from_its_state(installed, upgrade, levada):
    old = upgrade()
    old.database.add_orders({9: ("north", "10:30"), 10: ("south", "11:00")})
    for written in (2, 0):
        report = levada("run", old.jobs / "ledger.yaml", "--json", env=installed).report
        assert report["written"] == written
    records = json.loads((old.jobs / "out/ledger.json").read_bytes())["records"]
    assert sorted(int(record["id"]) for record in records) == list(range(1, 11))
