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


EACH_FIRST = """
import importlib, sys
for name in sys.argv[1:]:
    for loaded in [each for each in sys.modules if each.startswith("levada_toolkit")]:
        del sys.modules[loaded]
    importlib.import_module(f"levada_toolkit.{name}")
"""


def test_a_plugin_may_begin_with_any_part_of_the_toolkit():
    """A package's own imports can close a circle that the graph does not show."""
    folder = ROOT / "plugins/toolkit/src/levada_toolkit"
    packages = [path.parent.name for path in folder.glob("*/__init__.py")]
    names = [*packages, "columns.native", "file_reader", "file_writer", "lake", "object_store"]
    subprocess.run([sys.executable, "-c", EACH_FIRST, *names], check=True)


DEFERRING = """
import inspect, pickle
from levada_engine.commands.startup import import_libraries
import_libraries()
import attrs, pyarrow.compute as pc

@attrs.frozen
class Point:
    x: int
    y: int = 2

class Named(Point): ...

assert not inspect.isfunction(vars(Point)["__eq__"])
assert Named(1) == Named(1, 2) != Point(1) and len({Point(1), Point(1), Point(2)}) == 2
assert inspect.isfunction(vars(Point)["__eq__"])
assert repr(pickle.loads(pickle.dumps(Named(1)))) == "Named(x=1, y=2)"
assert str(inspect.signature(Point)) == "(x: int, y: int = 2) -> None"
assert "round" not in vars(pc) and pc.round([1.26], ndigits=1)[0].as_py() == 1.3
from pyarrow.compute import *
print(*pc.__all__)
"""
ONLY_THE_BUNDLE = """
from levada.registry import registry
for key, (entry,) in list(registry().entries.items()):
    if entry.module.startswith({contributed}):
        del registry().entries[key]
"""


def test_arrow_and_attrs_make_each_function_when_it_is_first_used():
    shown = subprocess.check_output([sys.executable, "-Werror", "-c", DEFERRING], text=True)
    assert {name for name in dir(pc) if name[0] != "_"} <= set(shown.split())


def test_arrow_gets_numpy_and_pandas_only_if_another_plugin_is_installed(tmp_path):
    for name in ("numpy", "pandas"):
        (tmp_path / f"{name}.py").write_text(f"print('{name}'); raise ImportError")
    (tmp_path / "in.csv").write_text("id,name\n1,Ana\n")

    def imported(before):
        code = f"{before}\nfrom levada.cli import main; main()"
        command = [sys.executable, "-c", code, "preview", "in.csv"]
        shown = subprocess.check_output(command, cwd=tmp_path, text=True).split()
        return {"Ana", "numpy", "pandas"} & set(shown)

    contributed = tuple(f"levada_{folder.name}" for folder in (ROOT / "contrib").iterdir())
    assert imported(ONLY_THE_BUNDLE.format(contributed=contributed)) == {"Ana"}
    assert imported("") == {"Ana", "numpy", "pandas"}


def test_a_plain_copy_imports_nothing_that_only_other_jobs_need(tmp_path):
    (tmp_path / "in.csv").write_text("id,name\n1,Ana\n2,Bo\n")
    copy = ["-Ximporttime", "-m", "levada", "copy", tmp_path / "in.csv", tmp_path / "out.csv"]
    log = subprocess.run([sys.executable, *copy], capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "pyarrow.csv" in imported
    libraries = "duckdb httpx pydoc ssl yaml zoneinfo"
    toolkit = "datasets http lakes objects replicas"
    engine = "comparing resume.loads running.deleting running.remembered state.feeds"
    ours = [f"levada_toolkit.{name}" for name in toolkit.split()]
    ours += [f"levada_engine.{name}" for name in engine.split()]
    assert not imported & {*libraries.split(), *ours}
