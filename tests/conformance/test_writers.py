import sys
from datetime import UTC
from functools import cache, cached_property

import httpx
import openpyxl
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

from levada_devkit.conformance import WriterSuite
from levada_devkit.conformance.samples import by_id
from levada_toolkit.paths import decode
from tests.conformance.databases import DuckDb, MariaDb, Postgres, Sqlite
from tests.lakes.formats import FORMATS


class FileSuite(WriterSuite):
    @property
    def path(self):
        return self.folder / f"records.{self.extension}"

    def options(self):
        return {"path": self.path}

    def stored(self):
        return self.parsed() if self.path.exists() else []


class TestCsv(FileSuite):
    component = extension = "csv"

    def parsed(self):
        as_written = pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(self.table([]).schema.names, pa.string()),
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        )
        lines = pyarrow.csv.ParseOptions(newlines_in_values=True)
        return pyarrow.csv.read_csv(self.path, None, lines, as_written).to_pylist()


class TestJson(FileSuite):
    component = extension = "json"

    def parsed(self):
        return decode(self.path.read_bytes())


class TestAnyFileFormat(TestJson):
    """The kit leaves out for each format what the toolkit does for all."""

    def promises(self):
        return ["second_load", "overlap", "rerun", "killed"]


class TestAFileForEachRun(TestJson):
    def promises(self):
        return ["incremental", "state", "update_state", "rerun", "killed"]

    def options(self):
        return {"path": self.folder / "records-{uuid}.json"}

    def stored(self):
        found = (r for path in self.folder.glob("*.json") for r in decode(path.read_bytes()))
        return sorted(found, key=lambda record: record["id"])


class TestJsonToStandardOutput(WriterSuite):
    component = "json"

    def options(self):
        return {"path": "-"}

    def stored(self):
        return [decode(line) for line in sys.stdout.buffer.getvalue().splitlines()]


class TestParquet(FileSuite):
    component = extension = "parquet"

    def parsed(self):
        return pq.read_table(self.path).to_pylist()


class TestADataSet(WriterSuite):
    component = "parquet"

    def promises(self):
        return [
            "second_load",
            "incremental",
            "read_back",
            "state",
            "update_state",
            "overlap",
            "rerun",
        ]

    def options(self):
        return {"path": self.folder / "lake", "partition_by": ["id"], "mode": "append"}

    def stored(self):
        lake = self.folder / "lake"
        found = pq.read_table(lake).to_pylist() if any(lake.rglob("*.parquet")) else []
        return sorted(found, key=lambda record: record["id"])


class TestExcel(FileSuite):
    component, extension = "excel", "xlsx"

    def parsed(self):
        def value(cell):
            in_utc = cell.is_date and cell.value and "UTC" in cell.number_format
            return cell.value.replace(tzinfo=UTC) if in_utc else cell.value

        names, *rows = openpyxl.load_workbook(self.path, data_only=True).active.iter_rows()
        return [{n.value: value(cell) for n, cell in zip(names, row, strict=True)} for row in rows]


class TestStream(FileSuite):
    component, extension = "stream", "txt"

    def options(self):
        return super().options() | {"header": True, "line_delimiter": "|", "null_value": "~"}

    def parsed(self):
        names, *rows = (line.split("\t") for line in self.path.read_text("utf-8").split("|")[:-1])
        return [{n: None if v == "~" else v for n, v in zip(names, r, strict=True)} for r in rows]


@pytest.mark.usefixtures("web")
class TestRest(WriterSuite):
    component = "rest"

    def setup_method(self):
        self.received = []

    def answer(self, request):
        if request.url.path == "/refusing":
            return httpx.Response(403, text=request.headers["Authorization"])
        self.received += decode(request.content)
        return httpx.Response(201)

    def options(self):
        auth = {"type": "bearer", "token": self.secret}
        return {"url": self.address, "auth": auth, "batch_size": 10}

    def refusing(self):
        return {"url": f"{self.address}/refusing"}

    def stored(self):
        return list(self.received)


class SqlSuite(WriterSuite):
    component = "sql"
    waived = dict.fromkeys(
        ("nested", "second_load", "overlap", "incremental", "rerun", "read_back"),
        "TestSqlite tries the connector, and test_databases.py each engine.",
    )

    def options(self):
        return {"url": self.url, "table": "kit", "mode": "append"}


class TestSqlite(Sqlite, SqlSuite):
    waived = {}


class TestSqliteInSeveralCommits(TestSqlite):
    def options(self):
        return super().options() | {"commit_every": 10}


class TestSqliteUpsert(TestSqlite):
    change = {"mode": "upsert", "keys": ["id"]}

    def promises(self):
        return ["second_load", "overlap", "incremental", "rerun"]

    def options(self):
        return super().options() | self.change


class TestSqliteReplace(TestSqliteUpsert):
    change = {"mode": "replace"}


class TestDuckDb(DuckDb, SqlSuite):
    pass


class TestPostgres(Postgres, SqlSuite):
    pass


class TestMariaDb(MariaDb, SqlSuite):
    waived = SqlSuite.waived | {
        "misfits": "A name that the server refuses is mended, and the report says so."
    }

    def stored(self):
        """The server has no type with a zone, so an instant is kept in UTC."""
        return [
            row | {"instant": row["instant"] and row["instant"].replace(tzinfo=UTC)}
            for row in super().stored()
        ]


class TestIceberg(WriterSuite):
    component, change = "iceberg", {}

    @cached_property
    def _lakes(self):
        return cache(FORMATS[self.component])

    def options(self):
        return self._lakes(self.folder).options | {"mode": "append"} | self.change

    def stored(self):
        lake = self._lakes(self.folder)
        return by_id(lake.library().to_pylist()) if lake.commits() else []


class TestDelta(TestIceberg):
    component = "delta"


class TestDeltaUpsert(TestDelta):
    change = {"mode": "upsert", "keys": ["id"]}

    def promises(self):
        return ["second_load", "overlap", "incremental", "rerun"]
