import json
import re
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import levada_engine
from levada.errors import JobError
from levada_dataworks.format import ScriptFormat, ScriptImporter
from tests.dataworks.scripts import PRINT, constants, dataworks, datax, printed, run, save

EXAMPLES = Path(__file__).parents[2] / "docs/examples/dataworks"


def translated(script, params=None):
    request = levada_engine.Request(file="job.json", params=params or {}).to_dict()
    return ScriptFormat.translate(
        script if isinstance(script, str) else json.dumps(script), request
    )


def test_the_examples_run_through_the_command(levada, api):
    shutil.copytree(EXAMPLES, "examples")
    server = api(lambda r: {"data": [{"id": r.query["page"], "buyer": {"name": r.query["day"]}}]})
    done = levada(
        "run", "examples/orders-api.json", "-p", f"api={server.url}", "--now", "2026-03-02"
    )
    assert done.stdout == "".join(f"{page}\t20260301\tnull\n" for page in (1, 2, 3))
    done = levada("run", "examples/files.json", "-p", "-Dregion=north east -Dunused=1", "--json")
    assert (done.report["written"], done.report["rejected"]) == (2, 1)
    assert "rejected 1" in done.stderr
    (output,) = Path("examples/out").iterdir()
    assert output.read_text() == "id|day|region\n1|01/03/2026|north east\n2|null|north east\n"


def test_what_a_script_may_look_like():
    run(
        """{ // a comment with "a quote and ${nothing}
        "type": "job", "version": "2.0", "extend": {"mode": "code", "cu": 0.5},
        "steps": [
          {"category": "processor", "parameter": {"nodes": [], "edges": [], "groups": []}},
          {"stepType": "stream", "category": "writer", "copies": 1, # another
           "parameter": {"path": ".", "fileName": "printed", "envType": 1,}},
          {"stepType": "stream", "category": "reader", /* and: a third */ "parameter": {
            "sliceRecordCount": "1",//straight after
            "column": [{"value": "http://a/#b,]"}, {"value": 0.10000000000000000001},
                       {"value": ""},]}},
        ],
        "setting": {"errorLimit": {"record": ""}, "executeMode": null, "locale": "zh_CN",
                    "speed": {"throttle": "false", "concurrent": "3", "mbps": "", "dmu": 1}},
        "order": {"hops": [{"from": "nobody", "to": "nothing"}]}}"""
    )
    assert printed() == [["http://a/#b,]", "0.10000000000000000001", ""]]


def test_version_one_scripts():
    ends = {"reader": constants("a"), "writer": PRINT}
    configuration = {role: {"plugin": name, "parameter": p} for role, (name, p) in ends.items()}
    script = {"type": "job", "configuration": configuration | {"setting": {"speed": {"mbps": "2"}}}}
    assert translated(script)["speed"] == {"max_mb_per_second": 2}
    assert run(script).written == 1


def test_levadas_own_json_jobs_are_left_alone():
    step = {"read": "rest", "url": "${url}", "json": {"stepType": "a", "job": {}, "type": "job"}}
    assert translated({"steps": [step]}) is None


def test_mistakes_come_together_with_their_lines():
    script = dataworks(("odps", {}), ("stream", {"prnt": True}), errorLimit={"record": -1})
    with pytest.raises(JobError) as raised:
        run(script)
    lines = Path("job.json").read_text().splitlines()
    for problem, word in zip(raised.value.problems, ("record", "odps", "prnt"), strict=True):
        number = next(n for n, line in enumerate(lines, 1) if f'"{word}"' in line)
        assert f"job.json, line {number}: " in str(problem) and word in str(problem)
    with pytest.raises(JobError, match="line 3: not valid JSON"):
        run('{"job": {"content": "é\n",\n"a" 1}}')


def with_transformer():
    script = datax(constants("a"), PRINT)
    script["job"]["content"][0]["transformer"] = [{"name": "dx_substr"}]
    return script


API = {"url": "http://127.0.0.1:9/", "column": ["a"]}


