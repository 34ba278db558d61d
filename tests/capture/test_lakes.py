"""Changes that go to a table format, whose commit carries the position in the log."""

from tests.lakes.formats import Delta


def test_a_delta_table_follows_inserts_updates_deletes_and_a_truncate(source, tmp_path):
    lake = Delta(tmp_path)

    def after(*statements):
        for statement in statements:
            source.sql(statement)
        lake.load(source.reader(table="t"), mode="mirror")
        return lake.pairs()

    made = "CREATE TABLE t (id int PRIMARY KEY, v text)", "INSERT INTO t VALUES (1, 'a'), (2, 'b')"
    assert after(*made) == [(1, "a"), (2, "b")]
    assert after("DELETE FROM t WHERE id = 1", "UPDATE t SET id = 3, v = null") == [(3, None)]
    assert after("TRUNCATE t") == []
    assert after("INSERT INTO t VALUES (4, 'd')") == [(4, "d")]
