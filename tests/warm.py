"""Imports what a run may need, so that a forked process starts at once."""

import importlib
import pkgutil

from levada.registry import registry

_PLUGINS = "engine toolkit files csv json parquet sql duckdb rest transform workflow"
for _name in _PLUGINS.split():
    _package = importlib.import_module(f"levada_{_name}")
    for _module in pkgutil.walk_packages(_package.__path__, f"levada_{_name}."):
        importlib.import_module(_module.name)
for _name in ("levada.cli", "typer", "pytest", "tests.forked", "tests.simulation.machines"):
    importlib.import_module(_name)
registry()
