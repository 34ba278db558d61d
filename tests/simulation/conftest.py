import pytest

from tests.simulation.history import Services


@pytest.fixture(scope="module")
def services():
    with Services() as found:
        yield found
