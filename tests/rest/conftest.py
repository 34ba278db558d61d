import pytest

from levada_toolkit import retry
from tests.rest.server import Api


@pytest.fixture
def serve():
    started = []

    def start(answer, tls=None):
        started.append(Api(answer, tls))
        return started[-1]

    yield start
    for api in started:
        api.shutdown()
        api.server_close()


@pytest.fixture(autouse=True)
def short_backoff(monkeypatch):
    monkeypatch.setattr(retry, "_FIRST_WAIT_SECONDS", 0.002)
