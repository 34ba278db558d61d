import re
import sqlite3
from contextlib import closing
from pathlib import Path
from urllib.parse import quote

import pyarrow as pa
import pymysql
import pytest
from sqlalchemy.dialects import registry

from levada_devkit.conformance import Broken, DatabaseSuite
from levada_sql.database import Database
from tests import servers

registry.register("kitpostgresql", "sqlalchemy.dialects.postgresql.psycopg", "dialect")
GUIDE = (Path(__file__).parents[2] / "docs/databases.md").read_text("utf-8")
exec(re.search(r"```python\n(.*?)```", GUIDE, re.DOTALL)[1], guide := {})


class OnServer(DatabaseSuite):
    scheme = None

    @pytest.fixture(autouse=True)
    def _server(self, database_server):
        self.server, self.own_url = database_server(self.program)

    def _renamed(self, url):
        return f"{self.scheme or self.server.scheme}:{url.partition(':')[2]}"

    def url(self):
        return self._renamed(self.own_url)

    def sql(self, statement):
        return self.server.sql(self.own_url, statement)

    def refusing(self):
        return self._renamed(self.server.url_of("any", password=quote(self.secret, safe="")))


class TestPostgres(OnServer):
    component, program = "postgresql", "postgres"


class TestMariaDb(OnServer):
    component, program, cannot_hold = "mysql", "mariadb", {"emoji_names"}


class TestGeneric(OnServer):
    component, program, scheme = "generic", "postgres", "kitpostgresql"


class TestSqlite(DatabaseSuite):
    component = "sqlite"

    def url(self):
        return f"{self.component}:///{self.folder}/kit.db"

    def connect(self):
        return sqlite3.connect(self.folder / "kit.db", isolation_level=None)

    def sql(self, statement):
        with closing(self.connect()) as connection:
            return connection.execute(statement).fetchall()


class TestDuckDb(TestSqlite):
    component = "duckdb"

    def connect(self):
        return servers.duckdb(self.folder / "kit.db")


# The role's defaults, on real servers: with every switch off, on, and where DDL commits.


class TestTheGuidesWarehouse(OnServer):
    component, program, scheme = guide["Acme"], "postgres", "acme"


class Capable(guide["Acme"]):
    """With all that the defaults can use."""

    savepoints = atomic_ddl = temporary_tables = True


class TestWithEverySwitchOn(TestTheGuidesWarehouse):
    component = Capable
    waived = dict.fromkeys(("nested", "read_back"), "No switch has a say in it.")


class CommitsOnDdl(Database):
    """MariaDB, known only by standard SQL."""

    scheme, driver, current_schema = "acme", pymysql, "database()"
    reading = "START TRANSACTION READ ONLY"
    types = {"bigint": pa.int64(), "decimal": pa.decimal128(38, 0), "longtext": pa.string()}
    types["varchar"] = pa.string()

    def connect(self):
        at = self.address
        login = {"user": at.user, "password": at.password, "database": at.database}
        modes = "ANSI_QUOTES,STRICT_ALL_TABLES"
        return pymysql.connect(
            host=at.host, port=at.port, sql_mode=modes, ssl_disabled=True, autocommit=True, **login
        )

    def new_column(self, name, field, values, keys=0, width=0):
        column = super().new_column(name, field, values)
        return self.column_of(name, "varchar(99)") if keys and column.kind == "text" else column


class TestWhereDdlCommits(OnServer):
    component, program, scheme, cannot_hold = CommitsOnDdl, "mariadb", "acme", {"emoji_names"}


def mistyping(self, *given):
    rows = Capable.encode(self, *given)
    return [[v.replace("1", "2") if isinstance(v, str) else v for v in row] for row in rows]


def broken(**members):
    return type("Faulty", (Capable,), {"__doc__": "It has one fault."} | members)


@pytest.mark.parametrize(
    ("promise", "engine"),
    [
        ("misfits", broken(wanted=lambda self, field, column: None)),
        ("failure", broken(rollback=lambda self: self.execute("COMMIT"))),
        (
            "many_rows",
            broken(send=lambda self, *given: Capable.send(self, *given[:2], given[2][1:])),
        ),
        ("rerun", broken(begin=lambda self: None)),
        ("read_back", broken(encode=mistyping)),
        ("nested", broken(encode=mistyping)),
        ("upsert", broken(update_from=lambda self, merge, on: "SELECT 1 WHERE false")),
        ("values", broken(types={"real": pa.float64(), "bigint": pa.int64(), "text": pa.string()})),
    ],
)
def test_the_suite_catches_a_faulty_engine(database_server, promise, engine):
    suite = TestWithEverySwitchOn()
    suite.component, (suite.server, suite.own_url) = engine, database_server("postgres")
    with pytest.raises(Broken, match=promise):
        suite.test_keeps(promise)
