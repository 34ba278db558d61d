"""Runs transforms between small files."""

import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

import levada_engine

FORMATS = {"csv": "csv", "jsonl": "json", "parquet": "parquet"}


def source(name, content, **options):
    """A step that reads a new file: Parquet for a table, JSON Lines for objects, else CSV."""
    if isinstance(content, pa.Table):
        extension = "parquet"
        pq.write_table(content, f"{name}.parquet")
    else:
        extension = "jsonl" if content[:1] in "{" else "csv"
        Path(f"{name}.{extension}").write_text(content)
    return {"name": name, "read": FORMATS[extension], "path": f"{name}.{extension}", **options}


def step(transform, **options):
    return {"transform": transform, **{key.rstrip("_"): value for key, value in options.items()}}


class Run:
    """The output, rejects and report of steps whose first may be just the content of `a`."""

    def __init__(self, first, *steps, to="csv", params=None, max_rejects=None):
        self.path = Path(f"out.{to}")
        self.path.unlink(missing_ok=True)
        first = first if isinstance(first, dict) else source("a", first)
        target = {"write": FORMATS[to], "path": str(self.path)}
        job = {"steps": [first, *steps, target], "errors": {"max_rejects": max_rejects}}
        self.report = levada_engine.run(job, params=params)
        self.rejects = list(levada_engine.rejects(self.report.run))

    @property
    def text(self):
        return self.path.read_text()

    @property
    def lines(self):
        return self.text.splitlines()

    @property
    def records(self):
        return [json.loads(line) for line in self.lines]

    @property
    def table(self):
        return pq.read_table(self.path)

    @property
    def reasons(self):
        """The reason for each reject, by the number of its line."""
        return {int(reject["position"].split()[-1]): reject["reason"] for reject in self.rejects}


SPELLINGS = (
    "id,code,price,ok,day,seen,note\n"
    "1,007,1.50,TRUE,31/12/2026,2026-01-01T10:00:00.123456789+02:00, x \n"
    '2,7,2.125,false,1/2/2026,2026-01-01 08:00:00Z,""\n'
    "3,,3,,,,\n"
)
NESTED = (
    '{"id":1,"address":{"city":"Faro","geo":{"lat":1.50}},"tags":["a",1],"mixed":7}\n'
    '{"id":2,"address":{"city":"Porto"},"tags":[],"mixed":"7"}\n'
    '{"id":3,"address":null,"tags":null,"mixed":0.1234567890123456789012345678901234567890123}\n'
)
