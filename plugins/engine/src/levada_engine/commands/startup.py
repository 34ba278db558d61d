"""Spares a command the work that its libraries do for an interactive programmer."""

import os
import sys
from collections import defaultdict
from importlib import import_module
from types import ModuleType, SimpleNamespace
from typing import Any

_NAMED_ON_IMPORT = ["utf8_zero_fill"]  # pyarrow.compute gives it an alias.


def import_arrow() -> None:
    """On import, pyarrow.compute wraps and documents 300 functions: a seventh of a short run. It
    has no switch for that, so it is shown none, and wraps each when it is first asked for.

    A pyarrow that is built otherwise is imported as it is. A test pins this.
    """
    if "pyarrow.compute" in sys.modules:
        return
    parser = ModuleType("pyarrow.vendored.docscrape")
    parser.NumpyDocString = lambda _: defaultdict(list)  # type: ignore[attr-defined]
    sys.modules.setdefault(parser.__name__, parser)
    native: Any = import_module("pyarrow._compute")
    whole = native.function_registry
    few = SimpleNamespace(list_functions=lambda: _NAMED_ON_IMPORT, get_function=native.get_function)
    native.function_registry = lambda: few
    try:
        compute: Any = import_module("pyarrow.compute")
        compute.function_registry, wrap = whole, compute._wrap_function
    except Exception:
        sys.modules.pop("pyarrow.compute", None)
        vars(sys.modules["pyarrow"]).pop("compute", None)
        return
    finally:
        native.function_registry = whole
    names = {name: name for name in whole().list_functions() if not name.startswith("hash_")}
    names |= {"and_": "and", "or_": "or"}

    def wrapped(name: str) -> Any:
        if name == "__all__":
            return [each for each in dir(compute) if not each.startswith("_")]
        if name not in names:
            raise AttributeError(f"module 'pyarrow.compute' has no attribute '{name}'")
        return vars(compute).setdefault(name, wrap(name, native.get_function(names[name])))

    compute.__getattr__, compute.__dir__ = wrapped, lambda: [*vars(compute) | names]


def keep_to_the_cores() -> None:
    """Arrow sizes its thread pool by this variable, or else by the whole host."""
    from levada_toolkit.machine import cores

    if cores() != os.cpu_count():
        os.environ.setdefault("OMP_NUM_THREADS", str(cores()))
