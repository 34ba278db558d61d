import pytest

from tests import servers
from tests.capture.helper import Source
from tests.sql.conftest import lite, mysql_server, new_database  # noqa: F401
from tests.sql.helper import Database

# So that a small transaction is sent before its commit, and a slow reader is dropped.
SETTINGS = ("wal_level=logical", "logical_decoding_work_mem=64kB", "wal_sender_timeout=2s")


@pytest.fixture(scope="session")
def logging_server():
    with servers.postgres(settings=SETTINGS) as server:
        yield server


@pytest.fixture
def source(logging_server):
    yield (made := Source("postgres", logging_server.database(), logging_server))
    made.sql(
        "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE NOT active"
    )


@pytest.fixture
def target(logging_server):
    return Database("postgres", logging_server.database(), logging_server)


@pytest.fixture
def postgres_server(logging_server):
    return logging_server
