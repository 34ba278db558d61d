"""A plugin that cannot load is named with its reason, and harms no other job."""

from importlib.metadata import version
from pathlib import Path

import pytest

PLUGINS = {
    "future": ("levada.v2", "raise SystemExit('it was imported')"),
    "needy": ("levada.v1", "import no_such_library"),
}


@pytest.fixture
def installed(tmp_path):
    for name, (group, source) in PLUGINS.items():
        info = tmp_path / f"levada_{name}-3.1.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Name: levada-{name}\nVersion: 3.1\n")
        (info / "entry_points.txt").write_text(f"[{group}]\nreader.{name} = levada_{name}\n")
        (tmp_path / f"levada_{name}.py").write_text(source)
    Path("a.csv").write_text("id\n1\n")
    return {"PYTHONPATH": str(tmp_path)}


def test_plugins_shows_each_distribution_and_why_it_failed(installed, levada):
    lines = levada("plugins", env=installed).stdout.splitlines()
    by_name = {line.split()[1]: line for line in lines}
    assert "levada-future 3.1" in by_name["future"] and "levada.v2" in by_name["future"]
    assert "levada-needy 3.1" in by_name["needy"] and "no_such_library" in by_name["needy"]
    assert f"levada-csv {version('levada-csv')}" in by_name["csv"]
    assert "failed" not in by_name["csv"]


def test_only_a_job_that_names_another_versions_plugin_is_refused(installed, levada):
    refusal = levada("copy", "a.csv", "-", "--from", "future", env=installed, code=2).stderr
    assert 'reader "future" of levada-future 3.1' in refusal
    assert "made for contract levada.v2; this is levada.v1" in refusal
    assert levada("copy", "a.csv", "-", env=installed).stdout == '{"id":1}\n'