@pytest.mark.parametrize(
    ("script", "named"),
    [
        (dataworks(constants("a"), ("odps", {})), "odps.*MaxCompute"),
        (datax(constants("a"), ("hdfs", {})), "hdfswriter"),
        (with_transformer(), "dx_substr"),
        (dataworks(("restapi", API | {"authType": "Aliyun API Signature"}), PRINT), "Aliyun"),
        (dataworks(("restapi", API | {"accessKey": "k", "accessSecret": "s"}), PRINT), "Aliyun"),
        (dataworks(("restapi", API | {"responseType": "xml"}), PRINT), "responseType"),
        (
            dataworks(("restapi", API | {"requestTimes": "multiple", "requestParam": "p"}), PRINT),
            "startIndex",
        ),
        (
            dataworks(constants("a", "b"), ("restapi", API | {"dataMode": "oneData"})),
            "1 columns.*reader 2",
        ),
        (dataworks(("txtfile", {"path": "a", "fileFormat": "orc"}), PRINT), "orc"),
        (dataworks(constants({"type": "long", "value": "1.5"}), PRINT), "1.5"),
        (dataworks(constants({"type": "long", "random": "-1,2"}), PRINT), "-1,2"),
        (dataworks(constants({"type": "long", "incr": "1,2"}), PRINT), "incr"),
        (dataworks(constants("${day}"), PRINT), "-p day=VALUE"),
        (dataworks(constants("$[yyyy-1]"), PRINT), "yyyy-1"),
        (datax(constants("a"), PRINT, errorLimit={"percentage": 2}), "percentage"),
        (datax(constants("a"), PRINT, common={"column": {"timeZone": "Mars"}}), "Mars"),
    ],
)
def test_what_cannot_be_honoured_is_named_before_anything_moves(script, named):
    with pytest.raises(JobError, match=named):
        run(script)
    assert not Path("printed").exists()


@pytest.mark.parametrize(
    ("limit", "status"),
    [
        (None, "failed"),
        ({}, "failed"),
        ({"record": ""}, "succeeded"),
        ({"record": "1"}, "succeeded"),
        ({"record": 0, "percentage": 0.5}, "failed"),
        ({"record": 1, "percentage": 0.01}, "succeeded"),
        ({"percentage": "0.25"}, "succeeded"),
        ({"percentage": 0.2}, "failed"),
        ({"strategy": "ZeroTolerance"}, "failed"),
        ({"strategy": "Ignore"}, "succeeded"),
        ({"strategy": "Tolerance", "record": 1}, "succeeded"),
    ],
)
def test_error_limits(limit, status):
    Path("in").write_text("1\n2\nx\n4\n")
    reader = "txtfile", {"path": "in", "column": [{"index": 0, "type": "long"}]}
    report = run(dataworks(reader, PRINT, errorLimit=limit), check=False)
    assert (report.status, report.rejected) == (status, 1)
    assert Path("printed").exists() == (status == "succeeded")
    assert "line 3" in next(levada_engine.rejects(report.run))["position"]


def test_only_a_datax_job_has_no_error_limit_unasked():
    Path("in").write_text("x\n")
    reader = "txtfile", {"path": "in", "column": [{"index": 0, "type": "long"}]}
    assert run(datax(reader, PRINT)).rejected == 1
    assert run(dataworks(reader, PRINT), check=False).status == "failed"


@pytest.mark.parametrize(
    ("dialect", "speed", "expected"),
    [
        (dataworks, {"concurrent": 2, "mbps": "12"}, {"concurrency": 2}),
        (dataworks, {"throttle": True, "mbps": "12"}, {"max_mb_per_second": 12}),
        (datax, {"channel": "3", "byte": -1}, {"concurrency": 3}),
        (datax, {"byte": 500_000}, {"max_mb_per_second": 0.5}),
    ],
)
def test_speed(dialect, speed, expected):
    assert translated(dialect(constants("a"), PRINT, speed=speed))["speed"] == expected


