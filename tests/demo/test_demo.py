import sqlite3
from contextlib import closing


def test_the_demo_can_be_run_twice(levada):
    for _ in range(2):
        shown = levada("demo", anew=True).stdout
    assert "read: rest" in shown and "Harbour Books" in shown
    with closing(sqlite3.connect("demo.db")) as database:
        found = database.execute("SELECT id, customer__address__postcode FROM orders").fetchall()
    assert [row[0] for row in found] == list(range(1, 251))
    assert found[0] == (1, "02110")
