"""No module imports itself by way of others, not even within a function or for types alone."""

import subprocess
import sys
import tomllib

import grimp
import pyarrow.compute as pc

from tests.bench.measure import ROOT

# A context hands out storages, whose methods take a context.
KNOWN = ["levada.contract.component levada.contract.storage"]


def circles(graph):
    """The largest groups of modules in which each leads to all the others."""
    upstream = {module: graph.find_upstream_modules(module) for module in graph.modules}
    groups = ({m for m in upstream[one] if one in upstream[m]} | {one} for one in upstream)
    return {frozenset(group) for group in groups if len(group) > 1}


def test_there_is_no_import_circle():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
    graph = grimp.build_graph(*settings["tool"]["importlinter"]["root_packages"], cache_dir=None)
    found = circles(graph)
    assert [sorted(c) for c in found if not any(c <= set(known.split()) for known in KNOWN)] == []


def test_a_circle_within_functions_is_found(tmp_path, monkeypatch):
    (package := tmp_path / "ring").mkdir()
    sources = {
        "__init__": "",
        "a": "import ring.b",
        "b": "def f():\n  import ring.a",
        "c": "import ring.a",
    }
    for name, source in sources.items():
        (package / f"{name}.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    assert circles(grimp.build_graph("ring", cache_dir=None)) == {frozenset({"ring.a", "ring.b"})}


def test_arrow_wraps_each_function_when_it_is_first_used():
    code = (
        "from levada_engine.commands.startup import import_arrow\n"
        "import_arrow(); import pyarrow.compute as pc; assert 'round' not in vars(pc)\n"
        "assert pc.round([1.26], ndigits=1)[0].as_py() == 1.3\n"
        "from pyarrow.compute import *; print(*pc.__all__)"
    )
    shown = subprocess.check_output([sys.executable, "-Werror", "-c", code], text=True)
    assert {name for name in dir(pc) if name[0] != "_"} <= set(shown.split())


def test_a_plain_copy_imports_nothing_that_only_other_jobs_need(tmp_path):
    (tmp_path / "in.csv").write_text("id,name\n1,Ana\n2,Bo\n")
    copy = ["-Ximporttime", "-m", "levada", "copy", tmp_path / "in.csv", tmp_path / "out.csv"]
    log = subprocess.run([sys.executable, *copy], capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "pyarrow.csv" in imported
    libraries = "duckdb httpx pydoc ssl yaml"
    toolkit = "datasets http lakes objects replicas"
    engine = "comparing resume.loads running.deleting running.remembered state.feeds"
    ours = [f"levada_toolkit.{name}" for name in toolkit.split()]
    ours += [f"levada_engine.{name}" for name in engine.split()]
    assert not imported & {*libraries.split(), *ours}
