import json
import subprocess
import sys

import jsonschema
import pytest

PLUGIN = """
from attrs import frozen
from levada.contract import Reader
from levada.hooks import hookimpl

@frozen
class Ones(Reader):
    '''Yields a one.'''
    def read(self, context, split):
        yield [{"n": 1}]

@hookimpl
def levada_readers():
    return {"ones": Ones}
"""


@pytest.fixture
def install(tmp_path):
    def add(name, code=PLUGIN, group="levada.v1"):
        info = tmp_path / "site" / f"{name}-1.2.dist-info"
        info.mkdir(parents=True)
        (info / "METADATA").write_text(f"Name: {name}\nVersion: 1.2\n")
        entries = f"reader.ones = {name}\nreader.ones.extension.one = {name}\n"
        (info / "entry_points.txt").write_text(f"[{group}]\n{entries}")
        (info.parent / f"{name}.py").write_text(code)
        return {"PYTHONPATH": str(info.parent)}

    return add


def test_a_plugin_is_found_by_its_extension(levada, install):
    assert levada("copy", "x.one", "-", env=install("first")).stdout == '{"n":1}\n'


def test_two_claims_to_a_name_are_both_named(levada, install):
    install("first")
    error = levada("copy", "x.one", "-", env=install("second"), code=2).stderr
    assert "first 1.2 and second 1.2" in error


def test_a_broken_plugin_fails_only_the_jobs_that_name_it(levada, install):
    env = install("broken", "import missing_driver")
    assert "missing_driver" in levada("copy", "x.one", "-", env=env, code=2).stderr
    assert levada("copy", "-", "-", env=env, input='{"a":1}').stdout == '{"a":1}\n'


def test_a_missing_component_lists_the_installed_ones(levada):
    error = levada("copy", "a", "-", "--from", "cvs", code=2).stderr
    assert 'Did you mean "csv"?' in error
    assert "json" in error


def test_help_loads_neither_arrow_nor_a_connector():
    code = (
        "import sys, atexit; atexit.register(lambda: print(*sys.modules, file=sys.stderr));"
        "from levada.cli import main; main()"
    )
    done = subprocess.run([sys.executable, "-c", code, "--help"], capture_output=True, text=True)
    assert "copy" in done.stdout
    loaded = {name.partition(".")[0] for name in done.stderr.split()}
    assert "levada_engine" in loaded
    assert not loaded & {"pyarrow", "levada_csv", "levada_rest", "levada_sql", "httpx", "duckdb"}


def test_the_schema_takes_a_good_job_and_refuses_a_bad_one(levada):
    validator = jsonschema.Draft202012Validator(json.loads(levada("schema").stdout))
    validator.check_schema(validator.schema)
    read = {"read": "rest", "url": "/a", "paginate": {"type": "page", "size": "${n}"}}
    assert validator.is_valid({"steps": [read, {"write": "csv", "path": "a.csv"}]})
    assert not validator.is_valid({"steps": [read, {"write": "csv", "pth": "a.csv"}]})
    assert not validator.is_valid({"steps": [read | {"paginate": {"type": "nope"}}]})
