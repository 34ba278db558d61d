import pytest

from tests.lakes.formats import FORMATS, Delta, Iceberg
from tests.storage.conftest import loopback_only, server  # noqa: F401 (fixtures)


@pytest.fixture(params=FORMATS)
def lake(request, tmp_path):
    return FORMATS[request.param](tmp_path)


@pytest.fixture
def delta(tmp_path):
    return Delta(tmp_path)


@pytest.fixture
def iceberg(tmp_path):
    return Iceberg(tmp_path)
