import json
import os
import re
import sys
from contextlib import chdir
from pathlib import Path
from typing import get_args

import jsonschema
import pytest
import yaml

from levada.errors import JobError
from levada_devkit.scaffold import Kind, new_plugin
from tests.devkit.helper import blocks, call, install, run_tests

KINDS = get_args(Kind)


@pytest.fixture(scope="module")
def plugins(tmp_path_factory):
    """A folder with `levada-my-KIND` for each kind."""
    folder = tmp_path_factory.mktemp("plugins")
    with chdir(folder):
        for kind in KINDS:
            new_plugin(f"my-{kind}", kind)
    return folder


@pytest.fixture(scope="module")
def installed(plugins):
    return install(plugins / "site", *plugins.glob("levada-*"))


def test_each_kind_passes_its_own_tests(plugins):
    sources = {"PYTHONPATH": os.pathsep.join(map(str, plugins.glob("levada-*/src")))}
    output = run_tests(*plugins.glob("levada-*/tests"), env=sources, cwd=plugins)
    for kind in KINDS:
        assert len(re.findall(f"TestMy{kind.title()}.* PASSED", output)) >= 4


def test_each_kind_passes_strict_mypy(plugins):
    folders = [*plugins.glob("levada-*/src"), *plugins.glob("levada-*/tests")]
    settings = plugins / "levada-my-reader/pyproject.toml"
    output = call(sys.executable, "-m", "mypy", "--config-file", settings, *folders)
    assert "no issues found in 21 source files" in output


def test_once_installed_each_is_listed_and_in_the_schema(plugins, installed, levada):
    listed = json.loads(levada("plugins", "--json", env=installed).stdout)
    found = {(c["kind"], c["name"], c["distribution"]) for c in listed if "error" not in c}
    assert {(kind, f"my-{kind}", f"levada-my-{kind} 0.1.0") for kind in KINDS} <= found
    schema = jsonschema.Draft202012Validator(json.loads(levada("schema", env=installed).stdout))
    for kind in ("auth", "paginator", "transform"):
        (text,) = blocks(plugins / f"levada-my-{kind}/README.md", "yaml")
        assert schema.is_valid(yaml.safe_load(text))
        assert not schema.is_valid(yaml.safe_load(text.replace(f"my-{kind}", "unknown")))
        Path("job.yaml").write_text(text)
        levada("check", "job.yaml", env=installed | {"API_TOKEN": "dummy"})


def test_once_installed_copy_finds_them_by_extension_and_scheme(installed, levada):
    Path("in.my-reader").write_text("one\ntwo\n")
    levada("copy", "in.my-reader", "my-storage://out/lines.my-writer", env=installed)
    assert Path("out/lines.my-writer").read_text() == '["line"]\n["one"]\n["two"]\n'


def test_once_installed_a_database_is_found_by_its_scheme(installed, levada):
    Path("in.csv").write_text("id,price\n1,1.50\n")
    levada("copy", "in.csv", "my-database:///shop.db", env=installed)
    levada("copy", "my-database:///shop.db", "out.csv", env=installed)
    assert Path("out.csv").read_text() == "id,price\n1,1.50\n"


def test_the_command_writes_a_reader_unless_told_otherwise(levada):
    steps = levada("new-plugin", "levada-acme").stdout
    assert "pip install -e ./levada-acme" in steps
    assert Path("levada-acme/src/levada_acme/reader.py").is_file()
    assert "already exists" in levada("new-plugin", "acme", "--kind", "auth", code=2).stderr


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("../up", "cannot name a plugin"),
        ("Acme", "cannot name a plugin"),
        ("9lives", "cannot name a plugin"),
        ("csv", r'levada-csv [\d.]+ already has a reader named "csv"'),
        ("engine", "levada-engine is installed"),
    ],
)
def test_an_unusable_name_is_refused(name, message):
    with pytest.raises(JobError, match=message):
        new_plugin(name)
    assert not os.listdir()
