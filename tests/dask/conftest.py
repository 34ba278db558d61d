import pytest

from levada_dask import cluster
from tests.workflow.support import serving


@pytest.fixture
def api():
    with serving() as api:
        yield api


@pytest.fixture(autouse=True)
def disconnected():
    """A client would keep trying to reach its scheduler's port, long after the test."""
    yield
    while cluster._clients:
        cluster._clients.popitem()[1].close()
