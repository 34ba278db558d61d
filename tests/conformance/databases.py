"""A database for each promise, reached through its own driver."""

import sqlite3
from contextlib import closing
from urllib.parse import quote

import pytest

from levada_devkit.conformance import text_of
from tests import servers


class Database:
    quote, mark, types = '"', "%s", {}
    selected = "*"

    @pytest.fixture(autouse=True)
    def _empty(self, database_server):
        self.server, self.url = database_server(self.engine)
        self.server.sql(self.url, "DROP TABLE IF EXISTS kit, other, _levada_state")

    def connect(self):
        return self.server.connect(self.url)

    def refusing(self):
        return {"url": self.server.url_of("any", password=quote(self.secret, safe=""))}

    def fill(self, records, table="kit"):
        names = self.table(records[:1]).schema.names
        quoted = (
            self.quote + name.replace(self.quote, 2 * self.quote) + self.quote for name in names
        )
        columns = (f"{q} {self.types.get(n, 'text')}" for n, q in zip(names, quoted, strict=True))
        rows = [[self.bound(value) for value in record.values()] for record in records]
        with closing(self.connect()) as connection:
            cursor = connection.cursor()
            cursor.execute(f"CREATE TABLE IF NOT EXISTS {table} ({', '.join(columns)})")
            cursor.execute("BEGIN")
            marks = ", ".join([self.mark] * len(names))
            if rows:
                cursor.executemany(f"INSERT INTO {table} VALUES ({marks})", rows)
            cursor.execute("COMMIT")

    def bound(self, value):
        return value

    def stored(self):
        with closing(self.connect()) as connection:
            cursor = connection.cursor()
            cursor.execute(self.listing)
            if ("kit",) not in cursor.fetchall():
                return []
            cursor.execute(f"SELECT {self.selected} FROM kit ORDER BY id")
            names = [column[0] for column in cursor.description]
            return [dict(zip(names, row, strict=True)) for row in cursor.fetchall()]


class Postgres(Database):
    engine = "postgres"
    listing = "SELECT tablename FROM pg_tables"
    types = {
        "id": "int",
        "integer": "bigint",
        "huge_integer": "numeric",
        "decimal": "numeric(30, 9)",
        "float": "float8",
        "boolean": "boolean",
        "date": "date",
        "timestamp": "timestamp",
        "instant": "timestamptz",
    }

    def fill(self, records, table="kit"):
        """The server puts a short row into any gap, so the table is sorted afterwards."""
        super().fill(records, table)
        index = f"CREATE INDEX IF NOT EXISTS {table}_id ON {table} (id)"
        self.server.sql(self.url, index, f"CLUSTER {table} USING {table}_id")


class MariaDb(Database):
    engine, quote = "mariadb", "`"
    listing, cannot_hold = "SHOW TABLES", {"emoji_names"}
    types = Postgres.types | {
        "huge_integer": "decimal(65)",
        "float": "double",
        "timestamp": "datetime(6)",
        "instant": "text",
    }

    def bound(self, value):
        return text_of(value) if getattr(value, "tzinfo", None) else value


class Sqlite(Database):
    mark, listing = "?", "SELECT name FROM sqlite_master"
    types = {"id": "integer", "integer": "integer", "float": "real", "boolean": "boolean"}

    @pytest.fixture(autouse=True)
    def _empty(self, tmp_path):
        self.file = tmp_path / "kit.db"
        self.url = f"sqlite:///{self.file}"

    def refusing(self):
        self.file.write_text("not a database " * 100)
        return {}

    def connect(self):
        return sqlite3.connect(self.file, isolation_level=None)

    def bound(self, value):
        is_native = value is None or isinstance(value, int | float)
        return value if is_native and abs(value or 0) <= 2**63 else text_of(value)


class DuckDb(Sqlite):
    listing = "SELECT table_name FROM duckdb_tables()"
    selected = "* REPLACE (instant::VARCHAR AS instant)"  # Its driver would need pytz.
    types = Postgres.types | {"huge_integer": "hugeint"}

    @pytest.fixture(autouse=True)
    def _empty(self, tmp_path):
        self.file = tmp_path / "kit.duckdb"
        self.url = f"duckdb:///{self.file}"

    def connect(self):
        return servers.duckdb(self.file)

    def bound(self, value):
        return None if value is None else text_of(value)