def test_scheduling_expressions():
    cases = {
        "${bizdate}": "20250719",
        "$bizdate/$gmtdate/$bizmonth": "20250719/20250720/202506",
        "${bdp.system.cyctime}": "20250720103000",
        "${yyyy-mm-dd-29}": "2025-06-20",
        "${yyyy-1}|${yyyymm-1}": "2024|202506",
        "$[yyyymmdd-1]|$[yyyymmdd-7*2]": "20250719|20250706",
        "$[hh24:mi:ss-1/24] $[hh24:mi:ss-1/24/60]": "09:30:00 10:29:00",
        "$[yyyymmddhh24-1-11/24]": "2025071823",
        "$[add_months(yyyymmdd,-1)]": "20250620",
        "${day}+${hour}": "2025-07-19+10",
        "$[0] $5 $nothing (%now|date%)": "$[0] $5 $nothing (%now|date%)",
    }
    node = {"day": "$[yyyy-mm-dd-1] hour=$[hh24]"}
    run(dataworks(constants(*cases), PRINT), node, now="2025-07-20T02:30:00Z")
    assert printed() == [list(cases.values())]


def test_given_values_win_and_a_mistyped_one_is_an_error():
    script = dataworks(constants("${bizdate}", "${bdp.system.bizdate}"), PRINT)
    run(script, {"bizdate": "20200101"})
    assert printed() == [["20200101", "20200101"]]
    with pytest.raises(JobError, match=r'"bizdat"\. Did you mean "bizdate"'):
        run(script, {"bizdat": "20200101"})


def test_datax_properties_work_outside_quotes_and_count_for_each_channel():
    text = json.dumps(datax(constants("$a", "${b}", count="N"), PRINT, speed={"channel": "N"}))
    run(text.replace('"N"', "${n}"), {"-Dn": "2 -Da=x=1 -Db='two words'"})
    assert printed() == [["x=1", "two words"]] * 4


@given(st.text('$\\{}()%|"a,:', min_size=1, max_size=8))
def test_any_value_arrives_as_it_was_given(value):
    mapping = translated(datax(constants("${v}{a}"), PRINT), {"v": value})
    filler = levada_engine.placeholders_for({}, levada_engine.Request())
    assert filler.fill(mapping["steps"][0]["columns"]) == [{"value": value + "{a}"}]
    assert not filler.problems


def test_random_values_keep_their_ranges():
    ranges = {"long": "3,5", "string": "2, 3", "double": "1,2", "bool": "0,1", "bytes": "4,4"}
    listed = [{"type": kind, "random": bounds} for kind, bounds in ranges.items()]
    listed += [{"type": "Date", "random": "2026/01/01,2026/01/02", "dateFormat": "yyyy/MM/dd"}]
    run(dataworks(constants(*listed, count=300), PRINT))
    longs, texts, doubles, flags, data, days = zip(*printed(), strict=True)
    assert (set(longs), set(map(len, texts)), set(flags)) == (set("345"), {2, 3}, {"true"})
    assert min(map(float, doubles)) >= 1 and 2 < max(map(float, doubles)) <= 3
    assert set(map(len, data)) == {4} and len(set(days)) > 200
    assert "2026-01-01 00:00:00" <= min(days) <= max(days) <= "2026-01-02 00:00:00"


def test_the_stream_writer_prints_unless_told_not_to(capfd):
    run(dataworks(constants("a\nb", "c"), ("stream", {})))
    assert run(datax(constants("a", count=3), ("stream", {"print": "false"}))).written == 3
    assert run(dataworks(("stream", {}), ("stream", {}))).written == 0
    assert capfd.readouterr().out == "a\nb\tc\n"


