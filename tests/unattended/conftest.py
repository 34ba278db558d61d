from pathlib import Path

import pytest

from tests.rest.conftest import serve, short_backoff  # noqa: F401


@pytest.fixture(autouse=True)
def people(isolated):
    Path("in.csv").write_text("id,name\n1,Ana\n2,Luis\n")
    Path("bad.csv").write_text("id,name\n1,Ana\nPRIVATE,Luis\n")
