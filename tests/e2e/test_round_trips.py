"""Through a writer and back through its reader, each value returns equal or is a reject."""

import dataclasses
import datetime as dt
import itertools
import json
import math
import shutil
import threading
from contextlib import ExitStack
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

import levada_engine
from levada_toolkit.fit import fit
from levada_toolkit.json.text import encode
from tests.e2e.values import arrow_tables, decoded, is_equal, json_tables
from tests.servers import mariadb, postgres, shared
from tests.toolkit.tables import cells, column

FILES = {"csv": "csv", "json": "json", "jsonl": "json", "parquet": "parquet", "xlsx": "excel"}
DATABASES = ["sqlite", "postgresql", "mariadb", "duckdb"]
_numbers = itertools.count()
sources = st.tuples(st.just("json"), json_tables) | st.tuples(st.just("parquet"), arrow_tables)


def examples(count):
    """Without shrinking, which would take minutes."""
    quiet = list(HealthCheck)
    return settings(max_examples=count, phases=[Phase.generate], suppress_health_check=quiet)


class Store(BaseHTTPRequestHandler):
    """Answers GET with the records that were posted to the same path."""

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.posted.setdefault(self.path, []).append(body.strip()[1:-1])
        self.reply(b"{}")

    def do_GET(self):
        self.reply(b"[" + b",".join(self.server.posted.get(self.path, [])) + b"]")

    def reply(self, body):
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def ends():
    """Gives the steps that write a new target of some kind, and that read it back."""
    urls = {"sqlite": "sqlite:///out.db", "duckdb": "duckdb:///out.duckdb"}
    with ExitStack() as stack:
        api = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Store))
        api.posted = {}
        threading.Thread(target=api.serve_forever, args=(0.01,), daemon=True).start()
        stack.callback(api.shutdown)

        def steps(kind):
            name = f"t{next(_numbers)}"
            if kind in FILES:
                path = {"path": f"{name}.{kind}"}
                return {"write": FILES[kind]} | path, {"read": FILES[kind]} | path
            if kind == "rest":
                url = {"url": f"http://127.0.0.1:{api.server_port}/{name}"}
                return {"write": "rest", "batch_size": 3} | url, {"read": "rest"} | url
            if kind not in urls:
                urls[kind] = shared(postgres if kind == "postgresql" else mariadb).database()
            table = {"url": urls[kind], "table": name}
            return {"write": "sql", "mode": "append"} | table, {"read": "sql"} | table

        yield steps


def saved(source):
    """The table's parts as files in a folder, and its records."""
    kind, parts = source
    shutil.rmtree("in", ignore_errors=True)
    Path("in").mkdir()
    for number, (kinds, records) in enumerate(parts):
        if kind == "json":
            Path(f"in/{number}.json").write_text(encode(records), "utf-8")
        else:
            table = pa.Table.from_pylist(records, pa.schema({"id": pa.int64()} | kinds))
            pq.write_table(table, f"in/{number}.parquet")
    return {"read": kind, "path": "in/"}, [record for _, part in parts for record in part]


def moved(read, write):
    """The ids of the records that were rejected on the way."""
    report = levada_engine.run({"steps": [read, write], "errors": {"max_rejects": 99}})
    rejects = [int(decoded(reject["raw"])["id"]) for reject in levada_engine.rejects(report.run)]
    assert (report.rejected, report.written) == (len(rejects), report.read - len(rejects))
    return rejects


def beyond(kind, records):
    """The ids of the records with a value that no column of this database can hold."""

    def is_beyond(value):
        if kind == "postgresql":
            return isinstance(value, str) and "\0" in value
        return kind == "mariadb" and isinstance(value, float) and not math.isfinite(value)

    return {record["id"] for record in records if any(map(is_beyond, record.values()))}


def read_back(read):
    levada_engine.run({"steps": [read, {"write": "json", "path": "back.json"}]})
    return decoded(Path("back.json").read_text("utf-8"))


