from functools import cache

import pytest

from levada_devkit.conformance import serving
from tests import servers
from tests.storage.conftest import loopback_only, server  # noqa: F401 (fixtures)


@pytest.fixture(scope="session")
def database_server():
    """Starts "postgres" or "mariadb" when it is first needed, and gives it with a database."""

    @cache
    def start(name):
        running = servers.shared(getattr(servers, name))
        return running, running.database()

    return start


@pytest.fixture
def web(request):
    """Gives the suite the `address` of a server that calls its `answer`."""
    with serving(request.instance.answer) as running:
        request.instance.address = running.url
        yield
