import json
import sqlite3
from contextlib import ExitStack, closing
from pathlib import Path

import levada_engine
from tests import servers


class Database:
    """An empty database. Its `sql` takes names in double quotes on every engine."""

    def __init__(self, engine, url, server=None):
        self.engine, self.url, self.server = engine, url, server
        self.holding = ExitStack()  # Close it before another process uses a DuckDB file.
        if server is None:
            self.path = Path(url.partition(":///")[2])

    def connect(self):
        if self.engine == "sqlite":
            return sqlite3.connect(self.path, isolation_level=None)
        if self.engine == "duckdb":
            return servers.duckdb(self.path)
        connection = self.server.connect(self.url)
        if self.engine == "mysql":
            connection.cursor().execute("SET sql_mode = 'ANSI_QUOTES', time_zone = '+00:00'")
        return connection

    def sql(self, *statements):
        with closing(self.connect()) as connection:
            cursor = connection.cursor()
            for statement in statements:
                cursor.execute(statement)
            return list(cursor.fetchall()) if cursor.description else []

    def rows(self, table="t", columns="*"):
        return self.sql(f'SELECT {columns} FROM "{table}" ORDER BY 1')

    def columns(self, table="t"):
        with closing(self.connect()) as connection:
            cursor = connection.cursor()
            cursor.execute(f'SELECT * FROM "{table}" LIMIT 0')
            return [column[0] for column in cursor.description]

    def tables(self, with_state=False):
        catalogue = "SELECT table_name FROM information_schema.tables WHERE table_schema = "
        query = {
            "sqlite": "SELECT name FROM sqlite_master WHERE type = 'table'",
            "postgres": catalogue + "'public'",
            "duckdb": catalogue + "'main'",
            "mysql": catalogue + "database()",
        }
        names = (name for (name,) in self.sql(query[self.engine]))
        return sorted(name for name in names if with_state or name != "_levada_state")

    def as_read(self, text):
        """JSON as `read` gives it from a new column, which in MySQL itself holds text."""
        is_text = self.engine == "mysql" and servers.is_real_mysql()
        return text if is_text else json.loads(text, parse_float=str)

    def reader(self, **options):
        named = options.keys() & {"table", "tables", "query"}
        return {"read": "sql", "url": self.url, **({} if named else {"table": "t"}), **options}

    def writer(self, **options):
        return {"write": "sql", "url": self.url, "table": "t", **options}

    def load(self, records, job=None, request=None, **options):
        return run(source(records), self.writer(**options), job=job, **request or {})

    def read(self, params=None, **options):
        """The records, with each number that has a fraction as its text."""
        out = Path("out.jsonl")
        out.unlink(missing_ok=True)
        report = run(self.reader(**options), {"write": "json", "path": str(out)}, params=params)
        assert report.status == "succeeded", report.error
        return [json.loads(line, parse_float=str) for line in out.read_text().split("\n") if line]


# DuckDB locks the whole file instead, and has neither cascades nor lengths.
NOT_DUCKDB = ["sqlite", "postgres", "mysql"]
LENIENT = {"errors": {"max_rejects": None}}


def source(records):
    """A reader of CSV text, or of records that are dicts or lines of JSON."""
    if isinstance(records, str):
        Path("in.csv").write_text(records, newline="")
        return {"read": "csv", "path": "in.csv"}
    lines = (record if isinstance(record, str) else json.dumps(record) for record in records)
    Path("in.jsonl").write_text("".join(f"{line}\n" for line in lines))
    return {"read": "json", "path": "in.jsonl"}


def run(*steps, job=None, **request):
    return levada_engine.run(
        {"name": "test", "steps": list(steps), **(job or {})}, check=False, **request
    )


def ok(report):
    assert report.status == "succeeded", report.error
    return report


def failure(report):
    assert report.status == "failed"
    return report.error


def copy(source_db, target_db, **options):
    return ok(run(source_db.reader(tables="*"), target_db.writer(table=None, **options)))


def rejected(report):
    """The reason for each reject, by the number at the end of its position."""
    found = levada_engine.rejects(report.run)
    return {int(each["position"].split()[-1]): each["reason"] for each in found}
