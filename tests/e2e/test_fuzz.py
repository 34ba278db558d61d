"""Whatever a parser is given, it answers or raises a JobError that says why."""

from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import levada_engine
from levada.errors import JobError
from levada_dataworks.schedule import business_day, scheduled_time
from levada_rest.curl.importer import CurlImporter

CURL = [
    " -H ",
    " -d ",
    " -u ",
    " -X ",
    " -F ",
    " -G",
    " --json ",
    " --data-urlencode ",
    " -b ",
    " -",
]
CURL += [
    " --url ",
    " https://shop.example",
    "/[",
    ":99999",
    "?a=%zz&",
    "'",
    '"',
    "\\",
    "$'\\x",
    "^",
]
CURL += [
    "\n",
    "\0",
    "{",
    '{"a":1e999}',
    "@",
    "$A",
    "${",
    "=",
    ": ",
    "Authorization: Basic ",
    "é",
    " ",
]
CURL += [" -H 'Content-Type: multipart/form-data; boundary=b'", " -H Content-Type:application/json"]
SCHEDULE = ["yyyy", "mm", "dd", "hh24", "mi", "add_months(", ",", ")", "-", "+", "*", "/", "0", "1"]
SCHEDULE += ["7", "24", "999999", "9" * 30, "9" * 5000, ".", " ", "%", "|", "²"]


def spelt(pieces):
    return st.lists(st.sampled_from(pieces), max_size=10).map("".join)


@settings(max_examples=150)
@given(st.sampled_from(["curl", "curl https://shop.example/a"]), spelt(CURL))
def test_any_curl_command_is_imported_or_refused(start, rest):
    try:
        job = CurlImporter().convert(start + rest)
    except JobError as error:
        assert str(error)
    else:
        assert job["steps"][0]["url"]
        assert levada_engine.to_yaml(job)


@pytest.mark.parametrize("translate", [business_day, scheduled_time])
@settings(max_examples=150)
@given(st.sampled_from(["", "yyyymmdd-", "yyyy+9", "add_months(yyyymmdd,"]), spelt(SCHEDULE))
def test_any_scheduling_expression_is_filled_or_refused(translate, start, rest):
    filler = levada_engine.placeholders_for({}, levada_engine.Request(now="2026-03-01"))
    with suppress(JobError):
        if (placeholder := translate(start + rest)) is not None:
            assert "(%" not in filler.fill(placeholder) or filler.problems
