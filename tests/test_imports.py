"""No module imports itself by way of others, not even within a function or for types alone."""

import subprocess
import sys
import tomllib

import grimp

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


def test_arrow_works_without_its_docstring_parser():
    code = (
        "import sys; from levada_engine.commands.startup import skip_arrow_docstrings\n"
        "skip_arrow_docstrings(); import pyarrow.compute as pc\n"
        "print(pc.round([1.26], ndigits=1)[0], 'ndigits' in pc.round.__doc__.partition('---')[2])"
    )
    shown = subprocess.check_output([sys.executable, "-Werror", "-c", code], text=True)
    assert shown == "1.3 False\n"
