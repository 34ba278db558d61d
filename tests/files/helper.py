"""Small jobs from file to file, for the tests of the text formats too."""

import json
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import pytest

import levada_engine
from levada.errors import LevadaError
from levada_toolkit.files import text_window


class Loaded(NamedTuple):
    records: list
    report: object

    @property
    def rejects(self):
        return list(levada_engine.rejects(self.report.run))

    @property
    def remarks(self):
        return "\n".join([*self.report.notes, *self.report.warnings])


def save(name, content):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return str(path)


def move(reader, writer, **job):
    steps = [{"name": "source", **reader}, {"name": "target", **writer}]
    return levada_engine.run({"name": "test", "steps": steps, **job})


def load(component, path, **options):
    """The records as JSON Lines give them back. Rejects are allowed."""
    report = move(
        {"read": component, "path": path, **options},
        {"write": "json", "path": ".loaded.jsonl"},
        errors={"max_rejects": None},
    )
    lines = Path(".loaded.jsonl").read_bytes().splitlines()
    return Loaded([json.loads(line, parse_float=Decimal) for line in lines], report)


def failure(action, *arguments, **options):
    with pytest.raises(LevadaError) as caught:
        action(*arguments, **options)
    return str(caught.value)


def small_blocks(size):
    """Puts the edges of blocks into small inputs."""
    return patch.object(text_window, "BLOCK_BYTES", size)