def assert_returned(read, records, rejected, chain):
    found = read_back(read)
    assert sorted([record["id"] for record in found] + rejected) == list(range(len(records)))
    for record in found:
        given_record = records[record["id"]]
        assert record.keys() == given_record.keys()
        for name, value in given_record.items():
            tests = [is_equal, *(LEEWAY[kind] for kind in chain if kind in LEEWAY)]
            assert any(test(record[name], value) for test in tests), (name, value, record[name])


def is_equal_in_csv(found, value):
    """A cell does not tell text from the number or boolean that it spells."""
    return isinstance(found, int | Decimal) and is_equal(str(value).strip().lower(), found)


def is_equal_in_excel(found, value):
    """A midnight is a date."""
    return is_equal(f"{found}T00:00:00", value)


LEEWAY = {"csv": is_equal_in_csv, "xlsx": is_equal_in_excel}


@pytest.mark.parametrize("kind", [*FILES, *DATABASES, "rest"])
@examples(6)
@given(source=sources)
def test_a_new_target_returns_every_value(ends, kind, source):
    read, records = saved(source)
    write, back = ends(kind)
    rejected = moved(read, write)
    assert set(rejected) <= beyond(kind, records)
    assert_returned(back, records, rejected, [kind])
    place = back.pop("path", None) or back.pop("url")
    found = levada_engine.diff("in/", place, "id", source_options=read, target_options=back)
    assert (found.same, found.missing) == (len(records) - len(rejected), len(rejected)), found


@pytest.mark.parametrize("kind", DATABASES)
@examples(6)
@given(source=sources)
def test_an_existing_table_takes_a_value_unchanged_or_rejects_it(ends, kind, source):
    read, records = saved(source)
    write, back = ends(kind)
    first, *later = (moved(read | {"path": str(f)}, write) for f in sorted(Path("in").iterdir()))
    assert set(first) <= beyond(kind, records)  # The first file has made the table.
    rejected = [*first, *itertools.chain(*later)]
    assert_returned(back, records, rejected, [kind])


@examples(10)
@given(source=sources, chain=st.permutations([*FILES, "sqlite", "rest"]))
def test_a_chain_of_formats_returns_every_value(ends, source, chain):
    read, records = saved(source)
    for kind in chain[:3]:
        write, back = ends(kind)
        assert not moved(read, write)
        read = back
    assert_returned(read, records, [], chain[:3])


@pytest.mark.parametrize("kind", [*FILES, *DATABASES])
def test_a_table_without_rows_keeps_its_columns(ends, kind):
    write, back = ends(kind)
    moved(saved(("parquet", [({"a b": pa.string()}, [])]))[0], write)
    levada_engine.run({"steps": [back, {"write": "csv", "path": "back.csv"}]})
    assert Path("back.csv").read_text() == ("" if FILES.get(kind) == "json" else "id,a b\n")


@pytest.mark.parametrize("kind", ["csv", "parquet", "xlsx", *DATABASES])
def test_records_without_fields_are_refused_where_they_would_vanish(ends, kind):
    with pytest.raises(levada_engine.RunFailed, match="no fields"):
        moved(saved(("json", [({}, [{}, {}])]))[0], ends(kind)[0])


@pytest.mark.parametrize(
    "records",
    [
        [{"a;b": "x;y"}, {"a;b": "p;q"}],
        [{"a|b": "x|y", "c": "z"}],
        [{"id": 0, "a;b": None, "c": ";"}],
        [{"\ufeffa": 1}],
        [{"n": 1, "a;b": "x", "c": '"\n;\n;'}],
    ],
)
def test_a_csv_file_is_not_mistaken_for_one_of_another_dialect(ends, records):
    write, back = ends("csv")
    moved(saved(("json", [({}, records)]))[0], write)
    assert read_back(back) == records


def test_a_row_of_spaces_and_tabs_returns_from_a_file_that_is_read_row_by_row():
    records = [{"a": "\\", "b": "x"}, {"a": None, "b": " "}]
    levada_engine.write(records, "out.tsv", escape="\\")
    assert levada_engine.read("out.tsv", escape="\\").read_all().to_pylist() == records


def test_a_lone_column_is_not_split_at_its_commas():
    records = [{"a,b": "x,y"}, {"a,b": "z"}]
    levada_engine.write(records, "out.tsv")
    assert levada_engine.read("out.tsv").read_all().to_pylist() == records


