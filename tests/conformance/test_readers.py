from xml.etree import ElementTree

import httpx
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from levada_devkit.conformance import ReaderSuite, text_of
from levada_engine.memory import Held
from levada_toolkit.json.text import encode
from tests.conformance.databases import DuckDb, MariaDb, Postgres, Sqlite
from tests.lakes.formats import FORMATS
from tests.singer import helper as singer


class FileSuite(ReaderSuite):
    def source(self, records):
        path = self.folder / f"records.{self.extension}"
        self.save(records, path)
        return {"path": path}

    def damaged(self, records):
        path = self.source(records)["path"]
        path.write_bytes(self.cut(path.read_bytes()))
        return {"path": path}

    def cut(self, content):
        return content[: len(content) // 2]


class TestCsv(FileSuite):
    component = extension = "csv"

    def save(self, records, path):
        def cell(value):
            quoted = isinstance(value, str) and '"' + value.replace('"', '""') + '"'
            return quoted or ("" if value is None else text_of(value))

        rows = [self.table(records[:1]).schema.names, *(record.values() for record in records)]
        path.write_bytes("".join(",".join(map(cell, row)) + "\n" for row in rows).encode())

    def cut(self, content):
        return content[: content.index(b"padded", len(content) // 2)]


class TestJson(FileSuite):
    component = extension = "json"
    nests = True

    def save(self, records, path):
        path.write_bytes(encode(records).encode())


class TestJsonLines(FileSuite):
    component, extension = "json", "jsonl"

    def save(self, records, path):
        path.write_bytes("".join(f"{encode(record)}\n" for record in records).encode())

    def cut(self, content):
        return content[:-10]

    def add(self, records):
        with open(self.folder / "records.jsonl", "a", encoding="utf-8") as file:
            file.writelines(f"{encode(record)}\n" for record in records)

    def another(self, records):
        self.save(records, path := self.folder / "other.jsonl")
        return {"path": path}


class TestParquet(FileSuite):
    component = extension = "parquet"
    nests = True

    def save(self, records, path):
        pq.write_table(self.table(records), path, row_group_size=len(records) // 3 or 1)


class TestExcel(FileSuite):
    component, extension = "excel", "xlsx"
    # A cell has 15 digits, milliseconds and no zone, and openpyxl leaves out an empty one.
    cannot_hold = {
        "integer",
        "huge_integer",
        "decimal",
        "float",
        "timestamp",
        "instant",
        "empty_text",
    }

    def save(self, records, path):
        book = openpyxl.Workbook()
        book.active.append(self.table(records[:1]).schema.names)
        for record in records:
            book.active.append(list(record.values()))
        for cell in book.active["B"]:
            cell.data_type = "s" if cell.value else cell.data_type  # Or `=1+1` is a formula.
        book.save(path)


class TestXml(FileSuite):
    component = extension = "xml"
    cannot_hold = {"odd_names", "emoji_names"}

    def save(self, records, path):
        root = ElementTree.Element("rows")
        for record in records:
            row = ElementTree.SubElement(root, "row")
            for name, value in record.items():
                cell = ElementTree.SubElement(row, name)
                if value is None:
                    cell.set("{http://www.w3.org/2001/XMLSchema-instance}nil", "true")
                else:
                    cell.text = text_of(value)
        ElementTree.ElementTree(root).write(path, "utf-8")


class TestMemory(ReaderSuite):
    component, nests = "memory", True
    waived = {"selections": "Only its caller knows where the records are from."}

    def source(self, records):
        return {"records": Held(records)}


class TestStream(ReaderSuite):
    """It stores nothing, so each awkward text becomes a constant column."""

    component = "stream"

    def constants(self, records):
        return [record["text"] for record in records[:10]] + [""]

    def source(self, records):
        columns = [{"type": "string", "value": text} for text in self.constants(records)]
        return {"columns": columns, "count": len(records)}

    def expected(self, records):
        numbered = enumerate(self.constants(records), 1)
        return [{f"column_{number}": text for number, text in numbered}] * len(records)


@pytest.mark.usefixtures("web")
class TestRest(ReaderSuite):
    component, nests = "rest", True

    def answer(self, request):
        records = self.others if "topic" in request.url.params else self.records
        start, size = int(request.url.params["offset"]), len(records) // 3 + 1
        if start and request.url.path == "/damaged":
            return httpx.Response(400, text=f"bad request: {request.url}")
        return httpx.Response(200, text=encode(records[start : start + size]))

    def source(self, records):
        self.records = records
        return {
            "url": self.address,
            "query": {"api_key": self.secret},
            "paginate": {"type": "offset"},
        }

    def damaged(self, records):
        return self.source(records) | {"url": f"{self.address}/damaged"}

    def add(self, records):
        self.records = self.records + records

    def another(self, records):
        self.others = records
        return self.source(self.records) | {"query": {"topic": "other"}}


class SqlSuite(ReaderSuite):
    component = "sql"
    waived = dict.fromkeys(("selections", "rerun"), "No engine has a say; TestSqlite tries it.")

    def source(self, records):
        self.fill(records)
        return {"url": self.url, "table": "kit", "fetch_size": len(records) // 3 + 1}

    def damaged(self, records):
        return {"url": self.url, "table": "kit"} | self.refusing()

    def add(self, records):
        self.fill(records)

    def another(self, records):
        self.fill(records, "other")
        return {"url": self.url, "table": "other"}


class TestDuckDb(DuckDb, SqlSuite):
    pass


class TestSqlite(Sqlite, SqlSuite):
    waived = {}


class TestPostgres(Postgres, SqlSuite):
    pass


class TestMariaDb(MariaDb, SqlSuite):
    pass


class TestSinger(ReaderSuite):
    component, nests = "singer", True

    def source(self, records, name="play.json", **more):
        self.records = records
        lines = (f'{{"type": "RECORD", "stream": "a", "record": {encode(r)}}}\n' for r in records)
        options = singer.play([singer.schema("a"), *lines], path=self.folder / name, **more)
        return options | {"config": options["config"] | {"api_key": self.secret}}

    def damaged(self, records):
        return self.source(records[: len(records) // 2], exit=1)

    def add(self, records):
        self.source(self.records + records)

    def another(self, records):
        return self.source(records, "other.json")


class TestDelta(ReaderSuite):
    component, nests = "delta", True

    def _lake(self, records, name):
        (folder := self.folder / name).mkdir()
        (lake := FORMATS[self.component](folder)).create(self._in_utc(records))
        return lake

    def _in_utc(self, records):
        table = self.table(records)
        instant = pa.timestamp("us", "UTC")
        return table.cast(
            pa.schema(f.with_type(instant) if f.name == "instant" else f for f in table.schema)
        )

    def source(self, records):
        self.lake = self._lake(records, "one")
        return self.lake.options

    def damaged(self, records):
        options = self.source(records)
        for path in self.lake.folder.rglob("*.parquet"):
            path.write_bytes(path.read_bytes()[:-100])
        return options

    def add(self, records):
        self.lake.append(self._in_utc(records))

    def another(self, records):
        return self._lake(records, "other").options


class TestIceberg(TestDelta):
    component = "iceberg"
