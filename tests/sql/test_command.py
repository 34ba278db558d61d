"""Through the installed command."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from levada.errors import JobError
from tests.sql.helper import failure, run, source

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"


def test_copy_a_whole_database(levada, lite, pg, my):
    lite.sql(
        "CREATE TABLE a (id INTEGER PRIMARY KEY, n TEXT NOT NULL)", "INSERT INTO a VALUES (1, 'x')"
    )
    lite.sql("CREATE TABLE b (day DATE)")
    levada("copy", lite.url, pg.url.replace("postgresql:", "postgres:"))
    done = levada("copy", pg.url, my.url.replace("mysql:", "mariadb:"), "--json")
    assert (done.report["written"], my.tables()) == (1, ["a", "b"])
    assert [column[2:4] for column in my.sql("DESCRIBE a")] == [("NO", "PRI"), ("NO", "")]
    assert my.sql("DESCRIBE b")[0][1] == "date"


def test_a_missing_driver_is_named(levada):
    source("a\n1\n")
    done = levada("copy", "in.csv", "mssql+pyodbc://user:hunter2hunter2@127.0.0.1:1/db", code=2)
    assert "pyodbc" in done.stderr and "hunter2" not in done.stderr


@pytest.mark.parametrize(
    "url",
    [
        "shop.db",
        "sqlite://",
        "nosuch://127.0.0.1/db",
        "postgresql://127.0.0.1/db?x=1",
        "mysql://127.0.0.1/db?x=1",
    ],
)
def test_a_bad_url_is_an_invalid_job(url):
    with pytest.raises(JobError, match="url"):
        run(source("a\n1\n"), {"write": "sql", "url": url})


@pytest.mark.parametrize("engine", ["postgres", "mysql"])
def test_a_wrong_password_is_not_shown(new_database, engine):
    db = new_database(engine)
    report = db.load("a\n1\n", url=db.url.replace("throwaway", "mistaken"))
    assert "levada" in failure(report) and "mistaken" not in str(report.to_dict())


def test_native_paths_do_not_import_sqlalchemy():
    source("a\n1\n")
    script = (
        "import sys, levada_engine; levada_engine.write([{'a': 1}], 'sqlite:///a.db', table='t');"
        "print(sorted({'sqlalchemy', 'psycopg', 'pymysql'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"


def test_the_examples(levada, pg, tmp_path):
    for path in EXAMPLES.glob("sql-*"):
        shutil.copy(path, tmp_path)
    levada("run", "sql-upsert.yaml")
    environment = {"WAREHOUSE_URL": pg.url}
    for written in (3, 0):
        assert (
            levada("run", "sql-incremental.yaml", "--json", env=environment).report["written"]
            == written
        )
    assert pg.rows("orders", "id, status") == [(1, "shipped"), (2, "new"), (3, "new")]
