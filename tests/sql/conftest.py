from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from sqlalchemy.dialects import registry

from tests import servers
from tests.sql.helper import Database

# The path for other databases, on real ones under names that have no native path.
registry.register("plainsqlite", "sqlalchemy.dialects.sqlite.pysqlite", "dialect")
registry.register("plainmysql", "sqlalchemy.dialects.mysql.pymysql", "dialect")
registry.register("plainpostgresql", "sqlalchemy.dialects.postgresql.psycopg", "dialect")


@pytest.fixture(scope="session")
def postgres_server():
    return servers.shared(servers.postgres)


@pytest.fixture(scope="session")
def mysql_server():
    return servers.shared(servers.mariadb)


@cache
def _empty_duckdb():
    with TemporaryDirectory() as folder:
        servers.duckdb(path := Path(folder, "empty.db")).close()
        return path.read_bytes()


@pytest.fixture
def new_database(request, tmp_path):
    def make(engine, held=True):
        """DuckDB takes longer to open and close a file than to load it, so the test holds it open.
        tests/duckdb and the conformance kit check runs that have the file to themselves."""
        if engine in ("sqlite", "duckdb"):
            path = tmp_path / f"{len(list(tmp_path.iterdir()))}.db"
            path.write_bytes(_empty_duckdb() if engine == "duckdb" else b"")
            database = Database(engine, f"{engine}:///{path}")
            if engine == "duckdb" and held:
                database.holding.enter_context(database.connect())
                request.addfinalizer(database.holding.close)
            return database
        server = request.getfixturevalue(f"{engine}_server")
        return Database(engine, server.database(), server)

    return make


@pytest.fixture(params=["sqlite", "postgres", "mysql", "duckdb"])
def db(request, new_database):
    return new_database(request.param)


@pytest.fixture
def lite(new_database):
    return new_database("sqlite")


@pytest.fixture
def duck(new_database):
    return new_database("duckdb", held=False)


@pytest.fixture
def pg(new_database):
    return new_database("postgres")


@pytest.fixture
def my(new_database):
    return new_database("mysql")
