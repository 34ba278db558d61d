import pytest
from sqlalchemy.dialects import registry

from tests import servers
from tests.sql.helper import Database

# The path for other databases, on real ones under names that have no native path.
registry.register("plainsqlite", "sqlalchemy.dialects.sqlite.pysqlite", "dialect")
registry.register("plainpostgresql", "sqlalchemy.dialects.postgresql.psycopg", "dialect")


@pytest.fixture(scope="session")
def postgres_server():
    with servers.postgres() as server:
        yield server


@pytest.fixture(scope="session")
def mysql_server():
    with servers.mariadb() as server:
        yield server


@pytest.fixture
def new_database(request, tmp_path):
    def make(engine):
        if engine in ("sqlite", "duckdb"):
            return Database(engine, f"{engine}:///{tmp_path}/{len(list(tmp_path.iterdir()))}.db")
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
    return new_database("duckdb")


@pytest.fixture
def pg(new_database):
    return new_database("postgres")


@pytest.fixture
def my(new_database):
    return new_database("mysql")
