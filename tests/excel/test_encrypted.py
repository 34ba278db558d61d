import os
import pty
import subprocess
from io import BytesIO
from pathlib import Path

import pytest
from msoffcrypto.format.ooxml import OOXMLFile

from tests.conftest import LEVADA
from tests.excel.helper import book, failure, records

PASSWORD = "open-sesame-42"
JOB = """
steps:
  - {read: excel, path: in.xlsx, password: "%s", types: {wages: integer}}
  - {write: json, path: out.jsonl}
"""


def encrypt(rows, password=PASSWORD):
    plain = BytesIO()
    book(rows, plain)
    with open("in.xlsx", "wb") as file:
        OOXMLFile(plain).encrypt(password, file)


def everything_kept():
    folders = (Path(os.environ["LEVADA_HOME"]), Path("spool"))
    return b"".join(p.read_bytes() for folder in folders for p in folder.rglob("*") if p.is_file())


def test_the_password_comes_from_the_environment(monkeypatch):
    encrypt([["a"], [1]])
    assert "is encrypted" in failure()
    monkeypatch.setenv("BOOK", "wrong-one")
    assert "does not open" in failure(password="${env:BOOK}")
    monkeypatch.setenv("BOOK", PASSWORD)
    assert records(password="${env:BOOK}") == [{"a": 1}]


def test_a_literal_password_is_refused(levada):
    Path("job.yaml").write_text(JOB % PASSWORD)
    done = levada("run", "job.yaml", code=2)
    assert "${env:NAME}" in done.stderr and PASSWORD not in done.stderr


@pytest.mark.parametrize("bad", ["classified-two", "#N/A"])
def test_a_failed_run_keeps_nothing_decrypted(levada, bad):
    encrypt([["classified-title"], ["who", "wages"], ["classified-one", 1], ["classified", bad]])
    Path("job.yaml").write_text(JOB % "${env:BOOK}")
    done = levada("run", "job.yaml", code=1, env={"BOOK": PASSWORD, "LEVADA_SPOOL": "spool"})
    assert "rejected 1" in done.stderr
    assert b"classified" not in everything_kept() and PASSWORD.encode() not in everything_kept()


def test_a_terminal_is_asked_for_the_password():
    encrypt([["a"], [1]])
    ours, theirs = pty.openpty()
    command = [LEVADA, "copy", "in.xlsx", "out.jsonl"]
    with subprocess.Popen(command, stdin=theirs, stderr=theirs, start_new_session=True) as process:
        os.close(theirs)
        shown = b""
        while b"Password for in.xlsx" not in shown:
            shown += os.read(ours, 1000)
        os.write(ours, f"{PASSWORD}\n".encode())
    os.close(ours)
    assert process.returncode == 0
    assert Path("out.jsonl").read_text() == '{"a":1}\n'


def test_a_merely_write_protected_workbook_needs_no_password():
    encrypt([["a"], [1]], "VelvetSweatshop")
    assert records() == [{"a": 1}]
