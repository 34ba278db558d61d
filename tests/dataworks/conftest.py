import pytest

from tests.rest.server import Api


@pytest.fixture
def api():
    """Starts a loopback API from a reply, or a function that gives one."""
    started = []

    def start(answer):
        started.append(Api(answer))
        return started[-1]

    yield start
    for server in started:
        server.shutdown()
        server.server_close()
