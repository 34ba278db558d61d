import pytest

from tests.workflow.support import serving


@pytest.fixture
def api():
    with serving() as api:
        yield api
