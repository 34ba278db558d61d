import pytest

from levada.errors import LevadaError
from tests.sql.helper import failure, run


def test_a_server_without_a_logical_log_is_told_what_to_set(pg):
    pg.sql("CREATE TABLE t (id int PRIMARY KEY)")
    steps = pg.reader(capture=True), {"write": "json", "path": "{uuid}.jsonl"}
    with pytest.raises(LevadaError, match="ALTER SYSTEM SET wal_level = logical;"):
        run(*steps, action="connect")
    assert "wal_level is replica" in failure(run(*steps))
    assert pg.sql("SELECT FROM pg_publication") == []