def test_an_imported_mapping_holds_no_credential_and_does_the_same(levada, api):
    server = api([{"id": 1}])
    parameter = {
        "url": server.url + "/${v}?api_key=s3cret-a&day=${bizdate}",
        "method": "post",
        "parameters": {"password": "s3cret-b", "code": "007", "n": 1.5, "t": "true", "no": None},
        "customHeader": {"X-Api-Key": "s3cret-c", "X-Tenant": "no"},
        "authToken": "s3cret-d",
        "column": ["id"],
    }
    file = save(dataworks(("restapi", parameter), PRINT))
    done = levada("import", "dataworks", file, "-p", "v=a b")
    assert "s3cret" not in done.stdout + done.stderr
    names = done.stderr.partition(": ")[2].rstrip(".\n").split(", ")
    Path("elsewhere").mkdir()
    Path("elsewhere/job.yaml").write_text(done.stdout)
    secrets = dict(zip(names, ("s3cret-a", "s3cret-c", "s3cret-d", "s3cret-b"), strict=True))
    levada("run", "elsewhere/job.yaml", "--now", "2026-03-02", env=secrets)
    assert printed() == [["1"]]
    levada_engine.run(file, {"v": "a b"}, now="2026-03-02")
    first, second = ((r.target, r.body, dict(r.headers)) for r in server.requests)
    assert first == second


@pytest.mark.parametrize("piped", ["", "[1]\n", '{"a": 1}'])
def test_import_does_not_take_other_piped_text_for_a_path(piped):
    with pytest.raises(JobError, match="standard input"):
        ScriptImporter().convert(piped)


def test_import_hides_database_and_bucket_keys():
    connection = [{"jdbcUrl": ["jdbc:mysql://db/shop?useUnicode=true"], "table": ["t"]}]
    reader = {"username": "u", "password": "s3cret@/", "column": ["*"], "connection": connection}
    writer = {"endpoint": "oss.example", "bucket": "b", "object": "o", "writeMode": "append"}
    writer |= {"accessId": "s3cret-id", "accessKey": "s3cret-key"}
    mapping = ScriptImporter().convert(save(datax(("mysql", reader), ("oss", writer))))
    assert "s3cret" not in json.dumps(mapping)
    assert mapping["steps"][0]["url"] == "mysql://u:${env:READER_PASSWORD}@db/shop"


def test_import_hides_a_secret_variable_under_any_name():
    parameter = API | {"parameters": "k=${token}&appKey=s3cret", "customHeader": {"X": "${token}"}}
    importer = ScriptImporter(params={"token": "s3cret/+"})
    assert "s3cret" not in str(importer.convert(save(dataworks(("restapi", parameter), PRINT))))


def test_all_missing_variables_are_named_at_once():
    with pytest.raises(JobError) as raised:
        run(dataworks(constants("${a}/${b}", "${bizdate}", "${c}", "${a}"), PRINT), {"c": "1"})
    assert re.findall(r'variable "(\w+)" has no value', str(raised.value)) == ["a", "b"]


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("mysql://db/shop?useSSL=false", "mysql://db/shop?ssl_disabled=true"),
        ("mysql://db/shop?requireSSL=false", "mysql://db/shop"),
        ("mysql://db/shop?ssl_ca=ca.pem", "mysql://db/shop?ssl_ca=ca.pem"),
        ("postgresql://db/shop?ssl=false", "postgresql://db/shop?sslmode=disable"),
    ],
)
def test_only_an_explicit_no_switches_tls_off(given, expected):
    reader = {"connection": {"jdbcUrl": f"jdbc:{given}", "table": "t"}, "column": ["*"]}
    mapping = ScriptImporter().convert(save(datax(("rdbms", reader), PRINT)))
    assert mapping["steps"][0]["url"] == expected


def test_a_workflow_repeats_a_script_for_each_slice():
    Path("day.json").write_text(json.dumps(dataworks(constants("${bdp.system.bizdate}"), PRINT)))
    task = {
        "run": "day.json",
        "for_each": {"items": ["20200101", "20200102"], "allow_overwrite": True},
    }
    flow = {"workflow": [task | {"params": {"bizdate": "${item}"}}], "concurrency": 1}
    assert levada_engine.run(flow).written == 2
