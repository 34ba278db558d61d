import gzip
import io
import json
import re
from pathlib import Path

import pytest

from tests.dataworks.scripts import PRINT, constants, dataworks, datax, printed, reasons, run
from tests.storage.conftest import loopback_only, server  # noqa: F401


def read(text, **parameter):
    Path("in").write_bytes(text if isinstance(text, bytes) else text.encode())
    return run(datax(("txtfile", {"path": ["in"], **parameter}), PRINT))


def write(reader, **parameter):
    usual = {"path": "out", "fileName": "day", "writeMode": "truncate"}
    return run(datax(reader, ("txtfile", usual | parameter), errorLimit={"record": 0}), check=False)


def outputs():
    return {path.name: path.read_bytes() for path in Path("out").iterdir()}


def test_every_cell_is_text_by_default():
    read('007, 1.50 ," kept ",\\N\n\n,,,\n"a,""b""",NA,2026-03-01T10:00:00Z,\n')
    assert printed() == [
        ["007", "1.50", " kept ", "\\N"],
        ["", "", "", ""],
        ['a,"b"', "NA", "2026-03-01T10:00:00Z", ""],
    ]


def test_columns_are_picked_by_index_and_a_short_row_is_dirty():
    listed = [{"index": 2, "type": "double"}, {"value": "c"}, {"index": 0, "type": "Long"}]
    text = "skipped\n1\n2;x;4.125;more\n\\N;;\\N\n;;1\n3;;1,5\n"
    report = read(text, column=listed, fieldDelimiter=";", skipHeader="true", nullFormat="\\N")
    assert printed() == [["4.125", "c", "2"], ["null", "c", "null"]]
    assert [reason.rpartition(", ")[2] for reason in reasons(report)] == [
        "found 1",
        'found ""',
        'found "1,5"',
    ]


def test_encoding_compression_and_reader_settings():
    config = {"useTextQualifier": False, "trimWhitespace": False, "safetySwitch": False}
    data = gzip.compress('"订单\x01 b\n'.encode("gbk"))
    read(data, compress="gzip", encoding="GBK", fieldDelimiter="\\u0001", csvReaderConfig=config)
    assert printed() == [['"订单', " b"]]


@pytest.mark.parametrize("column", [["*"], [{"index": 0}]])
def test_a_file_of_only_a_header_gives_no_records(column):
    assert read("id,name\n", skipHeader=True, column=column).read == 0


def test_wildcards_reach_across_folders():
    Path("d/a1").mkdir(parents=True)
    for name in ("d/a.txt", "d/a1/b.txt", "d/b.txt", "d/c", "d/cc", "d/ccc"):
        Path(name).write_text(name)
    run(datax(("txtfile", {"path": ["d/a*.txt", "d/c?", "d/a1"]}), PRINT))
    assert printed() == [["d/a.txt"], ["d/a1/b.txt"], ["d/c"], ["d/cc"], ["d/a1/b.txt"]]
    assert "no file" in run(datax(("txtfile", {"path": "d/z*"}), PRINT), check=False).error


def test_a_partition_folder_adds_no_column():
    Path("d/dt=1").mkdir(parents=True)
    Path("d/dt=1/a").write_text("x")
    run(datax(("txtfile", {"path": "d", "column": ["*"]}), PRINT))
    assert printed() == [["x"]]


def test_write_modes_go_by_prefix():
    for mode in ("nonConflict", "append"):
        assert write(constants("old"), writeMode=mode).written == 1
    Path("out/other").touch()
    before = outputs()
    assert sum(bool(re.fullmatch(r"day__[0-9a-f_]{36}", name)) for name in before) == 2
    assert "already exists" in write(constants("new"), writeMode="nonConflict").error
    assert "','" in write(constants("a,b")).error
    assert outputs() == before
    write(constants("new"))
    assert sorted(outputs().values()) == [b"", b"new\n"]


@pytest.mark.parametrize(
    ("parameter", "expected"),
    [
        ({}, b'a"b,null,,2026-03-01 08:05:09\n'),
        ({"fileFormat": "csv", "nullFormat": "\\N"}, b'"a""b",\\N,,2026-03-01 08:05:09\n'),
        ({"nullFormat": "", "dateFormat": "d.M.yy 'at' hh a"}, b'a"b,,,1.3.26 at 08 AM\n'),
        ({"format": "HHmmssSSSXXX", "lineDelimiter": "\r\n"}, b'a"b,null,,080509000+08:00\r\n'),
        (
            {"fieldDelimiter": "||", "header": list("wxyz")},
            b'w||x||y||z\na"b||null||||2026-03-01 08:05:09\n',
        ),
    ],
)
def test_output_formats(parameter, expected):
    Path("in").write_text('a"b,-,,2026-03-01 08:05:09\n')
    listed = [{"index": 0}, {"index": 1}, {"index": 2}, {"index": 3, "type": "date"}]
    reader = "txtfile", {"path": "in", "nullFormat": "-", "column": listed}
    assert write(reader, compress="gzip", **parameter).error is None
    assert list(map(gzip.decompress, outputs().values())) == [expected]


def test_object_stores(server):  # noqa: F811
    port, bucket = server("s3")
    endpoint, keys = f"http://127.0.0.1:{port}", bucket.credentials
    for name in ("dw/out_old", "dw/out/deep", "dw/kept"):
        bucket.put(name, io.BytesIO(b"x,y\n"))
    store = {"endpoint": endpoint, "bucket": "lake"}
    store |= {"accessId": keys["access_key"], "accessKey": keys["secret_key"]}
    writer = store | {"object": "dw/out", "writeMode": "truncate"}
    run(datax(constants("1", "a"), ("oss", writer)))
    assert [key[:8] for key in sorted(bucket.keys("dw/"))] == ["dw/kept", "dw/out__"]
    lake = {"path": "s3://lake", "storage": {"endpoint": endpoint, **keys}}
    Path("connections.yaml").write_text(json.dumps({"lake": lake}))
    single = {"datasource": "lake", "object": "dw/out.csv", "writeSingleObject": True}
    for value in ("old", "b,c"):
        run(dataworks(constants("2", value), ("s3", single)))
    run(dataworks(("oss", {"datasource": "lake", "object": ["dw/out*"]}), PRINT))
    assert printed() == [["2", "b,c"], ["1", "a"]]
