import json
import shlex
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

import levada_engine
from levada.errors import JobError
from levada_rest.curl import shell_words
from levada_rest.curl.importer import CurlImporter
from tests.rest.jobs import ids
from tests.rest.server import in_turn, rows

URL = "https://shop.example/a"


def step(command):
    return CurlImporter().convert(command)["steps"][0]


@given(st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\0\r^")), max_size=5))
def test_quoted_words_come_back(words):
    assert shell_words.split(shlex.join(["curl", *words])) == ["curl", *words]


@pytest.mark.parametrize(
    ("arguments", "wanted"),
    [
        ("-sSL --compressed -H 'sec-ch-ua: x' -H 'If-None-Match: y' | jq .", {}),
        ("\\\n -k -m5 # a comment", {"verify": False, "timeout_seconds": "5"}),
        ("-G -d a=1 -d a=2 --data-urlencode 'q=x &y'", {"query": {"a": ["1", "2"], "q": "x &y"}}),
        ("2>/dev/null -k >'a b'.json 2>&1 \\\n -G -d a=1", {"verify": False, "query": {"a": "1"}}),
        ("-k&>> out-$(date +%F).json\ncat out.json", {"verify": False}),
        ('-G -d "$top=5"', {"query": {"$top": "5"}}),
        ("-XPUT -d 'a=x+y&b=%26'", {"method": "PUT", "form": {"a": "x y", "b": "&"}}),
        ('--data-raw $\'{"a":"it\\\'s \\u00e9"}\'', {"method": "POST", "json": {"a": "it's é"}}),
        ("-F a=1 --form 'b=\"x\"'", {"method": "POST", "multipart": {"a": "1", "b": "x"}}),
        (
            "-H 'content-type: multipart/form-data; boundary=B' --data-raw "
            "$'--B\\r\\nContent-Disposition: form-data; name=\"a\"\\r\\n\\r\\né\\r\\n--B--\\r\\n'",
            {"method": "POST", "multipart": {"a": "é"}},
        ),
        ('-H "Authorization: Bearer $MINE"', {"auth": {"type": "bearer", "token": "${env:MINE}"}}),
        (
            "-u ana:s3cret",
            {"auth": {"type": "basic", "username": "ana", "password": "${env:API_PASSWORD}"}},
        ),
        (
            "-H 'authorization: Basic czNjcmV0Og=='",
            {"auth": {"type": "basic", "username": "${env:API_KEY}"}},
        ),
    ],
)
def test_options(arguments, wanted):
    assert step(f"curl {URL} {arguments}") == {"read": "rest", "url": URL} | wanted


def test_a_windows_command():
    command = f'curl ^"{URL}?a=1^&b=^%^20$x^" ^\n  --data-raw ^"^{{^\\^"n^\\^":1^}}^"'
    found = step(command)
    assert (found["query"], found["json"]) == ({"a": "1", "b": " $x"}, {"n": 1})


@pytest.mark.parametrize(
    "arguments",
    [
        "https://ana:s3cret@shop.example",
        f"'{URL}?access_token=s3cret&appid=s3cret2'",
        f"{URL} -u s3cret:X",
        f"{URL} -b 'sid=s3cret' -H 'X-RapidAPI-Key: s3cret2' -e '{URL}?t=s3cret3'",
        f"{URL} -H 'Authorization: Token s3cret' -H 'X-Id: eyJs3cret.b.c'",
        f"""{URL} --json '{{"a": [{{"password": "s3cret"}}]}}'""",
        f"{URL} -d 'user[password]=s3cret'",
        f"{URL} -H 'Content-Type: text/xml' -d '<a><password>s3cret</password></a>'",
    ],
)
def test_no_credential_is_printed(arguments, capsys):
    printed = json.dumps(step(f"curl {arguments}")) + capsys.readouterr().err
    assert "s3cret" not in printed and "${env:" in printed


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (f"wget {URL}", "starts with curl"),
        ("curl -s", "one URL"),
        (f"curl '{URL}", "never closed"),
        (f"curl {URL}?key=<YOUR_KEY>&state=all", "in place of <YOUR_KEY>"),
        (f"curl {URL} <<END -d @-", "its input"),
        (f"curl {URL} >a\ncurl {URL} >b", "several"),
        ("curl https://ana:caf%E9@shop.example", "not UTF-8"),
        (f"curl {URL} -H", "lacks its value"),
        (f"curl {URL} -d @body.json", "reads a file"),
        (f"curl {URL} -X DELETE", "DELETE"),
        (f"curl {URL} --ntlm", "--ntlm"),
        (f'curl {URL} -H "A: $(touch made)"', "needs a shell"),
        (f"curl {URL} ; curl {URL}", "several"),
        (rf"curl {URL} -d $'\Uffffffff'", "not text"),
    ],
)
def test_what_cannot_be_imported_says_why(command, message):
    with pytest.raises(JobError, match=message):
        step(command)


def test_the_printed_job_runs(serve, levada):
    api = serve({"data": rows(1, 2)})
    body = '{"t":"${x} $${y} (%now|date%)","n":1.10,"zip":"007","on":"true","no":null,"e":""}'
    command = f"curl '{api.url}/a?zip=007&e=' -H 'Authorization: Bearer s3cret' --json '{body}'"
    Path("job.yaml").write_text(levada("import", "curl", input=command).stdout)
    done = levada("run", "job.yaml", env={"API_TOKEN": "other"})
    assert done.stdout == '{"id":1}\n{"id":2}\n'
    request = api.requests[0]
    assert (request.target, request.body.decode()) == ("/a?zip=007&e=", body)
    assert request.headers["Authorization"] == "Bearer other"


def test_bytes_of_another_encoding_are_sent_as_they_were(serve):
    api = serve(in_turn({"data": rows(1), "next": "?page=2"}, {"data": rows(2), "next": None}))
    found = step(f"curl '{api.url}/a?q=caf%E9&q=tea&n=%C3%A9' -d 'city=Malm%F6&b=1'")
    assert ids(found.pop("url"), **found) == [1, 2] and "q=caf%E9" in api.requests[1].target
    request = api.requests[0]
    assert (request.target, request.body) == ("/a?q=caf%E9&q=tea&n=%C3%A9", b"city=Malm%F6&b=1")
    assert request.headers["Content-Type"] == "application/x-www-form-urlencoded"
    assert "s3cr" not in str(step(f"curl '{URL}?api_key=s3cr%E9t' -d 'password=s3cr%E9t'"))


def test_an_endpoint_entry_runs(serve, levada):
    printed = levada("import", "curl", f"curl {serve(rows(1)).url}", "--endpoint", "users").stdout
    source = {"read": "rest", "endpoints": yaml.safe_load(printed)}
    levada_engine.run({"steps": [source, {"write": "json", "path": "{table}.jsonl"}]})
    assert Path("users.jsonl").read_text() == '{"id":1}\n'