@pytest.mark.parametrize("names", [["a"], ["Sales in 2026", "b"]])
def test_blank_records_return_from_a_workbook_until_it_is_saved_again(names):
    records = [dict.fromkeys(names, value) for value in (None, "name", "", " ", None, "x", None)]
    levada_engine.write(records, "out.xlsx")
    assert levada_engine.read("out.xlsx").read_all().to_pylist() == records
    openpyxl.load_workbook("out.xlsx").save("out.xlsx")
    assert levada_engine.read("out.xlsx", header_row=1).read_all().num_rows == 2


@pytest.mark.parametrize("number", [0.1 + 0.2, -2905694030582934.0, 1.7976931348623157e300])
def test_a_float_returns_from_a_workbook_with_every_digit(number):
    levada_engine.write([{"x": number}], "out.xlsx")
    assert float(read_back({"read": "excel", "path": "out.xlsx"})[0]["x"]) == number


def test_python_values_that_an_encoder_would_refuse_or_make_null():
    def subclass(base):
        return type("Own", (base,), {})

    point = dataclasses.make_dataclass("Point", ["x"])(float("nan"))
    values = [Decimal("NaN"), {float("inf")}, point, subclass(float)(1.5), subclass(int)(2)]
    values.append(subclass(dt.datetime)(2026, 3, 1))
    levada_engine.write([dict(zip("abcdef", values, strict=True))], "out.json")
    [record] = json.loads(Path("out.json").read_text())
    assert [*record.values()] == ["NaN", ["Infinity"], {"x": "NaN"}, 1.5, 2, "2026-03-01T00:00:00"]


def test_values_that_arrow_cannot_spell_or_unite():
    far = {"t": pa.array([2**62], pa.timestamp("s")), "d": pa.array([2**30], pa.date32())}
    far["j"] = pa.StructArray.from_arrays([pa.array(['{"a": 1}'], pa.json_())], ["inner"])
    levada_engine.write(pa.table(far), "far.json")
    spelt = {"t": "146138514283-06-19T07:45:04", "d": "2941775-04-07", "j": {"inner": {"a": 1}}}
    assert json.loads(Path("far.json").read_text()) == [spelt]
    parts = [({"t": pa.timestamp(unit)}, [{"id": 0, "t": 2**60}]) for unit in ("ms", "us")]
    assert [r["t"][:8] for r in read_back(saved(("parquet", parts))[0])] == ["36536598", "38504-08"]


def declared(files, wanted, **options):
    """The column `x` of some CSV files as a declared type; a reject is None."""
    Path("in").mkdir()
    for number, texts in enumerate(files):
        Path(f"in/{number}.csv").write_text("".join(f'"{cell}"\n' for cell in ["x", *texts]))
    read = {"read": "csv", "path": "in/", "types": {"x": wanted}} | options
    steps = [read, {"write": "parquet", "path": "out.parquet"}]
    levada_engine.run({"steps": steps, "errors": {"max_rejects": 9}})
    return pq.read_table("out.parquet")["x"].to_pylist()


@pytest.mark.parametrize(
    ("files", "wanted", "expected"),
    [
        ([["1,5", "n/a"], ["1,234"]], "decimal", [Decimal("1.5"), Decimal("1.234")]),
        ([["1,5", "1,234", "n/a"], ["1,234.5", "1,234", "7"]], "decimal", [1.5, 1234.5, 7]),
        ([["1.234,5", "1,2,3", "n/a"]], "decimal", [Decimal("1234.5")]),
        ([["192.168.100.200", "n/a", "1"]], "integer", [1]),
        (
            [["01/02/2026"], ["n/a", "31/01/2026"]],
            "date",
            [dt.date(2026, 2, 1), dt.date(2026, 1, 31)],
        ),
        (
            [["01/02/2026", "31/01/2026", "n/a"], ["01/02/2026", "01/31/2026"]],
            "date",
            [dt.date(2026, 1, 31)] * 2,
        ),
    ],
)
def test_a_local_spelling_is_read_by_the_whole_column(files, wanted, expected):
    assert declared(files, wanted) == expected


