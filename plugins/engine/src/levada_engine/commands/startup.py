"""Spares a command the work that its libraries do for an interactive programmer."""

import os
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib import import_module, metadata
from importlib.machinery import PathFinder
from types import ModuleType, SimpleNamespace
from typing import Any

from levada.registry import registry

_NAMED_ON_IMPORT = ["utf8_zero_fill"]  # pyarrow.compute gives it an alias.
_ARROW_THREADS = 4  # Each keeps 10 MB of freed memory, and more would outrun the other stages.


def import_libraries() -> None:
    """What every run needs. A library that is built otherwise than expected is left as it is."""
    if "pyarrow" in sys.modules:
        return
    _defer_attrs_methods()
    with _without_dataframes():
        _defer_arrow_functions()
    arrow = import_module("pyarrow")
    arrow.set_cpu_count(min(arrow.cpu_count(), _ARROW_THREADS))


class _Method:
    """Stands for a method that attrs has written, and has it compiled when it is first used."""

    def __init__(self, name: str, compile_: Callable[[], dict[str, Any]]) -> None:
        self._name, self._compile = name, compile_

    def __get__(self, instance: object, owner: type) -> Any:
        method = self._compile()[self._name]
        for cls in owner.__mro__:
            if vars(cls).get(self._name) is self:
                setattr(cls, self._name, method)
        return method.__get__(instance, owner)


def _defer_attrs_methods() -> None:
    """attrs compiles four methods for each class, and a run calls few of them."""
    builder = getattr(import_module("attr._make"), "_ClassBuilder", None)
    if not (builder and (evaluate := getattr(builder, "_eval_snippets", None))):
        return

    def compiled(cls: type, snippet: Any) -> dict[str, Any]:
        alone = SimpleNamespace(_cls=cls, _script_snippets=[snippet], _cls_dict={})
        evaluate(alone)
        return alone._cls_dict  # type: ignore[no-any-return]

    def defer(self: Any) -> None:
        for snippet in self._script_snippets:
            (name,) = re.findall(r"(?m)^def (\w+)", snippet[0])
            self._cls_dict[name] = _Method(name, partial(compiled, self._cls, snippet))

    builder._eval_snippets = defer
    try:
        import_module("attrs").make_class("Trial", ["value"], slots=True)(value=0)
    except Exception:
        builder._eval_snippets = evaluate


@contextmanager
def _without_dataframes() -> Iterator[None]:
    """pyarrow imports numpy and pandas if it finds them, which takes as long as a short run.
    It looks only once, so they are hidden only if no code but Levada's will use it."""
    if not (PathFinder.find_spec("numpy") and _is_only_levada()):
        yield
        return

    def deny(name: str, *_: object) -> None:
        if name in ("numpy", "pandas"):
            raise ModuleNotFoundError(name)

    sys.meta_path.insert(0, finder := SimpleNamespace(find_spec=deny))
    try:
        yield
        import_module("pyarrow").array([0])  # It looks for pandas on first use.
    finally:
        sys.meta_path.remove(finder)


def _is_only_levada() -> bool:
    """Whether every installed plugin is the bundle's, and every SQL dialect SQLAlchemy's own."""
    try:
        bundled = {re.split(r"[^\w-]", each)[0] for each in metadata.requires("levada") or ()}
    except metadata.PackageNotFoundError:
        return False
    owners = {entry.dist for entries in registry().entries.values() for entry in entries}
    is_bundled = all(owner and owner.name in bundled for owner in owners)
    return is_bundled and not metadata.entry_points(group="sqlalchemy.dialects")


def _defer_arrow_functions() -> None:
    """On import, pyarrow.compute wraps and documents 300 functions: a seventh of a short run. It
    has no switch for that, so it is shown none, and wraps each when it is first asked for."""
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
