"""Real processes, under caps on memory and CPU time that only a runaway reaches."""

import contextlib
import json
import os
import subprocess
import sys
import threading
import zipfile
import zlib
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import levada_engine
from tests.conftest import LEVADA

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the caps are Linux's")
MB = 1 << 20
# The peak is taken here, as a child of pytest would start out with pytest's own.
CAPPED = """
import resource, subprocess, sys
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
resource.setrlimit(resource.RLIMIT_DATA, (3 << 30, 3 << 30))
code = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL)
print(code, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss >> 10)
"""


class Outcome(NamedTuple):
    code: int
    peak_mb: int
    messages: str


def capped(source, *options, target="out.parquet"):
    command = [LEVADA, "copy", source, target, "--mode", "replace", *options]
    done = subprocess.run(
        [sys.executable, "-S", "-c", CAPPED, *command], capture_output=True, text=True, timeout=300
    )
    return Outcome(*map(int, done.stdout.split()), done.stderr)


def assert_refused(source, message):
    code, peak_mb, messages = capped(source)
    assert (code, message in messages, "Traceback" in messages) == (1, True, False), messages
    assert peak_mb < 800
    assert not os.path.exists("out.parquet")


def wide_objects():
    members = {f"k{n}": 1 for n in range(1000)}
    return json.dumps({f"o{n}": members for n in range(17)}).encode()


PAST_A_LIMIT = {
    "long.jsonl": (lambda: b'{"a":"' + b"x" * 70 * MB + b'"}\n', "limit of 64 MB"),
    "long.json": (lambda: b'[{"a":"' + b"x" * 70 * MB + b'"}]', "limit of 64 MB"),
    "long.csv": (lambda: b"a,b\n1," + b"x" * 70 * MB, "limit of 64 MB"),
    "open.csv": (lambda: b'a,b\n1,2\n1,"' + b"x\n" * 35 * MB, "over 64 MB"),
    "deep.json": (lambda: b'[{"a":' + b"[" * MB + b"]" * MB + b"}]", "nested too deeply"),
    "wide.csv": (lambda: b"a," * 10 * MB + b"\n1,2\n", "16,384 columns"),
    "keys.jsonl": (lambda: b"".join(b'{"k%d":1}\n' % n for n in range(99_999)), "16,384"),
    "flat.json": (wide_objects, "`flatten_depth`"),
}


@pytest.mark.parametrize("name", PAST_A_LIMIT)
def test_a_file_past_a_limit_is_refused(name):
    content, message = PAST_A_LIMIT[name]
    Path(name).write_bytes(content())
    assert_refused(name, message)
    Path(name).unlink()