def test_a_declared_timestamp_never_falls_back_to_text():
    wanted = {"type": "timestamp", "timezone": "Asia/Shanghai"}
    old = dt.datetime(1899, 12, 31, 15, 54, 17, tzinfo=dt.UTC)  # The zone was 8:05:43 ahead.
    assert declared([["1900-01-01 00:00", "2026-01-01T00:00+99:99"]], wanted) == [old]
    shutil.rmtree("in")
    with pytest.raises(levada_engine.RunFailed, match="`timezone`"):
        declared([["2026-01-01T00:00"], ["2026-01-01T00:00Z"]], "timestamp")


@pytest.mark.parametrize("number", [2**63, 2**64, 34028236692093846346337460743176821146])
@pytest.mark.parametrize(
    "to", [pa.decimal128(38, 38), pa.decimal128(38, 20), pa.decimal256(76, 60)]
)
def test_a_decimal_that_gains_places_never_wraps_around(number, to):
    assert list(fit(column(cells([str(number)])), to).misfits) == [0]
    fitted = fit(column(cells(["0.5"])), to)
    assert fitted.column.values.to_pylist() == [Decimal("0.5")]


def test_a_number_is_not_base64():
    read = saved(("json", [({}, [{"id": 0, "x": 1234}])]))[0] | {"types": {"x": "binary"}}
    assert moved(read, {"write": "json", "path": "out.json"}) == [0]


@pytest.mark.parametrize("size", [1, 3])
def test_a_field_is_found_however_each_record_spells_it(size):
    records = [{"name": 1, "a.b": 1}, {"Name": 2, "a": {"b": 2}}, {"NAME": 0, "name": 3}]
    parts = [({}, records[start : start + size]) for start in range(0, 3, size)]
    found = read_back(saved(("json", parts))[0] | {"fields": ["name", "a.b"]})
    assert [list(record.values()) for record in found] == [[1, 1], [2, 2], [3, None]]


@pytest.mark.parametrize(
    ("other", "options"),
    [(None, {"flatten_depth": 0}), ("gone", {}), ({f"k{n}": n for n in range(1001)}, {})],
)
def test_a_nested_field_is_excluded_from_objects_that_are_not_flattened(other, options):
    records = [{"user": {"login": {"pin": 1, "n": Decimal("1.10")}}}, {"user": other}]
    read = saved(("json", [({}, records)]))[0] | {"exclude": ["user.login.pin"]} | options
    assert read_back(read) == [{"user": {"login": {"n": Decimal("1.10")}}}, {"user": other}]


def loaded(records, lookback=None, **options):
    """One incremental run, whose report is returned."""
    Path("in.json").write_text(encode(records))
    incremental = {"field": "at"} | ({"lookback": lookback} if lookback else {})
    read = {"read": "json", "path": "in.json", "incremental": incremental} | options
    write = {"write": "sql", "url": "sqlite:///out.db", "table": "t", "mode": "append"}
    return levada_engine.run({"steps": [read, write], "errors": {"max_rejects": 1}}, check=False)


def test_a_longer_id_does_not_pass_for_an_older_one():
    assert loaded([{"at": "A9"}]).written == 1
    assert "order" in loaded([{"at": "A10"}]).error


@pytest.mark.parametrize(
    ("cursors", "lookback"), [(["12ab", "1300", "13e1", "1400"], None), (["0099", "0101"], "5")]
)
def test_ids_keep_their_order_when_they_look_like_numbers(cursors, lookback):
    assert [loaded([{"at": at, "n": "x"}], lookback).written for at in cursors] == [1] * len(
        cursors
    )


def test_a_tie_is_known_again_in_another_spelling():
    assert loaded([{"at": 1, "o": {"a": 1, "b": 2}}]).written == 1
    assert loaded([{"o": {"b": 2, "a": Decimal("1.0")}, "at": 1}]).filtered == 1


def test_a_cursor_that_is_not_finite_is_a_reject():
    assert loaded([{"at": 1}, {"at": "inf"}], types={"at": "float"}).rejected == 1
    report = loaded([{"at": 2}, {"at": "nan"}], types={"at": "float"})
    assert (report.written, report.rejected) == (1, 1)
