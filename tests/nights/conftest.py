import pytest

from tests.nights import places
from tests.rest.conftest import serve  # noqa: F401 (fixtures)
from tests.sql.conftest import *  # noqa: F403 (fixtures)
from tests.storage.conftest import Store, loopback_only, server  # noqa: F401 (fixtures)
from tests.storage.relay import Relay


@pytest.fixture
def bucket(server):  # noqa: F811
    port, bare = server("s3")
    with Relay(port) as relay:
        yield Store(bare, relay)
        relay.shutdown()


@pytest.fixture
def place(request):
    """Makes a source or a target of some kind."""

    def make(kind):
        if kind == "rest":
            return places.Api(request.getfixturevalue("serve"))
        if kind == "s3":
            return places.Objects(request.getfixturevalue("bucket"))
        if kind in ("jsonl", "csv", "parquet"):
            return places.Files(kind)
        return places.Table(request.getfixturevalue("new_database")(kind))

    return make


@pytest.fixture
def new_home(tmp_path_factory, monkeypatch):
    return lambda: monkeypatch.setenv("LEVADA_HOME", str(tmp_path_factory.mktemp("home")))


@pytest.fixture
def source(place):
    return place("sqlite")


@pytest.fixture
def target(place):
    return place("sqlite")
