import sqlite3
import subprocess
import sys
import tomllib
from contextlib import closing
from importlib.metadata import requires
from pathlib import Path

from packaging.requirements import Requirement

from tests.contrib.sftp_server import serving

ROOT = Path(__file__).parents[2]
BUNDLE = tomllib.loads((ROOT / "contrib/feeds/pyproject.toml").read_text("utf-8"))["project"]
MEMBERS = {Requirement(text).name for text in BUNDLE["dependencies"]}
# The command, as if no other Levada package were installed.
ONLY_MEMBERS = f"""
import importlib.metadata, sys
import levada.cli, levada.registry
installed = list(importlib.metadata.distributions())
levada.registry.distributions = lambda: [d for d in installed if d.name in {MEMBERS}]
sys.modules.update((d.name.replace("-", "_"), None) for d in installed
                   if d.name.startswith("levada-") and d.name not in {MEMBERS})
levada.cli.main()
"""


def bundled(*arguments):
    command = [sys.executable, "-c", ONLY_MEMBERS, *arguments]
    return subprocess.run(command, capture_output=True, text=True)


def test_it_names_every_levada_package_that_its_members_need():
    needs = {Requirement(text).name for member in MEMBERS for text in requires(member)}
    assert {name for name in needs if name.startswith("levada")} <= MEMBERS


def test_its_members_alone_load_xml_from_sftp_into_a_database(tmp_path):
    with serving(tmp_path / "served") as server:
        (server.root / "orders.xml").write_text("<all><order><sku>007</sku></order></all>")
        options = [f"-rstorage.{name}={value}" for name, value in server.options.items()]
        done = bundled("copy", server.url("orders.xml"), "sqlite:///shop.db", *options)
    assert done.returncode == 0, done.stderr
    with closing(sqlite3.connect("shop.db")) as database:
        assert database.execute("SELECT sku FROM orders").fetchall() == [("007",)]
    assert 'no component named "rest"' in bundled("plugins", "rest").stderr
