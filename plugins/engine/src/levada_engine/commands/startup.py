"""Spares a command the work that its libraries do for an interactive programmer."""

import os
import sys
from collections import defaultdict
from types import ModuleType


def skip_arrow_docstrings() -> None:
    """On import, pyarrow.compute parses a hundred docstrings to word its own: a tenth of a short
    run. It has no switch for that, so its parser is one that finds no sections. A test pins it."""
    parser = ModuleType("pyarrow.vendored.docscrape")
    parser.NumpyDocString = lambda _: defaultdict(list)  # type: ignore[attr-defined]
    sys.modules.setdefault(parser.__name__, parser)


def keep_to_the_cores() -> None:
    """Arrow sizes its thread pool by this variable, or else by the whole host."""
    from levada_toolkit.machine import cores

    if cores() != os.cpu_count():
        os.environ.setdefault("OMP_NUM_THREADS", str(cores()))
