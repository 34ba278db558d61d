import pytest

from tests.workflow.support import mapping, put, serving


@pytest.fixture
def api():
    with serving() as api:
        yield api


@pytest.fixture(autouse=True)
def jobs(isolated):
    """`good.yaml` copies two rows to `${to}.csv`; `bad.yaml` fails until late.csv is there."""
    put("two.csv", "id\n1\n2\n")
    mapping("good.yaml", "two.csv", "${to}.csv", params={"to": "good"})
    mapping("bad.yaml", "late.csv", "bad.csv")