def test_a_file_that_expands_too_far_is_refused():
    """Parsing up to the limit would take minutes."""
    line = b"{}\n" * (MB // 3)
    Path("bomb.jsonl.zst").write_bytes(pa.compress(line, "zstd", asbytes=True) * 5000)
    assert_refused("bomb.jsonl.zst", "1,000 times its size")


def test_compressed_files_in_an_archive_share_its_limit(monkeypatch):
    monkeypatch.setattr("levada_toolkit.files.compression.FREE_BYTES", MB)
    packed = pa.compress(b'{"a":1' + b" " * (MB // 2) + b"}", "zstd", asbytes=True)
    with zipfile.ZipFile("in.zip", "w") as archive:
        for number in range(5):
            archive.writestr(f"{number}.jsonl.zst", packed)
    steps = [{"read": "json", "path": "in.zip"}, {"write": "csv", "path": "out.csv"}]
    with pytest.raises(levada_engine.RunFailed, match=r"in\.zip expands"):
        levada_engine.run({"steps": steps})


def test_a_workbook_that_expands_too_far_is_refused():
    levada_engine.write([{"a": 1}], "bomb.xlsx")
    with zipfile.ZipFile("bomb.xlsx", "a", zipfile.ZIP_DEFLATED) as book:
        book.writestr("xl/padding.xml", b" " * 130 * MB)
    assert_refused("bomb.xlsx", "unpack")


class Endless(BaseHTTPRequestHandler):
    def do_GET(self):
        packer = zlib.compressobj(wbits=31)
        start, more = (
            packer.compress(data) + packer.flush(zlib.Z_FULL_FLUSH) for data in (b"[", b" " * MB)
        )
        self.send_response(200)
        self.send_header("Content-Encoding", "gzip")
        self.end_headers()
        with contextlib.suppress(OSError):
            self.wfile.write(start + more * 5000)

    def log_message(self, *_):
        pass


def test_a_reply_that_is_too_large_is_refused():
    with HTTPServer(("127.0.0.1", 0), Endless) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        assert_refused(f"http://127.0.0.1:{server.server_port}/a", "larger than 512 MB")


def test_unbuffered_output_that_takes_only_part_of_a_write_fails_the_run():
    Path("in.csv").write_text("id\n" + "12345\n" * 30_000)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    environment = os.environ | {"PYTHONUNBUFFERED": "1"}
    with subprocess.Popen([LEVADA, "copy", "in.csv", "-"], env=environment, **pipes) as process:
        process.stdout.readline()
        process.stdout.close()
    assert process.returncode == 1


def test_many_columns_of_one_name_are_told_apart():
    Path("in.csv").write_text("\n".join(",".join([cell] * 16_000) for cell in "a1"))
    assert capped("in.csv", "-r", "fields=a_16000").code == 0


@pytest.mark.parametrize("form", ['{{"id":{0},{1}}}\n', '{{"id":{0},"o":{{{1}}}}}\n'])
def test_sparse_records_take_bounded_memory(form):
    """As columns, all at once, they would take a gigabyte."""
    rare = ",".join(f'"k{n}":true' for n in range(400))
    lines = (form.format(n, '"k0":false' if n % 50_000 else rare) for n in range(100_000))
    Path("in.jsonl").write_text("".join(lines))
    code, peak_mb, messages = capped("in.jsonl")
    assert (code, peak_mb < 500) == (0, True), (peak_mb, messages)
    last = pq.read_schema("out.parquet").names[-1]
    found = pq.read_table("out.parquet", columns=["id", last])
    assert found["id"].to_pylist() == list(range(100_000))
    assert found.drop_null()["id"].to_pylist() == [0, 50_000]


@pytest.mark.parametrize("as_dictionary", [True, False])
def test_long_text_that_parquet_stores_once_takes_bounded_memory(as_dictionary):
    texts = pa.DictionaryArray.from_arrays([0] * 150, ["x" * 3 * MB])
    options = {"store_schema": as_dictionary, "dictionary_pagesize_limit": 64 * MB}
    pq.write_table(pa.table({"a": texts}), "in.parquet", **options)
    code, peak_mb, messages = capped("in.parquet", target="-")
    assert (code, peak_mb < 450) == (0, True), (peak_mb, messages)


def test_a_long_name_is_not_repeated_for_all_records_at_once():
    Path("in.csv").write_text("n" * 15_000 + ",b\n" + "1,2\n" * 40_000)
    code, peak_mb, messages = capped("in.csv", target="-")
    assert (code, peak_mb < 500) == (0, True), (peak_mb, messages)


def test_a_field_can_be_picked_from_objects_of_countless_keys():
    records = [{"o": {f"k{n}": 0, "Kept": n}} for n in range(20_000)]
    Path("in.json").write_text(json.dumps(records))
    found = levada_engine.read("in.json", fields=["o.kept"]).read_all()
    assert found["o.kept"].to_pylist() == list(range(20_000))


def test_objects_too_deep_to_flatten_stay_json():
    Path("in.json").write_text("[" + '{"a":' * 960 + "1" + "}" * 960 + "]")
    assert capped("in.json").code == 0
    assert pq.read_metadata("out.parquet").num_rows == 1
