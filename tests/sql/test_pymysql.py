"""Pins the undocumented members of PyMySQL that `engines/mysql/internals.py` relies on."""

import ast
import ssl
from contextlib import closing
from pathlib import Path

import pyarrow as pa
import pymysql
import pytest
from pymysql.constants import CLIENT

from levada_sql.connection import address_of
from levada_sql.connection import connect as open_database
from levada_sql.database import Name
from levada_sql.engines.mysql import internals, rows
from levada_toolkit.values import Url
from tests.servers import PASSWORD


def connect(my, read_seconds):
    login = {"host": "127.0.0.1", "port": my.server.port, "user": "levada", "password": PASSWORD}
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    more = {"database": my.url.rpartition("/")[2], "client_flag": CLIENT.LOCAL_FILES}
    opened = internals.Connection(tls, 30, read_timeout=read_seconds, **login, **more)
    assert opened.ctx is tls
    return closing(opened)


@pytest.fixture
def connection(my):
    with connect(my, 60) as opened:
        yield opened


def test_load_data_is_answered_from_memory_and_never_from_a_file(connection):
    cursor = connection.cursor()
    cursor.execute("CREATE TABLE t (n integer)")
    cursor.execute("SET GLOBAL local_infile = ON")
    Path("numbers").write_text("7\n")
    connection.upload = b"1\n" * 200_000
    cursor.execute("LOAD DATA LOCAL INFILE 'numbers' INTO TABLE t")
    cursor.execute("SELECT sum(n) FROM t")
    assert cursor.fetchone() == (200_000,)
    with pytest.raises(RuntimeError, match="local_infile"):
        cursor.execute("LOAD DATA LOCAL INFILE 'numbers' INTO TABLE t")


def test_a_result_tells_signs_and_character_sets(connection):
    query = "SELECT CAST(1 AS UNSIGNED) AS u, -1.50 AS d, x'00' AS b, 'a' AS t"
    connection.cursor().execute(query)
    u, d, b, t = connection.result_columns()
    assert (u.name, u.unsigned, d.unsigned, d.scale) == ("u", True, False, 2)
    assert (b.binary, t.binary) == (True, False)


def test_raw_packets_hold_the_rows_and_the_error_and_leave_the_connection_usable(connection):
    three = "FROM (SELECT 1 AS seq UNION SELECT 2 UNION SELECT 3) AS s"
    (result,) = connection.raw_queries([f"SELECT seq {three}"])
    ((data, starts),) = rows.blocks(result, 1000)
    assert next(rows.fields(data, starts)).to_pylist() == [b"1", b"2", b"3"]
    (overflowing,) = connection.raw_queries([f"SELECT 18446744073709551613 + seq {three}"])
    with pytest.raises(pymysql.Error, match="out of range"):
        list(rows.blocks(overflowing, 1000))
    assert connection.cursor().execute("SELECT 1") == 1


def test_the_timeout_changes_after_the_login(my):
    with connect(my, 0.1) as opened, pytest.raises(pymysql.OperationalError, match="timed out"):
        opened.cursor().execute("SELECT sleep(20)")


def test_no_other_module_reaches_into_it():
    for path in Path(internals.__file__).parent.glob("*.py"):
        reached = {
            node.attr
            for node in ast.walk(ast.parse(path.read_text()))
            if isinstance(node, ast.Attribute) and ast.unparse(node.value) != "self"
            if node.attr[0] == "_" and node.attr[1] != "_" and node.attr != "_replace"
        }
        assert not reached or path.name == "internals.py", path


def test_a_note_fails_an_insertion_that_has_waited(my):
    my.sql("CREATE TABLE t (n decimal(3, 1))")
    with closing(open_database(address_of(Url(my.url)), 60, writes=True)) as db:
        db.begin()
        (column,), failed = db.describe(Name("t")).columns, []
        for text in ("1.5", "1.25", "2.5"):
            db.defer(db.insertion("t", [column], [pa.array([text])]), recover=failed.append)
        db.commit()
    assert (len(failed), list(map(str, sum(my.rows(), ())))) == (1, ["1.5", "2.5"])
